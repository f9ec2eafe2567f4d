"""One picture of many samples, each with its label."""

import io
import logging
import math
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from wdsload.codecs.images import IMAGE_EXTENSIONS, decode_image
from wdsload.commands.survey import label_of
from wdsload.errors import SampleError, UsageError
from wdsload.format.naming import unescape_key
from wdsload.format.shard import Sample, fields_of

_GAP = 8
_LINE = 16
_PAPER, _TILE, _INK, _FAINT, _ALARM = "white", "#eeeeee", "black", "#666666", "#bb0000"
_CAPTION_FIELDS = ("txt", "text", "caption")
_MAX_MASK_VALUE = 32  # an image this dark is taken for a mask, and stretched to show

_log = logging.getLogger("wdsload")


class _Tile(NamedTuple):
    picture: Image.Image | None  # None if it does not decode
    title: str
    name: str


def contact_sheet(
    samples: Iterable[Sample],
    *,
    classes: list[str] | None = None,
    fields: Collection[str] = (),
    size: int = 160,
) -> Image.Image:
    """A tile for each of `fields`, or else each image field, of each sample."""
    found: dict[str, None] = {}
    groups = []
    for sample in samples:
        found.update(dict.fromkeys(fields_of(sample)))
        groups.append(list(_tiles(sample, classes, fields, size)))
    tiles = [tile for group in groups for tile in group]
    if not tiles or any(field not in found for field in fields):
        raise UsageError(
            f"There is no image to show in {', '.join(fields) or 'these samples'}. The fields are: "
            f"{', '.join(list(found)[:20]) or 'none'}. Name one that holds images with --field."
        )
    per_sample = max(map(len, groups))  # a sample's tiles stay on one row
    columns = min(len(tiles), per_sample * math.ceil(math.sqrt(1.5 * len(tiles)) / per_sample))
    width, height = size + _GAP, size + 2 * _LINE + _GAP + 2
    rows = math.ceil(len(tiles) / columns)
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), _PAPER)
    draw = ImageDraw.Draw(sheet)
    draw.font = ImageFont.load_default(12)
    for number, (picture, title, name) in enumerate(tiles):
        x, y = _GAP + number % columns * width, _GAP + number // columns * height
        draw.rectangle((x, y, x + size - 1, y + size - 1), _TILE)
        if picture:
            sheet.paste(
                picture, (x + (size - picture.width) // 2, y + (size - picture.height) // 2)
            )
        else:
            draw.text((x + 4, y + size // 2 - 6), _fit(draw, "does not decode", size - 4), _ALARM)
        y += size + 2
        draw.text((x, y), _fit(draw, title, size), _INK)
        draw.text((x, y + _LINE * bool(title)), _fit(draw, name, size, keep_end=True), _FAINT)
    return sheet


def encode_sheet(sheet: Image.Image, file_name: str) -> bytes:
    kind = {"png": "PNG", "jpg": "JPEG", "jpeg": "JPEG"}.get(file_name.lower().rpartition(".")[2])
    if kind is None:
        raise UsageError(
            f"The picture's name must end in .png or .jpg, and {file_name!r} does not."
        )
    file = io.BytesIO()
    sheet.save(file, kind, quality=90)
    return file.getvalue()


def _tiles(
    sample: Sample, classes: list[str] | None, fields: Collection[str], size: int
) -> Iterator[_Tile]:
    captions = (sample[f][:400].decode("utf-8", "replace") for f in _CAPTION_FIELDS if f in sample)
    title = label_of(sample, classes) or next(captions, "")
    for field, data in fields_of(sample).items():
        if field in fields if fields else field.rpartition(".")[2] in IMAGE_EXTENSIONS:
            try:
                picture = _thumbnail(data, size)
            except SampleError as error:
                _log.warning("%s, %r of %r: %s", sample["__url__"], field, sample["__key__"], error)
                picture = None
            yield _Tile(picture, title, f"{unescape_key(sample['__key__'])}.{field}")


def _thumbnail(data: bytes, size: int) -> Image.Image:
    pixels = decode_image(data)
    if pixels.dtype != np.uint8 or pixels.max() <= _MAX_MASK_VALUE:
        values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
        values -= values.min()
        pixels = (values * (255 / (values.max() or 1))).astype(np.uint8)
    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[:, :, 0])
    scale = size / max(image.size)
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))


def _fit(draw: ImageDraw.ImageDraw, text: str, width: int, keep_end: bool = False) -> str:
    text = "".join(char if char.isprintable() else " " for char in text)
    text = shown = text[-width:] if keep_end else text[:width]
    while text and draw.textlength(shown) > width:
        text = text[1:] if keep_end else text[:-1]
        shown = f"...{text}" if keep_end else f"{text}..."
    return shown
