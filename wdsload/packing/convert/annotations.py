"""The fields that refer to an image's pixels, and whether they fit it."""

import io
import json
import re
import zipfile
from contextlib import suppress
from typing import Any

from wdsload.codecs.arrays import npy_header
from wdsload.codecs.facts import facts_of
from wdsload.codecs.images import orientation
from wdsload.errors import SampleError
from wdsload.packing.convert.image_options import ImageOptions
from wdsload.packing.remedies import suggest
from wdsload.packing.sources.names import is_image

Fields = dict[str, bytes]
Size = tuple[int, int]  # width and height

_NAME = re.compile(r"box|points|kpts|joints|landmarks|polygon|\bpts$|(?<![a-z])[xy]_?min")
_KEY = re.compile(
    rb'"(\w*box(es)?|bbox\w*|\w*points(_x)?|\w*kpts|joints|landmarks?|poly|polygons?|rects?|quad'
    rb'|vertices|segmentation|x_?min|x1)"\s*:\s*[-\d\[{]|<(bndbox|box|polygon|points?)\b'
    rb'|"(\w+_x|c?x|left|right)"\s*:\s*[-\d.]+,\s*"(\w+_y|c?y|top)"',
    re.IGNORECASE,
)
# A line of YOLO, KITTI, DOTA or ICDAR: four or more numbers, with a word before or after them.
_NUMBERS = re.compile(rb"^(\S+[, \t]+)?(-?[\d.]+[, \t]+){3,}-?[\d.]+([, \t]+\S+){0,2}\s*$", re.M)
_SHARES = re.compile(rb"(\d+( [01](\.\d+)?){4})")
_STATED_SIZE = re.compile(
    rb'(?:<width>|"imageWidth":)\s*([1-9]\d*)|(?:<height>|"imageHeight":)\s*([1-9]\d*)'
)
_MASK_ARRAYS = ("mask.npy", "masks.npy", "seg.npy")  # unlike `labels.npy` or `text_mask.npy`
_HEAD = 4096


def may_annotate(name: str) -> bool:
    """Whether `holds_coordinates` can be true of a field of this name."""
    return name.endswith(("txt", "csv", "json", "xml", "npy", "npz")) or bool(_NAME.search(name))


def holds_coordinates(name: str, data: bytes, size: Size | None) -> bool:
    """Whether a field that is no image holds places in one of this size, or a value a pixel.

    With no size, in an image of any size.
    """
    if _NAME.search(name):
        return True
    if name.endswith(("txt", "csv")):
        return any(_NUMBERS.match(line[:200]) for line in data[:_HEAD].splitlines()[:4])
    if name.endswith(("json", "xml")):
        return bool(_KEY.search(data))
    return _array_size(name, data, size) is not None


def holds_shares(name: str, data: bytes) -> bool:
    """YOLO's coordinates are shares of the image's size, which outlast shrinking."""
    return name.endswith("txt") and bool(_SHARES.match(data))


def main_image(fields: Fields, how: ImageOptions) -> str | None:
    """Annotations belong to a photo rather than a mask, and to `jpg` rather than `icon.jpg`."""
    names = sorted(filter(is_image, fields))
    return min(names, key=lambda n: (how.is_mask(n), "." in n, "jp" not in n[-4:]), default=None)


def size_of(name: str, data: bytes) -> Size | None:
    facts = facts_of(name, data)
    return (int(facts["width"]), int(facts["height"])) if facts else None


def coco_entry(fields: Fields) -> dict[str, Any] | None:
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        entry: dict[str, Any] = json.loads(fields["json"])
        if "boxes.npy" in fields and isinstance(entry["annotations"], list):
            return entry
    return None


