"""The classes that open_clip's `image_transform` has beside torchvision's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wdsload.transforms.containers import Compose, RandomApply
from wdsload.transforms.crops import CenterCrop
from wdsload.transforms.draws import Draws
from wdsload.transforms.geometry import Geometry, Padding
from wdsload.transforms.normalize import ToFloats
from wdsload.transforms.op import GeometricOp, Op
from wdsload.transforms.parameters import Filter, fill_of
from wdsload.transforms.photometric import RandomGrayscale


class AsRgb(Compose):
    """What is left of a conversion to RGB, for an image that is RGB already."""

    needs_rgb = True


class ResizeKeepingRatio(GeometricOp):
    """To cover `size` if `longest` is 0, and to fit into it if that is 1."""

    is_random = False

    def __init__(self, theirs: Any) -> None:
        self.size, self.longest = tuple(theirs.size), theirs.longest
        self.filter = Filter(theirs.interpolation, True)

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        shapes = geometry.shapes[:, -2:]
        ratios = shapes / self.size
        ratio = ratios.max(1) * self.longest + ratios.min(1) * (1 - self.longest)
        sizes = np.maximum(1, np.rint(shapes / ratio[:, None]).astype(np.int64))
        geometry.resize(sizes, self.filter.drawn(draws))


def _resize(theirs: Any) -> Op | None:
    is_fixed = not (theirs.random_scale_prob or theirs.random_aspect_prob)
    is_smooth = theirs.interpolation.value in ("bilinear", "bicubic")
    return ResizeKeepingRatio(theirs) if is_fixed and is_smooth else None


def _center_crop(theirs: Any) -> Op:
    op = CenterCrop(theirs.size)
    op.border = Padding(fill=fill_of(theirs.fill))
    return op


OPEN_CLIP: dict[str, Callable[[Any], Op | None]] = {
    "_convert_to_rgb": lambda _: AsRgb([]),
    "MaybeConvertMode": lambda theirs: AsRgb([]) if theirs.mode == "RGB" else None,
    "MaybeToTensor": lambda _: ToFloats(None, scale=True),
    "ResizeKeepRatio": _resize,
    "CenterCropOrPad": _center_crop,
    "color_jitter": lambda theirs: RandomApply([theirs.transf], theirs.p),
    "gray_scale": lambda theirs: RandomGrayscale(theirs.p),
}
