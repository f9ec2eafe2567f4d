"""The ops that change colours and sharpness."""

import math
from collections.abc import Callable, Sequence
from itertools import permutations
from numbers import Real

from wdsload.errors import UsageError
from wdsload.transforms.op import Draws, PixelOp, PixelStep
from wdsload.transforms.pixels import colours
from wdsload.transforms.pixels.checks import number_in, span_in
from wdsload.transforms.pixels.filters import Blur
from wdsload.transforms.sizes import Size, sizes_of

Amount = float | Sequence[float] | None
_Adjustment = tuple[Callable[[float], PixelStep], float, float]

_SMALLEST_SIGMA = 1e-9


class ColorJitter(PixelOp):
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order."""

    def __init__(
        self,
        brightness: Amount = None,
        contrast: Amount = None,
        saturation: Amount = None,
        hue: Amount = None,
    ) -> None:
        self.brightness = _span_about("brightness", brightness, 1, 0, math.inf)
        self.contrast = _span_about("contrast", contrast, 1, 0, math.inf)
        self.saturation = _span_about("saturation", saturation, 1, 0, math.inf)
        self.hue = _span_about("hue", hue, 0, -0.5, 0.5)
        spans = self.brightness, self.contrast, self.saturation, self.hue
        steps = colours.brightness, colours.contrast, colours.saturation, colours.Hue
        asked: list[_Adjustment] = [
            (step, *span) for step, span in zip(steps, spans, strict=True) if span
        ]
        self._orders = list(permutations(asked))

    def draw(self, draws: Draws, height: int, width: int) -> Sequence[PixelStep]:
        order = self._orders[draws.below(len(self._orders))]
        return [step(draws.uniform(low, high)) for step, low, high in order]


def _span_about(
    name: str, amount: Amount, centre: float, low: float, high: float
) -> tuple[float, float] | None:
    if amount is None:
        return None
    if isinstance(amount, Real):
        reach = number_in(name, amount, 0, high)
        amount = max(low, centre - reach), centre + reach
    span = span_in(name, amount, low, high)
    return None if span == (centre, centre) else span


class Sometimes(PixelOp):
    """One fixed step, with probability `p`."""

    def __init__(self, step: PixelStep, p: float) -> None:
        self._step = step
        self.p = number_in("p", p, 0, 1)

    def draw(self, draws: Draws, height: int, width: int) -> Sequence[PixelStep]:
        return (self._step,) if draws.uniform() < self.p else ()


class RandomGrayscale(Sometimes):
    """Turns the image grey with probability `p`. It keeps its number of channels."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(colours.grey_scale(), p)


class RandomSolarize(Sometimes):
    """Inverts the values from `threshold` (of 255) upward, with probability `p`."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        self.threshold = number_in("threshold", threshold, 0, 256)
        if 0 < self.threshold < 1:
            raise UsageError(
                f"threshold={threshold} would invert nearly every pixel, since these go up to "
                f"255. Pass {math.ceil(threshold * 255)}."
            )
        super().__init__(colours.solarize(self.threshold), p)


class GaussianBlur(PixelOp):
    """Blurs with a random standard deviation. `kernel_size` is one odd number, or across, down."""

    def __init__(self, kernel_size: Size, sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        sizes = sizes_of("kernel_size", kernel_size)
        if len(sizes) > 2 or not all(size % 2 for size in sizes):
            raise UsageError(f"kernel_size must be one or two odd numbers, not {kernel_size!r}.")
        self.kernel_size = sizes[0], sizes[-1]
        sigmas = list(sigma) if isinstance(sigma, list | tuple) else [sigma]
        self.sigma = span_in("sigma", sigmas * 2 if len(sigmas) == 1 else sigma, _SMALLEST_SIGMA)

    def draw(self, draws: Draws, height: int, width: int) -> Sequence[PixelStep]:
        return (Blur(self.kernel_size, draws.uniform(*self.sigma)),)