def check_fit(fields: Fields, how: ImageOptions) -> set[str]:
    """Refuses annotations that do not fit their image. Gives those that must turn with it."""
    photo = main_image(fields, how)
    size = size_of(photo, fields[photo]) if photo else None
    if not photo or not size:
        return set()
    _check_masks(fields, size, how)
    turn = orientation(fields[photo])
    upright = size[::-1] if turn >= 5 else size
    drawn = _coordinates(fields, size, how)
    for name, stated in drawn.items():
        if stated not in (None, size, upright):
            raise SampleError(
                f"its annotations in {name!r} are for an image of size {stated}, but {photo!r} has "
                f"the size {size}"
            )
    if turn == 1:
        return set()

    drawn |= _untagged_images(fields, {size, upright}, how)
    on_stored, unknown = set(), []
    for name, stated in drawn.items():
        if size != upright and stated in (size, upright):
            is_stored = stated == size
        elif how.drawn_on:
            is_stored = how.drawn_on == "stored"
        else:
            unknown.append(name)
            continue
        if is_stored:
            on_stored.add(name)
    if unknown:
        raise SampleError(
            f"an EXIF tag turns {photo!r}, and nothing shows whether {_listed(unknown)} was drawn "
            "on the upright image or on the pixels as they are stored. Say which:"
            + suggest("--drawn-on", "upright", "--upright")
            + suggest("--drawn-on", "stored")
        )
    if not how.upright and (misfits := sorted(drawn.keys() - on_stored)):
        raise SampleError(
            f"an EXIF tag turns {photo!r}, and {_listed(misfits)} fits it only when it is upright. "
            f"Turn it:{suggest('--upright')}"
        )
    return on_stored if how.upright else set()


def _check_masks(fields: Fields, size: Size, how: ImageOptions) -> None:
    """Each must have the size of a picture. A depth sensor has a size of its own."""
    pictures = [name for name in fields if is_image(name) and not how.is_mask(name)]
    for name, data in fields.items():
        if not pictures or not how.is_mask(name) or "depth" in name:
            continue
        own = size_of(name, data) if is_image(name) else None
        if name in _MASK_ARRAYS:
            own = _array_size(name, data, size) or _array_size(name, data, None)
        if own and not any(_has_size(each, fields[each], own) for each in pictures):
            raise SampleError(
                f"the mask {name!r} has the size {own}, but its image has the size {size}. If "
                f"that field is no mask of it (plain=):{suggest('--plain', name)}"
            )


def _has_size(name: str, data: bytes, size: Size) -> bool:
    """As it is stored, or upright."""
    stored = size_of(name, data)
    return stored == size or (stored == size[::-1] and orientation(data) >= 5)


def _coordinates(fields: Fields, size: Size, how: ImageOptions) -> dict[str, Size | None]:
    """Each field that holds some, with the size of image that it says it is for."""
    found: dict[str, Size | None] = {}
    for name, data in fields.items():
        if not is_image(name) and not how.is_plain(name) and holds_coordinates(name, data, size):
            found[name] = _array_size(name, data, size) or _stated_size(name, data)
    entry = coco_entry(fields)
    if entry and "boxes.npy" in found:
        with suppress(KeyError, TypeError, ValueError):
            stated = int(entry["width"]), int(entry["height"])
            if all(stated):
                found |= dict.fromkeys(found.keys() & {"boxes.npy", "json"}, stated)
    return found


def _untagged_images(fields: Fields, sizes: set[Size], how: ImageOptions) -> dict[str, Size | None]:
    """Masks and the like, which have no EXIF tag to follow their photo's."""
    found: dict[str, Size | None] = {}
    for name, data in fields.items():
        if not is_image(name) or how.is_plain(name) or orientation(data) != 1:
            continue
        size = size_of(name, data)
        if how.is_mask(name) or (size in sizes and not data.startswith(b"\xff\xd8")):
            found[name] = size
        elif size in sizes and how.upright:  # it may be another photo of the same camera
            found[name] = None
    return found


def _stated_size(name: str, data: bytes) -> Size | None:
    """As Pascal VOC and labelme state it."""
    found = _STATED_SIZE.findall(data) if name.endswith(("json", "xml")) else []
    widths, heights = [w for w, _ in found if w], [h for _, h in found if h]
    return (int(widths[0]), int(heights[0])) if len(widths) == len(heights) == 1 else None


def _array_size(name: str, data: bytes, size: Size | None) -> Size | None:
    """The width and height of an array in the field, if they are `size` or that on its side."""
    shapes = []
    with suppress(Exception):  # what cannot be read is copied, and the loader reports it
        if name.endswith("npy"):
            shapes = [npy_header(data).shape]
        if name.endswith("npz"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            members = map(archive.open, archive.namelist())
            shapes = [npy_header(member.read(_HEAD)).shape for member in members]
    found = [(s[at + 1], s[at]) for s in shapes if len(s) > 1 for at in (0, -2)]
    return next((each for each in ((size, size[::-1]) if size else found) if each in found), None)


def _listed(names: list[str]) -> str:
    return " or ".join(map(repr, names))
