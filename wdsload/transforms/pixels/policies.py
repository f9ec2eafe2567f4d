"""The ops that pick among torchvision's fourteen augmentations."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from wdsload.arguments import whole_number
from wdsload.errors import UsageError
from wdsload.transforms.op import Draws, PixelOp, PixelStep
from wdsload.transforms.pixels import colours, warps
from wdsload.transforms.pixels.checks import numbers_in
from wdsload.transforms.pixels.filters import Sharpen
from wdsload.transforms.sizes import filter_of

Fill = float | Sequence[float] | None

ENHANCEMENTS = {
    "Brightness": colours.brightness,
    "Color": colours.saturation,
    "Contrast": colours.contrast,
    "Sharpness": Sharpen,
}
WITHOUT_STRENGTH = {
    "AutoContrast": colours.AutoContrast(),
    "Equalize": colours.Equalize(),
    "Invert": colours.invert(),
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
        self.interpolation = filter_of(interpolation, False).name
        if self.interpolation not in ("nearest", "bilinear", "bicubic"):
            raise UsageError(
                f'interpolation must be "nearest", "bilinear" or "bicubic", not {interpolation!r}.'
            )
        self.fill = numbers_in("fill", 0 if fill is None else fill, 0, 255)

    def steps_of(
        self, name: str, magnitude: int, draws: Draws, height: int, width: int
    ) -> list[PixelStep]:
        most, strength = self._strongest, magnitude / (self.num_magnitude_bins - 1)
        if name in WITHOUT_STRENGTH:
            return [WITHOUT_STRENGTH[name]]
        if name == "Solarize":
            return [colours.solarize(round(255 * (1 - strength), 6))]
        if name == "Identity" or not strength:
            return []
        if name == "Posterize":
            return [colours.posterize(8 - round(most.lost_bits * strength))]
        strength *= -1 if draws.below(2) else 1
        if name in ENHANCEMENTS:
            return [ENHANCEMENTS[name](1 + most.enhancement * strength)]
        across, down = (strength, 0.0) if name.endswith("X") else (0.0, strength)
        if name == "Rotate":
            matrix = warps.rotation(most.degrees * strength, height, width)
        elif name.startswith("Shear"):
            matrix = warps.shear(most.shear * across, most.shear * down)
        else:
            matrix = warps.shift(
                int(across * (most.shift_share * width + most.shift_pixels)),
                int(down * (most.shift_share * height + most.shift_pixels)),
            )
        return [warps.Warp(matrix, warps.Sampling(self.interpolation, self.fill))]


class RandAugment(Policy):
    """`num_ops` random augmentations, each of the strength `magnitude`."""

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

    def draw(self, draws: Draws, height: int, width: int) -> Sequence[PixelStep]:
        steps = []
        for _ in range(self.num_ops):
            name = _CHOICES[draws.below(len(_CHOICES))]
            steps += self.steps_of(name, self.magnitude, draws, height, width)
        return steps


class TrivialAugmentWide(Policy):
    """One random augmentation, of a random strength."""

    _strongest = _Strongest(0.99, 0, 32, 135, 0.99, 6)

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Any = "nearest", fill: Fill = None
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)

    def draw(self, draws: Draws, height: int, width: int) -> Sequence[PixelStep]:
        name = _CHOICES[draws.below(len(_CHOICES))]
        return self.steps_of(name, draws.below(self.num_magnitude_bins), draws, height, width)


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

    def draw(self, draws: Draws, height: int, width: int) -> Sequence[PixelStep]:
        steps = []
        for name, p, magnitude in self._rules[draws.below(len(self._rules))]:
            if draws.uniform() < p:
                steps += self.steps_of(name, magnitude or 0, draws, height, width)
        return steps
