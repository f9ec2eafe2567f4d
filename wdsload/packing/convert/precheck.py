"""Finding, while the source is listed, the samples whose annotations or images would be refused.

So all of them are reported at once, and before anything is written.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from wdsload.errors import SampleError, UsageError
from wdsload.packing.convert.annotations import check_fit, holds_coordinates, size_of
from wdsload.packing.convert.image_conversion import plan_images
from wdsload.packing.convert.image_options import ImageOptions, names_field
from wdsload.packing.records import Bad, File, Record, read_file
from wdsload.packing.sources.names import is_image

_HEAD = 1 << 18  # bytes of an image, which hold its size and its EXIF tag
_LOOKS = 64  # at each set of fields; if none has an annotation, the rest are not read twice


def prechecked(records: Iterable[Record | Bad], how: ImageOptions) -> Iterator[Record | Bad]:
    looks: Counter[tuple[str, ...]] = Counter()
    annotated: set[tuple[str, ...]] = set()
    for record in records:
        if isinstance(record, Record):
            names = tuple(record.fields)
            if names in annotated or looks[names] < _LOOKS:
                looks[names] += 1
                try:
                    if _check(record, how):
                        annotated.add(names)
                except SampleError as error:
                    annotated.add(names)
                    record = Bad(record.origin, str(error))
        yield record
    fields = sorted({name for names in looks for name in names})
    for name in (*how.masks, *how.plain):
        if not any(names_field(name, field) for field in fields):
            raise UsageError(f"There is no field {name!r}. There are: {', '.join(fields)}.")


def _read(name: str, value: bytes | File, how: ImageOptions) -> bytes:
    if isinstance(value, bytes):
        return value
    if not how.reencodes and name.endswith(("jpg", "png", "npy")):
        with suppress(OSError), open(value[0], "rb") as file:
            return file.read(_HEAD)
    return read_file(value)


def _check(record: Record, how: ImageOptions) -> bool:
    """Whether samples with these fields may be refused."""
    images = list(filter(is_image, record.fields))
    may_be_mask = how.reencodes and not all(name.endswith("jpg") for name in images)
    if not images or (len(record.fields) == 1 and not may_be_mask):
        return False
    fields = {name: _read(name, value, how) for name, value in record.fields.items()}
    if how.reencodes:
        plan_images(fields, how, load=False)
    else:
        check_fit(fields, how)
    if may_be_mask or len(images) > 1:
        return True
    size = size_of(images[0], fields.pop(images[0])) or (0, 0)
    return any(holds_coordinates(name, data, size) for name, data in fields.items())
