"""Draws many pictures on one sheet, each with its label, masks, boxes and points."""

import colorsys
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from wdsload.errors import UsageError

Array = NDArray[Any]

_GAP = 8
_LINE = 16
_EMPTY_TILE, _GREY, _RED = "#eeeeee", "#666666", "#bb0000"
_MAX_MASK_VALUE = 32  # an image this dark is taken for a mask, and stretched to show
_FORMATS = {"png": "PNG", "jpg": "JPEG", "jpeg": "JPEG"}


@dataclass(frozen=True)
class Marks:
    """What is drawn over a picture, in that picture's pixels."""

    masks: Sequence[Array] = ()  # H x W, of whole numbers; 0 is left clear
    boxes: Sequence[Sequence[float]] = ()  # left, top, right, bottom
    box_labels: Sequence[str] = ()
    points: Sequence[Sequence[float]] = ()  # x, y


@dataclass(frozen=True)
class Tile:
    picture: Image.Image | None  # None if it does not decode
    title: str
    name: str


def thumbnail(pixels: Array, size: int, marks: Marks) -> Image.Image:
    """`pixels` are H x W x C. Values that are not ordinary 8-bit ones are stretched to show."""
    pixels = pixels[:, :, :3] if pixels.shape[2] in (3, 4) else pixels[:, :, 0]
    if pixels.dtype != np.uint8 or (pixels.max() <= _MAX_MASK_VALUE and not marks.masks):
        values = np.nan_to_num(pixels.real.astype(np.float32), posinf=0, neginf=0)
        if pixels.dtype.kind != "f" or values.min() < 0 or values.max() > 1:
            values -= values.min()
            values /= values.max() or 1
        pixels = (values * 255).round().astype(np.uint8)
    image = Image.fromarray(np.ascontiguousarray(pixels)).convert("RGB")
    scale = size / max(image.size)
    image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    for mask in marks.masks:
        _tint(image, mask)
    draw = ImageDraw.Draw(image)
    labels = list(marks.box_labels) or [""] * len(marks.boxes)
    for number, (box, label) in enumerate(zip(marks.boxes, labels, strict=True)):
        left, top, right, bottom = _scaled(box, scale, size)
        corners = min(left, right), min(top, bottom), max(left, right), max(top, bottom)
        draw.rectangle(corners, outline=colour_of(number + 1), width=2)
        text = _printable(label)
        draw.text((left + 3, top + 1), text, "white", stroke_width=1, stroke_fill="black")
    for point in marks.points:
        x, y = _scaled(point, scale, size)
        draw.ellipse((x - 2, y - 2, x + 2, y + 2), "yellow", "black")
    return image


def colour_of(number: int) -> tuple[int, int, int]:
    """Neighbouring numbers get hues far apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(number * 0.382 % 1, 1, 1))
    return red, green, blue


def contact_sheet(groups: Sequence[Sequence[Tile]], size: int) -> Image.Image:
    """A group is the tiles of one sample."""
    tiles = [tile for group in groups for tile in group]
    per_sample = max(map(len, groups))  # a sample's tiles stay on one row
    columns = min(len(tiles), per_sample * math.ceil(math.sqrt(1.5 * len(tiles)) / per_sample))
    width, height = size + _GAP, size + 2 * _LINE + _GAP + 2
    rows = math.ceil(len(tiles) / columns)
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), "white")
    draw = ImageDraw.Draw(sheet)
    draw.font = ImageFont.load_default(12)
    for number, tile in enumerate(tiles):
        x, y = _GAP + number % columns * width, _GAP + number // columns * height
        draw.rectangle((x, y, x + size - 1, y + size - 1), _EMPTY_TILE)
        if picture := tile.picture:
            sheet.paste(
                picture, (x + (size - picture.width) // 2, y + (size - picture.height) // 2)
            )
        else:
            draw.text((x + 4, y + size // 2 - 6), _fit(draw, "does not decode", size - 4), _RED)
        y += size + 2
        draw.text((x, y), _fit(draw, tile.title, size), "black")
        name = _fit(draw, tile.name, size, keep_end=True)
        draw.text((x, y + _LINE * bool(tile.title)), name, _GREY)
    return sheet


def encode_sheet(sheet: Image.Image, file_name: str) -> bytes:
    kind = _FORMATS.get(file_name.lower().rpartition(".")[2])
    if kind is None:
        raise UsageError(
            f"The picture's name must end in .png or .jpg, and {file_name!r} does not."
        )
    file = io.BytesIO()
    sheet.save(file, kind, quality=90)
    return file.getvalue()


def _tint(image: Image.Image, mask: Array) -> None:
    rows, columns = (
        (np.arange(new) * 2 + 1) * old // (2 * new)
        for old, new in zip(mask.shape, image.size[::-1], strict=True)
    )
    values, places = np.unique(mask[np.ix_(rows, columns)], return_inverse=True)
    colours = [(*colour_of(int(value)), 128 * bool(value)) for value in values]
    layer = Image.fromarray(np.array(colours, np.uint8)[places.reshape(len(rows), -1)])
    image.paste(layer, mask=layer)


def _scaled(numbers: Sequence[float], scale: float, size: int) -> list[float]:
    """What lies far outside the picture, or is no number, ends up just outside it."""
    values = np.nan_to_num(np.array(numbers, float) * scale, nan=-9)
    scaled: list[float] = values.clip(-9, size + 9).tolist()
    return scaled


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def _fit(draw: ImageDraw.ImageDraw, text: str, width: int, keep_end: bool = False) -> str:
    text = shown = _printable(text[-width:] if keep_end else text[:width])
    while text and draw.textlength(shown) > width:
        text = text[1:] if keep_end else text[:-1]
        shown = f"...{text}" if keep_end else f"{text}..."
    return shown
