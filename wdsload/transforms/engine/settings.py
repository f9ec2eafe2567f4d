"""What follows from the ops and the fields, worked out once when the chain is built."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

from wdsload.codecs.extensions import codec_of
from wdsload.codecs.limits import Limits
from wdsload.codecs.parts import is_media
from wdsload.errors import UsageError
from wdsload.transforms.annotations import SanitizeBoundingBoxes
from wdsload.transforms.engine.passes import OpList
from wdsload.transforms.engine.rasters import Axes
from wdsload.transforms.op import ForeignOp, GeometricOp, Op, PixelOp
from wdsload.transforms.translation import translate


class Recipes:
    """The ops of one transform() or one view: for ordinary images, and for all other values."""

    def __init__(self, given: Sequence[object]) -> None:
        self.ordinary = OpList(translate(given))
        self.other = OpList(translate(given, are_ordinary=False))


@dataclass(frozen=True)
class Settings:
    """What all the rows of a stage have in common."""

    axes: Axes
    fewest_dimensions: int
    limits: Limits
    makes_tensors: bool
    mask_fill: float | None = None  # None leaves it to the op that pads


def check_annotations(
    ops: Sequence[Op], masks: Sequence[str], boxes: Sequence[str], points: Sequence[str]
) -> SanitizeBoundingBoxes | None:
    """Refuses ops that do not suit the annotations. Gives the op that drops boxes, if any."""
    for op in ops:
        name = op.name if isinstance(op, ForeignOp) else type(op).__name__
        if op.breaks_annotations and (masks or boxes or points):
            raise UsageError(
                f"{name} may move pixels in a way that masks, boxes and points cannot follow. "
                "Leave it out. If it only changes colours, give it a transform() of its own."
            )
        if isinstance(op, GeometricOp) and op.reads_masks and not masks:
            raise UsageError(f"{name} needs a mask: transform(..., masks=...).")
    sanitizing = [op for op in ops if isinstance(op, SanitizeBoundingBoxes)]
    if sanitizing and (len(boxes) != 1 or len({op.labels for op in sanitizing}) > 1):
        raise UsageError(
            "SanitizeBoundingBoxes needs exactly one field of boxes, as in transform(..., "
            'boxes="boxes.npy"), and the same labels wherever it stands.'
        )
    return sanitizing[0] if sanitizing else None


def is_costly_to_open(field: str) -> bool:
    """An open video holds a decoder, and an inflated volume all its values."""
    return is_media(field) or field.endswith(".gz") or codec_of(field).raster == "volume"


def axes_for(
    lists: Sequence[OpList], fields: Sequence[str], axes: Sequence[int] | None, is_flat: bool
) -> tuple[Axes, int]:
    """The spatial axes of arrays, and how many the ops need at least."""
    ops = [op for each in lists for op in each.leaves]
    geometric = [op for op in ops if isinstance(op, GeometricOp)]
    is_flat = is_flat or any(isinstance(op, PixelOp) for op in ops)
    needed = max([2 if is_flat else 1, *(op.fewest_dimensions for op in geometric)])
    if axes is not None:
        valid = isinstance(axes, Sequence) and all(isinstance(axis, Integral) for axis in axes)
        if not valid or len(set(axes)) < max(needed, len(axes)):
            raise UsageError(f"axes must list at least {needed} different axes, not {axes!r}.")
        return Axes(tuple(axes), None, True), needed
    moves_channels = any(each.moves_channels for each in lists)
    is_image = any(codec_of(field).raster in ("image", "video") for field in fields)
    count = max([2 if is_flat or is_image else 1, *(op.dimensions for op in geometric)])
    if any(op.dimensions == 0 for op in geometric):  # a flip that counts from the first axis
        if count == 1:
            return Axes(None, None, True), needed
        count = max(count, needed)
    return Axes(None, count, bool(geometric or is_flat), moves_channels and count < 3), needed
