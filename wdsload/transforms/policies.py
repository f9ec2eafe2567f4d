"""The ops that pick among torchvision's fourteen augmentations."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from wdsload.arguments import whole_number
from wdsload.errors import UsageError
from wdsload.plan.hashing import Ints
from wdsload.transforms import steps as step
from wdsload.transforms.draws import Bools, Draws
from wdsload.transforms.op import PixelOp
from wdsload.transforms.parameters import FILTERS, filter_name, numbers_in
from wdsload.transforms.steps import Steps

Fill = float | Sequence[float] | None

ENHANCEMENTS = {
    "Brightness": step.brightness,
    "Color": step.saturation,
    "Contrast": step.contrast,
    "Sharpness": step.sharpness,
}
WITHOUT_STRENGTH = {
    "AutoContrast": (step.AUTOCONTRAST,),
    "Equalize": (step.EQUALIZE,),
    "Invert": step.solarize(0),
}
WARPS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_CHOICES = ("Identity", *WARPS, *ENHANCEMENTS, "Posterize", "Solarize", "AutoContrast", "Equalize")


class _Strongest(NamedTuple):
    shear: float
    shift_share: float  # of the side
    shift_pixels: float
    degrees: float
    enhancement: float
    lost_bits: int


class Policy(PixelOp):
    breaks_annotations = True
    _strongest: ClassVar = _Strongest(0.3, 150 / 331, 0, 30, 0.9, 4)

    def __init__(self, num_magnitude_bins: int, interpolation: Any, fill: Fill) -> None:
        self.num_magnitude_bins = whole_number("num_magnitude_bins", num_magnitude_bins, 2)
        self.interpolation = filter_name(interpolation)
        if self.interpolation not in FILTERS:
            raise UsageError(
                f'interpolation must be "nearest", "bilinear" or "bicubic", not {interpolation!r}.'
            )
        self.fill = numbers_in("fill", 0 if fill is None else fill, 0, 255)

    def _add_any(self, steps: Steps, draws: Draws, magnitude: int | Ints) -> None:
        chosen, sign = draws.below(len(_CHOICES)), draws.sign()
        for number in set(chosen.tolist()):
            self._add(steps, chosen == number, _CHOICES[number], magnitude, sign)

    def _add(self, steps: Steps, rows: Bools, name: str, magnitude: int | Ints, sign: Ints) -> None:
        most, strength = self._strongest, magnitude / (self.num_magnitude_bins - 1)
        if name in WITHOUT_STRENGTH:
            steps.add(WITHOUT_STRENGTH[name], rows)
        elif name == "Solarize":
            steps.add(step.solarize(np.round(255 * (1 - strength), 6)), rows)
        elif name == "Posterize":
            steps.add(step.posterize(8 - np.rint(most.lost_bits * strength)), rows)
        elif name in ENHANCEMENTS:
            steps.add(ENHANCEMENTS[name](1 + most.enhancement * strength * sign), rows)
        elif name in WARPS:
            matrix = self._matrix(name, strength * sign, steps.height, steps.width)
            fill = steps.levels(self.fill)
            steps.add(
                (step.WARP, *matrix, FILTERS[self.interpolation], *fill), rows & (strength > 0)
            )

    def _matrix(self, name: str, strength: step.Number, height: Ints, width: Ints) -> step.Matrix:
        most = self._strongest
        if name == "Rotate":
            return step.rotation(most.degrees * strength, height, width)
        across, down = (strength, 0.0) if name.endswith("X") else (0.0, strength)
        if name.startswith("Shear"):
            return step.shear(most.shear * across, most.shear * down)
        return step.shift(
            np.trunc(across * (most.shift_share * width + most.shift_pixels)),
            np.trunc(down * (most.shift_share * height + most.shift_pixels)),
        )


class RandAugment(Policy):
    """Applies some of torchvision's fourteen augmentations, chosen at random.

    num_ops             How many to apply.
    magnitude           Their strength, from 0 to `num_magnitude_bins` - 1.
    num_magnitude_bins  How many strengths there are.
    interpolation       For shears and rotations: "nearest", "bilinear" or "bicubic".
    fill                The value of the corners that those uncover.
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: Fill = None,
    ) -> None:
        self.num_ops = whole_number("num_ops", num_ops, 0)
        self.magnitude = whole_number("magnitude", magnitude, 0)
        super().__init__(num_magnitude_bins, interpolation, fill)
        if self.magnitude >= self.num_magnitude_bins:
            raise UsageError(
                f"magnitude must be less than num_magnitude_bins, {num_magnitude_bins}, not "
                f"{magnitude}."
            )

    def draw(self, steps: Steps, draws: Draws) -> None:
        for _ in range(self.num_ops):
            self._add_any(steps, draws, self.magnitude)


class TrivialAugmentWide(Policy):
    """Applies one of torchvision's fourteen augmentations, at a random strength.

    num_magnitude_bins  How many strengths there are.
    interpolation       For shears and rotations: "nearest", "bilinear" or "bicubic".
    fill                The value of the corners that those uncover.
    """

    _strongest = _Strongest(0.99, 0, 32, 135, 0.99, 6)

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Any = "nearest", fill: Fill = None
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)

    def draw(self, steps: Steps, draws: Draws) -> None:
        self._add_any(steps, draws, draws.below(self.num_magnitude_bins))


class LearnedPolicy(Policy):
    """torchvision's AutoAugment: a random one of `rules`, each a run of (name, p, magnitude)."""

    def __init__(
        self,
        rules: Sequence[Sequence[tuple[str, float, int | None]]],
        interpolation: Any,
        fill: Fill,
    ) -> None:
        super().__init__(10, interpolation, fill)
        self._rules = rules

    def draw(self, steps: Steps, draws: Draws) -> None:
        chosen = draws.below(len(self._rules))
        tosses = [(draws.fraction(), draws.sign()) for _ in range(max(map(len, self._rules)))]
        for number in set(chosen.tolist()):
            for (name, p, magnitude), (toss, sign) in zip(
                self._rules[number], tosses, strict=False
            ):
                self._add(steps, (chosen == number) & (toss < p), name, magnitude or 0, sign)
