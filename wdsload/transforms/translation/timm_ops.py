"""The transforms of timm's `create_transform`, with its distributions.

timm draws from Python's and NumPy's global generators. These draw from the sample's own seed.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from wdsload.errors import UsageError
from wdsload.transforms import steps as step
from wdsload.transforms.containers import Compose, RandomChoice
from wdsload.transforms.crops import RandomResizedCrop
from wdsload.transforms.draws import Bools, Draws, Floats
from wdsload.transforms.erasing import RandomErasing
from wdsload.transforms.normalize import ToFloats
from wdsload.transforms.op import Op, PixelOp
from wdsload.transforms.parameters import FILTERS, filter_name, numbers_in
from wdsload.transforms.policies import ENHANCEMENTS, WARPS, WITHOUT_STRENGTH
from wdsload.transforms.steps import Step, Steps
from wdsload.transforms.translation.kinds import kind_of

# From a strength, which is 1 at timm's magnitude 10.
_BY_STRENGTH: dict[str, Callable[[Floats], Step]] = {
    "Posterize": lambda s: step.posterize(np.trunc(4 * s)),
    "PosterizeIncreasing": lambda s: step.posterize(4 - np.trunc(4 * s)),
    "PosterizeOriginal": lambda s: step.posterize(4 + np.trunc(4 * s)),
    "Solarize": lambda s: step.solarize(np.trunc(256 * s)),
    "SolarizeIncreasing": lambda s: step.solarize(256 - np.trunc(256 * s)),
    "SolarizeAdd": lambda s: step.lighten_shadows(np.minimum(128, np.trunc(110 * s))),
    "Desaturate": lambda s: step.saturation(np.maximum(0.0, 0.5 - 0.5 * s)),
}
_BLURS = ("GaussianBlur", "GaussianBlurRand")
_WARPS = {*WARPS, "TranslateXRel", "TranslateYRel"}
_KNOWN = {*_BY_STRENGTH, *_WARPS, *WITHOUT_STRENGTH, *ENHANCEMENTS, *_BLURS}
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
        filters = filters if isinstance(filters, list | tuple) else [filters]
        self._filters = np.array([FILTERS[filter_name(filter)] for filter in filters])
        self._fill = numbers_in("fill", fill, 0, 255)

    def draw(self, steps: Steps, draws: Draws) -> None:
        self.add(steps, _Tosses(draws), True)

    def add(self, steps: Steps, tosses: "_Tosses", rows: Bools | bool) -> None:
        name, rows = self.name, rows & (tosses.whether < self.p)
        if self._deviation == math.inf:
            magnitude = self.magnitude * tosses.even
        else:
            magnitude = self.magnitude + max(0, self._deviation) * tosses.normal
        strength = np.minimum(np.maximum(magnitude, 0), self._highest) / 10
        if name in _BLURS:
            radius = np.minimum(2.0, 0.1 + 1.9 * strength)
            if name == "GaussianBlurRand":
                radius = 0.1 + (2 * np.minimum(1.0, strength) - 0.1) * tosses.other
            for blur in _pillow_blur(radius):
                steps.add(blur, rows)
        else:
            steps.add(self._step(strength, tosses, steps), rows)

    def _step(self, strength: Floats, tosses: "_Tosses", steps: Steps) -> Step:
        name = self.name
        if name in WITHOUT_STRENGTH:
            return WITHOUT_STRENGTH[name]
        if name in _BY_STRENGTH:
            return _BY_STRENGTH[name](strength)
        if name in ENHANCEMENTS:
            return ENHANCEMENTS[name](0.1 + 1.8 * strength)
        strength = strength * tosses.sign
        if name not in _WARPS:
            return ENHANCEMENTS[name.removesuffix("Increasing")](
                np.maximum(0.1, 1 + 0.9 * strength)
            )
        across, down = (strength, 0.0) if "X" in name else (0.0, strength)
        if name == "Rotate":
            matrix = step.rotation(30 * strength, steps.height, steps.width)
        elif name.startswith("Shear"):
            matrix = step.shear(0.3 * across, 0.3 * down)
        elif name.endswith("Rel"):
            share = self._shift_share
            matrix = step.shift(across * share * steps.width, down * share * steps.height)
        else:
            matrix = step.shift(across * self._shift_pixels, down * self._shift_pixels)
        filters = self._filters[(tosses.other * len(self._filters)).astype(np.int64)]
        return step.WARP, *matrix, filters, *steps.levels(self._fill)


class _Tosses:
    """All that one augmentation may draw. Those among which a row has only one can share it."""

    def __init__(self, draws: Draws) -> None:
        self.whether, self.even, self.other = draws.fraction(), draws.fraction(), draws.fraction()
        self.sign = draws.sign()
        self.normal = np.sqrt(-2 * np.log1p(-self.even)) * np.cos(draws.uniform(0, 2 * math.pi))


def _pillow_blur(radius: Floats) -> list[Step]:
    """Pillow's is three box blurs on each axis, whose outermost pixels count in part."""
    variance = np.square(radius) / 3
    whole = np.floor((np.sqrt(12 * variance + 1) - 1) / 2)
    part = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance)
    reach = whole + part / (6 * (variance - np.square(whole + 1)))
    weights = [np.clip(reach + 1 - distance, 0, 1) / (2 * reach + 1) for distance in range(3)]
    return [(step.BLUR, is_across, True, 2, *weights) for is_across in [True] * 3 + [False] * 3]


class TimmRandAugment(PixelOp):
    """Picks with replacement; or, given weights, without."""

    def __init__(self, theirs: Any) -> None:
        self.choices = [TimmAugmentation(op) for op in theirs.ops]
        self.count = theirs.num_layers
        self.weights = None if theirs.choice_weights is None else list(theirs.choice_weights)
        self.breaks_annotations = any(op.breaks_annotations for op in self.choices)
        if self.weights and self.count > np.count_nonzero(self.weights):
            raise UsageError("timm's RandAugment has fewer ops than layers.")

    def draw(self, steps: Steps, draws: Draws) -> None:
        rows = np.arange(len(draws.keys))
        weights = np.tile(np.array(self.weights or (), float), (len(rows), 1))
        for _ in range(self.count):
            if self.weights:
                ends = weights.cumsum(1)
                chosen = (ends <= (draws.fraction() * ends[:, -1])[:, None]).sum(1)
                weights[rows, chosen] = 0
            else:
                chosen = draws.below(len(self.choices))
            tosses = _Tosses(draws)
            for number in set(chosen.tolist()):
                self.choices[number].add(steps, tosses, chosen == number)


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
        self._has_one_colour = theirs.rand_color

    def draw(self, steps: Steps, draws: Draws) -> None:
        rows, counts = draws.chance(self.p), self.counts.start + draws.below(len(self.counts))
        for number in range(self.counts[-1]):
            self._add_box(
                steps, draws.part(number), rows & (number < counts), 1 / np.maximum(1, counts)
            )


def _random_resized_crop(theirs: Any) -> Op | None:
    interpolation = theirs.interpolation
    if isinstance(interpolation, list | tuple):
        if [filter_name(mode) for mode in interpolation] != ["bilinear", "bicubic"]:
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
    "MaybeToTensor": lambda _: ToFloats(None, scale=True),
}
