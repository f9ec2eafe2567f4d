"""Finding, while the source is listed, the samples whose annotations or images would be refused.

So all of them are reported at once, and before anything is written.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from wdsload.errors import SampleError, UsageError
from wdsload.packing.convert.annotations import check_fit, holds_coordinates, may_annotate
from wdsload.packing.convert.image_conversion import plan_images
from wdsload.packing.convert.image_options import ImageOptions, names_field
from wdsload.packing.records import Bad, File, Record, read_file
from wdsload.packing.sources.names import is_image

_HEAD = 1 << 18  # bytes of an image, which hold its size and its EXIF tag


def prechecked(records: Iterable[Record | Bad], how: ImageOptions) -> Iterator[Record | Bad]:
    to_read: dict[tuple[str, ...], tuple[list[str], list[str]]] = {}  # for each set of fields
    for record in records:
        if isinstance(record, Record):
            names = tuple(record.fields)
            if names not in to_read:
                others = [name for name in names if may_annotate(name) and not is_image(name)]
                to_read[names] = list(filter(is_image, names)), others
            images, others = to_read[names]
            try:
                if images and (others or len(images) > 1 or how.reencodes):
                    _check(record, images, others, how)
            except SampleError as error:
                record = Bad(record.origin, str(error))
        yield record
    fields = sorted({name for names in to_read for name in names})
    for name in (*how.masks, *how.plain):
        if not any(names_field(name, field) for field in fields):
            raise UsageError(f"There is no field {name!r}. There are: {', '.join(fields)}.")


def _check(record: Record, images: list[str], others: list[str], how: ImageOptions) -> None:
    fields = {name: _read(name, record.fields[name], how) for name in others}
    may_be_mask = len(images) > 1 or (how.reencodes and not images[0].endswith("jpg"))
    if not may_be_mask and not any(holds_coordinates(*field, None) for field in fields.items()):
        return  # so a photo with a caption is not read twice
    fields |= {name: _read(name, record.fields[name], how) for name in images}
    if how.reencodes:
        plan_images(fields, how, load=False)
    else:
        check_fit(fields, how)


def _read(name: str, value: bytes | File, how: ImageOptions) -> bytes:
    if isinstance(value, bytes):
        return value
    if not how.reencodes and name.endswith(("jpg", "png", "npy")):
        with suppress(OSError), open(value[0], "rb") as file:
            return file.read(_HEAD)
    return read_file(value)
