"""The transforms of timm's `create_transform`, with its distributions.

timm draws from Python's and NumPy's global generators. These draw from the sample's own seed.
"""

import math
import sys
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter

from wdsload.errors import UsageError
from wdsload.transforms.containers import Compose, RandomChoice
from wdsload.transforms.crops import RandomResizedCrop
from wdsload.transforms.normalize import ToFloats
from wdsload.transforms.op import Draws, Op, PixelOp, PixelStep
from wdsload.transforms.pixels import colours, warps
from wdsload.transforms.pixels.checks import numbers_in
from wdsload.transforms.pixels.erasing import RandomErasing
from wdsload.transforms.pixels.opencv import Pixels
from wdsload.transforms.pixels.policies import ENHANCEMENTS, WARPS, WITHOUT_STRENGTH
from wdsload.transforms.sizes import filter_of
from wdsload.transforms.translation.kinds import kind_of

_NORMAL = NormalDist()


@dataclass(slots=True)
class _PillowBlur(colours.ColourStep):
    """Pillow's blur is made of box filters, and only near a Gaussian one."""

    radius: float

    def change(self, pixels: Pixels) -> None:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        blurred = image.filter(ImageFilter.GaussianBlur(self.radius))
        pixels[...] = np.asarray(blurred).reshape(pixels.shape)


# From a strength, which is 1 at timm's magnitude 10.
_BY_STRENGTH: dict[str, Callable[[float], PixelStep]] = {
    "Posterize": lambda s: colours.posterize(int(4 * s)),
    "PosterizeIncreasing": lambda s: colours.posterize(4 - int(4 * s)),
    "PosterizeOriginal": lambda s: colours.posterize(4 + int(4 * s)),
    "Solarize": lambda s: colours.solarize(int(256 * s)),
    "SolarizeIncreasing": lambda s: colours.solarize(256 - int(256 * s)),
    "SolarizeAdd": lambda s: colours.lighten_shadows(min(128, int(110 * s))),
    "Desaturate": lambda s: colours.saturation(max(0.0, 0.5 - 0.5 * s)),
    "GaussianBlur": lambda s: _PillowBlur(min(2.0, 0.1 + 1.9 * s)),
}
_WARPS = {*WARPS, "TranslateXRel", "TranslateYRel"}
_KNOWN = {*_BY_STRENGTH, *_WARPS, *WITHOUT_STRENGTH, *ENHANCEMENTS, "GaussianBlurRand"}
_KNOWN |= {f"{name}Increasing" for name in ENHANCEMENTS}


class TimmAugmentation(PixelOp):
    """One AugmentOp."""

    def __init__(self, theirs: Any) -> None:
        module = sys.modules[type(theirs).__module__]
        if not (
            kind_of(theirs) == "timm.AugmentOp"
            and theirs.name in _KNOWN
            and theirs.aug_fn is module.NAME_TO_OP[theirs.name]
            and theirs.level_fn is module.LEVEL_TO_ARG[theirs.name]
        ):
            raise UsageError(f"{theirs!r} is not one of timm's own augmentations.")
        self.name, self.p, self.magnitude = theirs.name, theirs.prob, theirs.magnitude
        self.breaks_annotations = self.name in _WARPS
        self._deviation, self._highest = theirs.magnitude_std, theirs.magnitude_max or 10
        self._shift_share = theirs.hparams.get("translate_pct", 0.45)
        self._shift_pixels = theirs.hparams.get("translate_const", 250)
        fill, filters = theirs.kwargs["fillcolor"], theirs.kwargs["resample"]
        self._samplings = [
            warps.Sampling(filter_of(filter, False).name, numbers_in("fill", fill, 0, 255))
            for filter in (filters if isinstance(filters, list | tuple) else [filters])
        ]

    def draw(self, draws: Draws, height: int, width: int) -> Sequence[PixelStep]:
        if draws.uniform() >= self.p:
            return ()
        magnitude = self.magnitude
        if self._deviation == math.inf:
            magnitude *= draws.uniform()
        elif self._deviation > 0:
            magnitude += self._deviation * _NORMAL.inv_cdf(draws.uniform(1e-15, 1 - 1e-15))
        return (self._step(min(max(magnitude, 0), self._highest) / 10, draws, height, width),)

    def _step(self, strength: float, draws: Draws, height: int, width: int) -> PixelStep:
        name = self.name
        if name in WITHOUT_STRENGTH:
            return WITHOUT_STRENGTH[name]
        if name in _BY_STRENGTH:
            return _BY_STRENGTH[name](strength)
        if name in ENHANCEMENTS:
            return ENHANCEMENTS[name](0.1 + 1.8 * strength)
        if name == "GaussianBlurRand":
            return _PillowBlur(draws.uniform(0.1, 2 * min(1.0, strength)))
        strength *= -1 if draws.below(2) else 1
        if name not in _WARPS:
            return ENHANCEMENTS[name.removesuffix("Increasing")](max(0.1, 1 + 0.9 * strength))
        across, down = (strength, 0.0) if "X" in name else (0.0, strength)
        if name == "Rotate":
            matrix = warps.rotation(30 * strength, height, width)
        elif name.startswith("Shear"):
            matrix = warps.shear(0.3 * across, 0.3 * down)
        elif name.endswith("Rel"):
            share = self._shift_share
            matrix = warps.shift(across * share * width, down * share * height)
        else:
            matrix = warps.shift(across * self._shift_pixels, down * self._shift_pixels)
        return warps.Warp(matrix, self._samplings[draws.below(len(self._samplings))])


