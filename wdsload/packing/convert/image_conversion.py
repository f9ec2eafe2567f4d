"""Which images of one sample change, so that they still belong together afterwards."""

import re
from dataclasses import dataclass
from functools import cached_property

from wdsload.codecs.arrays import npy_header
from wdsload.codecs.facts import facts_of
from wdsload.codecs.failures import in_field
from wdsload.codecs.images import orientation
from wdsload.errors import UsageError
from wdsload.packing.convert.reencoding import FORMATS as FORMATS
from wdsload.packing.convert.reencoding import SourceImage, Target, reencode
from wdsload.packing.convert.tiles import add_tiles
from wdsload.packing.sources.names import is_image

_MASK_NAME = re.compile(r"mask|(?<![a-z])(seg|label|annot|trimap|panoptic|instance|depth|gt\b)")
_COORDINATES_NAME = re.compile(r"box|points|joints|landmarks|polygon")
_COORDINATES_WORDS = (b'"bbox', b'"boxes"', b'"keypoints"', b'"segmentation"', b"<bndbox>")


@dataclass(frozen=True)
class ImageOptions:
    shorter_side: int | None
    longer_side: int | None
    image_format: str | None
    quality: int | None
    masks: tuple[str, ...]
    upright: bool
    tile: bool

    @cached_property
    def changes(self) -> bool:
        return self.reencodes or self.tile

    @property
    def reencodes(self) -> bool:
        return any(
            (self.shorter_side, self.longer_side, self.image_format, self.quality, self.upright)
        )


def names_field(name: str, field: str) -> bool:
    """`seg` and `seg.png` both name the field `seg.png`."""
    return name.lower() in (field.lower(), field.lower().rpartition(".")[0])


def convert_images(
    fields: dict[str, bytes], how: ImageOptions, events: list[str]
) -> dict[str, bytes]:
    names = list(filter(is_image, fields))
    only_upright = not (how.shorter_side or how.longer_side or how.image_format or how.quality)
    images = {}
    if how.reencodes and not (only_upright and all(orientation(fields[n]) == 1 for n in names)):
        for name in names:
            with in_field(name):
                images[name] = SourceImage(fields[name])
    targets = _targets(images, how, events)
    moved = [images[name].size for name, target in targets.items() if target.moves(images[name])]
    # move_boxes() sees to boxes.npy, and to the annotations beside it.
    others = fields.keys() - names - ({"boxes.npy", "json"} if "boxes.npy" in fields else set())
    if moved and any(_follows_pixels(name, fields[name], moved) for name in others):
        events.append("coordinates")

    converted: dict[str, bytes] = {}
    for name, data in fields.items():
        with in_field(name):
            if name in targets:
                name, data = reencode(name, images[name], targets[name], events)
            elif how.tile and name in names and data[:2] == b"\xff\xd8":
                data = add_tiles(data, events)
        if name in converted:
            raise UsageError(
                f"Two of the fields {', '.join(names)} would both become {name!r}. If one is a "
                "mask, name it with --mask."
            )
        converted[name] = data
    return converted


def _targets(
    images: dict[str, SourceImage], how: ImageOptions, events: list[str]
) -> dict[str, Target]:
    """For the images that must be encoded again."""
    masks = _find_masks(images, how.masks)
    targets = {}
    for name, image in images.items():
        turn = image.orientation
        if name in masks and turn == 1 and how.upright:
            # A mask has no tag of its own. If it has its photo's stored size, it turns with it.
            photos = (images[n] for n in images if n not in masks and images[n].size == image.size)
            turn = next(photos, image).orientation
        target = Target(
            size=_shrunk(image.size, how),
            turn=turn if how.upright else 1,
            extension=how.image_format,
            quality=how.quality,
            is_mask=name in masks,
            tile=how.tile,
        )
        if target.differs_from(image):
            targets[name] = target
    # A stack or an animation is copied, and what lines up with it must stay lined up.
    for stack in [name for name in targets if images[name].is_stack]:
        events.append("stack")
        size = images[stack].size
        targets = {
            name: target
            for name, target in targets.items()
            if name != stack and not (images[name].size == size and target.moves(images[name]))
        }
    return targets


def _find_masks(images: dict[str, SourceImage], named: tuple[str, ...]) -> set[str]:
    if named:
        return {field for field in images if any(names_field(name, field) for name in named)}
    masks = {field for field in images if _MASK_NAME.search(field.lower())}
    if masks or len(images) < 2:
        return masks
    return {field for field, image in images.items() if image.looks_like_labels()}


def _shrunk(size: tuple[int, int], how: ImageOptions) -> tuple[int, int]:
    shorter, longer = sorted(size)
    scale = min(1, (how.shorter_side or shorter) / shorter, (how.longer_side or longer) / longer)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _follows_pixels(name: str, data: bytes, sizes: list[tuple[int, int]]) -> bool:
    """Whether a field that is no image seems to refer to the pixels of an image of such a size."""
    if _COORDINATES_NAME.search(name):
        return True
    if name.endswith("npy") and facts_of(name, data):
        shape = npy_header(data).shape
        return any(size[::-1] in (shape[:2], shape[-2:]) for size in sizes)
    return name.endswith(("json", "xml")) and any(word in data for word in _COORDINATES_WORDS)
