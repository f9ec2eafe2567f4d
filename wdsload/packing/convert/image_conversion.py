"""Which images of one sample change, so that they still belong together afterwards."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from wdsload.codecs.failures import in_field
from wdsload.codecs.images import orientation
from wdsload.errors import UsageError
from wdsload.packing.boxes import fields_that_move, move_boxes
from wdsload.packing.convert.coordinates import follows_pixels
from wdsload.packing.convert.reencoding import FORMATS as FORMATS
from wdsload.packing.convert.reencoding import SourceImage, Target, reencode
from wdsload.packing.sources.names import is_image

_MASK_NAME = re.compile(r"mask|(?<![a-z])(seg|label|annot|trimap|panoptic|instance|depth|gt\b)")


@dataclass(frozen=True)
class ImageOptions:
    shorter_side: int | None
    longer_side: int | None
    image_format: str | None
    quality: int | None
    masks: tuple[str, ...]
    upright: bool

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
    if not (only_upright and all(orientation(fields[n]) == 1 for n in names)):
        for name in names:
            with in_field(name):
                images[name] = SourceImage(fields[name])
    masks = _find_masks(images, how.masks)
    targets = _targets(images, masks, how, events)
    events += _doubts(fields, images, targets)

    converted: dict[str, bytes] = {}
    for name, data in fields.items():
        with in_field(name):
            if name in targets:
                name, data = reencode(name, images[name], targets[name], events)
        if name in converted:
            raise UsageError(
                f"Two of the fields {', '.join(names)} would both become {name!r}. If one is a "
                "mask, name it with --mask."
            )
        converted[name] = data
    if not targets or "boxes.npy" not in fields:
        return converted
    # Boxes belong to a photo rather than a mask, and to `jpg` rather than `thumbnail.jpg`.
    photo = min(names, key=lambda name: (name in masks, "." in name))
    new_name = list(converted)[list(fields).index(photo)]
    return move_boxes(converted, fields[photo], new_name, how.upright, events)


def _doubts(
    fields: dict[str, bytes], images: dict[str, SourceImage], targets: dict[str, Target]
) -> Iterator[str]:
    """The events for what may no longer fit together."""
    moved = [(images[n].size, to.turn) for n, to in targets.items() if to.moves(images[n])]
    sizes, turned = [size for size, _ in moved], {size for size, turn in moved if turn != 1}
    others = fields.keys() - images.keys() - fields_that_move(fields) if moved else ()
    if any(follows_pixels(name, fields[name], sizes, bool(turned)) for name in others):
        yield "coordinates"
    for name, image in images.items():
        target = targets.get(name)
        if image.size in turned and (not target or target.turn == 1):
            yield "unturned"
        is_blended = target and not target.is_mask and not image.traits.palette
        if is_blended and len(images) > 1 and image.has_few_values:
            yield "labels"


def _targets(
    images: dict[str, SourceImage], masks: set[str], how: ImageOptions, events: list[str]
) -> dict[str, Target]:
    """For the images that must be encoded again."""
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
    others = {field: image for field, image in images.items() if field not in masks}
    if len(others) < 2:
        return masks
    if masks:  # beside one that is known by its name, grey images are more often photos than labels
        return masks | {field for field, image in others.items() if image.has_few_values}
    return {field for field, image in others.items() if image.looks_like_labels}


def _shrunk(size: tuple[int, int], how: ImageOptions) -> tuple[int, int]:
    shorter, longer = sorted(size)
    scale = min(1, (how.shorter_side or shorter) / shorter, (how.longer_side or longer) / longer)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
