"""Converting the images of one sample, so that all of it still fits together afterwards."""

from collections.abc import Iterator
from typing import NamedTuple

from wdsload.codecs.failures import in_field
from wdsload.codecs.images import orientation
from wdsload.errors import SampleError, UsageError
from wdsload.packing.convert.annotations import (
    Fields,
    Size,
    check_fit,
    coco_entry,
    holds_coordinates,
    holds_shares,
    main_image,
)
from wdsload.packing.convert.boxes import Move, move_boxes
from wdsload.packing.convert.image_options import ImageOptions
from wdsload.packing.convert.reencoding import SourceImage, Target, reencode
from wdsload.packing.remedies import suggest
from wdsload.packing.sources.names import is_image


class Plan(NamedTuple):
    images: dict[str, SourceImage]
    targets: dict[str, Target]  # for the images that must be encoded again
    moved: Fields  # the annotations that have followed them


def convert_images(fields: Fields, how: ImageOptions, events: list[str]) -> Fields:
    images, targets, moved = plan_images(fields, how, load=True)
    converted: Fields = {}
    for name, data in (fields | moved).items():
        with in_field(name):
            if name in targets:
                name, data = reencode(name, images[name], targets[name], events)
        if name in converted:
            raise UsageError(
                f"Two of the fields {', '.join(images)} would both become {name!r}. If one is a "
                "mask, name it with --mask."
            )
        converted[name] = data
    return converted


def plan_images(fields: Fields, how: ImageOptions, load: bool) -> Plan:
    """Refuses what cannot be done rightly. Without `load`, it reads only the images' headers."""
    turning = check_fit(fields, how)
    photo, names = main_image(fields, how), list(filter(is_image, fields))
    resaves = how.shorter_side or how.longer_side or how.image_format or how.quality
    if not photo or not (resaves or any(orientation(fields[name]) != 1 for name in names)):
        return Plan({}, {}, {})
    images = {}
    for name in names:
        with in_field(name):
            images[name] = SourceImage(fields[name], load)

    targets = {}
    for name, image in images.items():
        turn = images[photo if name in turning else name].orientation if how.upright else 1
        size = _shrunk(image.size, how)
        target = Target(size, turn, how.image_format, how.quality, how.is_mask(name))
        if target.differs_from(image):
            targets[name] = target
    plan = Plan(images, targets, {})
    faults = [*_doubtful_images(plan, how, load), *_left_behind(fields, plan, turning, how)]
    if faults:
        raise SampleError("\n".join(faults))

    if photo in targets and "boxes.npy" in fields and not how.is_plain("boxes.npy"):
        size, target = images[photo].size, targets[photo]
        if "boxes.npy" in turning or target.turn < 5:
            move = Move(size, target.size, target.turn if "boxes.npy" in turning else 1)
        else:  # they were drawn on the upright image
            move = Move(size[::-1], target.size[::-1], 1)
        plan.moved.update(move_boxes(fields, move, leaves_unknown=how.is_plain("json")))
    return plan


def _doubtful_images(plan: Plan, how: ImageOptions, load: bool) -> Iterator[str]:
    doubtful = []
    for name, target in plan.targets.items():
        image = plan.images[name]
        if image.is_stack:
            yield f"{name!r} is an animation or has several pages, which cannot be converted."
        elif target.blends(image) and not how.is_plain(name):
            is_coloured_in = load and len(plan.images) > 1 and image.has_few_colours
            if image.is_lossless and (image.bands == 1 or is_coloured_in):
                doubtful.append(name)
    if doubtful:
        yield (
            f"{' and '.join(map(repr, doubtful))} may hold labels, which converting a picture "
            "would blend. Say whether each is a mask (masks=) or a picture (plain=):"
            + suggest(*_each("--mask", doubtful))
            + suggest(*_each("--plain", doubtful))
        )


def _left_behind(fields: Fields, plan: Plan, turning: set[str], how: ImageOptions) -> Iterator[str]:
    images = plan.images
    sizes = {images[name].size for name, to in plan.targets.items() if to.size != images[name].size}
    movable = {"boxes.npy", "json"} if coco_entry(fields) else {"boxes.npy"}
    left = []
    for name, data in fields.items():
        if name in plan.images or name in movable or how.is_plain(name):
            continue
        is_in_pixels = any(holds_coordinates(name, data, size) for size in sizes)
        if name in turning or (is_in_pixels and not holds_shares(name, data)):
            left.append(name)
    if left:
        yield (
            f"its image would change, and the pixel coordinates in {' and '.join(map(repr, left))} "
            "cannot follow it. Pack the images unchanged, and resize them with transform(). Or, if "
            f"those are no such coordinates (plain=):{suggest(*_each('--plain', left))}"
        )


def _each(flag: str, names: list[str]) -> list[str]:
    return [word for name in names for word in (flag, name)]


def _shrunk(size: Size, how: ImageOptions) -> Size:
    shorter, longer = sorted(size)
    scale = min(1, (how.shorter_side or shorter) / shorter, (how.longer_side or longer) / longer)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
