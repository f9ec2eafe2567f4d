"""Tiles for samples as they are stored, for `wdsload preview SOURCE`."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from wdsload.codecs.decode import decode_field
from wdsload.codecs.extensions import IMAGE_EXTENSIONS, extension_of
from wdsload.codecs.images import decode_image
from wdsload.codecs.limits import Limits
from wdsload.commands.browsing import Browser
from wdsload.commands.contact_sheet import Marks, Tile, thumbnail
from wdsload.commands.survey import label_of
from wdsload.errors import SampleError, UsageError
from wdsload.format import Sample, escape_key, unescape_key
from wdsload.format.shard import fields_of

_CAPTION_FIELDS = ("txt", "text", "caption")

_log = logging.getLogger("wdsload")


def samples_with_keys(browser: Browser, keys: Sequence[str]) -> list[Sample]:
    """In the order of `keys`, and each once. A part's key stands for its sample."""
    found: dict[str, list[Sample]] = {}
    for sample in browser.with_keys({name for key in keys for name in _stored_keys(key)}):
        found.setdefault(sample["__key__"], []).append(sample)
    chosen = {}
    for key in keys:
        name = next((name for name in _stored_keys(key) if name in found), None)
        if name is None:
            raise UsageError(f"No sample has the key {key!r}. `wdsload ls` lists the keys.")
        chosen[name] = found[name]
    return [sample for samples in chosen.values() for sample in samples]


def _stored_keys(key: str) -> list[str]:
    """What a key may stand for, the likeliest first: a stored key can end in "#1" too."""
    whole = re.sub(r"#\d+$", "", key)
    return [key, escape_key(key), whole, escape_key(whole)]


def stored_tiles(
    samples: Iterable[Sample], classes: list[str] | None, fields: Collection[str], size: int
) -> list[list[Tile]]:
    """For each sample, a tile for each of `fields`, or else for each image field."""
    found: dict[str, None] = {}
    groups = []
    for sample in samples:
        found.update(dict.fromkeys(fields_of(sample)))
        groups.append(list(_tiles(sample, classes, fields, size)))
    if not any(groups) or any(field not in found for field in fields):
        raise UsageError(
            f"There is no image to show in {', '.join(fields) or 'these samples'}. The fields are: "
            f"{', '.join(list(found)[:20]) or 'none'}. Name one that holds images with --field."
        )
    return groups


def _tiles(
    sample: Sample, classes: list[str] | None, fields: Collection[str], size: int
) -> Iterator[Tile]:
    captions = (sample[f][:400].decode("utf-8", "replace") for f in _CAPTION_FIELDS if f in sample)
    title = label_of(sample, classes) or next(captions, "")
    marks = _marks(sample, classes)
    for field, data in fields_of(sample).items():
        if field in fields if fields else extension_of(field) in IMAGE_EXTENSIONS:
            try:
                pixels = decode_image(data)
                while pixels.ndim > 3:  # a stack of pages
                    pixels = pixels[len(pixels) // 2]
                picture = thumbnail(pixels, size, marks)
            except SampleError as error:
                _warn(sample, field, error)
                picture = None
            yield Tile(picture, title, f"{unescape_key(sample['__key__'])}.{field}")


def _marks(sample: Sample, classes: list[str] | None) -> Marks:
    boxes, labels = _array(sample, "boxes.npy"), _array(sample, "labels.npy")
    if boxes is None or boxes.shape[1:] != (4,):
        return Marks()
    numbers = labels.tolist() if labels is not None and labels.shape == boxes.shape[:1] else []
    names = dict(enumerate(classes or ()))
    return Marks(boxes=boxes.tolist(), box_labels=[names.get(n, str(n)) for n in numbers])


def _array(sample: Sample, ending: str) -> Any:
    """The numbers in the first field whose name ends so, if any."""
    for field, data in fields_of(sample).items():
        if field.endswith(ending):
            try:
                array = decode_field(field, data, Limits())
                return array if array.dtype.kind in "iuf" else None
            except SampleError as error:
                _warn(sample, field, error)
    return None


def _warn(sample: Sample, field: str, error: Exception) -> None:
    _log.warning("%s, %r of %r: %s", sample["__url__"], field, sample["__key__"], error)