class TimmRandAugment(PixelOp):
    """Picks with replacement; or, given weights, without."""

    def __init__(self, theirs: Any) -> None:
        self.choices = [TimmAugmentation(op) for op in theirs.ops]
        self.count = theirs.num_layers
        self.weights = None if theirs.choice_weights is None else list(theirs.choice_weights)
        self.breaks_annotations = any(op.breaks_annotations for op in self.choices)
        if self.weights and self.count > np.count_nonzero(self.weights):
            raise UsageError("timm's RandAugment has fewer ops than layers.")

    def draw(self, draws: Draws, height: int, width: int) -> Sequence[PixelStep]:
        steps: list[PixelStep] = []
        weights = list(self.weights or ())
        for _ in range(self.count):
            if weights:
                ends = list(accumulate(weights))
                choice = bisect_right(ends, draws.uniform(0, ends[-1]))
                weights[choice] = 0
            else:
                choice = draws.below(len(self.choices))
            steps += self.choices[choice].draw(draws, height, width)
        return steps


class TimmErasing(RandomErasing):
    """Several boxes, which share the area."""

    def __init__(self, theirs: Any) -> None:
        super().__init__(
            theirs.probability,
            (theirs.min_area, theirs.max_area),
            [math.exp(ratio) for ratio in theirs.log_aspect_ratio],
            "random" if theirs.per_pixel or theirs.rand_color else 0,
        )
        self.counts = range(theirs.min_count, theirs.max_count + 1)
        self.one_colour = theirs.rand_color

    def draw(self, draws: Draws, height: int, width: int) -> Sequence[PixelStep]:
        if draws.uniform() >= self.p:
            return ()
        count = self.counts[draws.below(len(self.counts))]
        boxes = []
        for _ in range(count):
            boxes += self.draw_box(draws, height, width, 1 / count)
        for box in boxes:
            box.one_colour = self.one_colour
        return boxes


def _random_resized_crop(theirs: Any) -> Op | None:
    interpolation = theirs.interpolation
    if isinstance(interpolation, list | tuple):
        if [filter_of(mode, True).name for mode in interpolation] != ["bilinear", "bicubic"]:
            return None
        interpolation = "random"
    return RandomResizedCrop(theirs.size, theirs.scale, theirs.ratio, interpolation)


def _auto_augment(theirs: Any) -> Op:
    return RandomChoice([Compose(list(map(TimmAugmentation, ops))) for ops in theirs.policy])


TIMM: dict[str, Callable[[Any], Op | None]] = {
    "RandomResizedCropAndInterpolation": _random_resized_crop,
    "AugmentOp": TimmAugmentation,
    "RandAugment": TimmRandAugment,
    "AutoAugment": _auto_augment,
    "RandomErasing": TimmErasing,
    "MaybeToTensor": lambda _: ToFloats(torch.float32, scale=True),
}
