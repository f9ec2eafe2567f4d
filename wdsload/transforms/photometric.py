"""The ops that change colours and sharpness."""

import math
from collections.abc import Sequence
from itertools import permutations
from numbers import Real

import numpy as np

from wdsload.errors import UsageError
from wdsload.transforms import steps as step
from wdsload.transforms.draws import Draws
from wdsload.transforms.op import PixelOp
from wdsload.transforms.parameters import TINY, Size, number_in, sizes_of, span_in
from wdsload.transforms.steps import Step, Steps

Amount = float | Sequence[float] | None


class ColorJitter(PixelOp):
    """Changes the colours in up to four ways, by random amounts and in a random order.

    `brightness`, `contrast` and `saturation` are each a range of factors, or a number x for 1 - x
    to 1 + x. `hue` is a range of shifts within -0.5 to 0.5, or a number x for -x to x.
    """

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
        makers = step.brightness, step.contrast, step.saturation, step.hue
        self._asked = [(make, span) for make, span in zip(makers, spans, strict=True) if span]
        self._orders = np.array(list(permutations(range(len(self._asked)))), np.int64)

    def draw(self, steps: Steps, draws: Draws) -> None:
        changes = [make(draws.uniform(*span)) for make, span in self._asked]
        for chosen in self._orders[draws.below(len(self._orders))].T:
            for number, change in enumerate(changes):
                steps.add(change, chosen == number)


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

    def __init__(self, fixed: Step, p: float) -> None:
        self._fixed = fixed
        self.p = number_in("p", p, 0, 1)

    def draw(self, steps: Steps, draws: Draws) -> None:
        steps.add(self._fixed, draws.chance(self.p))


class RandomGrayscale(Sometimes):
    """Turns the image grey with probability `p`. It keeps its number of channels."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(step.saturation(0), p)


class RandomSolarize(Sometimes):
    """Inverts the values from `threshold` (of 255) upward, with probability `p`."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        self.threshold = number_in("threshold", threshold, 0, 256)
        if 0 < self.threshold < 1:
            raise UsageError(
                f"threshold={threshold} would invert nearly every pixel, since these go up to "
                f"255. Pass {math.ceil(threshold * 255)}."
            )
        super().__init__(step.solarize(self.threshold), p)


class GaussianBlur(PixelOp):
    """Blurs with a random standard deviation.

    kernel_size  One odd number, or (across, down). A large one costs no more than `sigma` needs.
    sigma        The standard deviation in pixels, or its range.
    """

    def __init__(self, kernel_size: Size, sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        sizes = sizes_of("kernel_size", kernel_size)
        if len(sizes) > 2 or not all(size % 2 for size in sizes):
            raise UsageError(f"kernel_size must be one or two odd numbers, not {kernel_size!r}.")
        self.kernel_size = sizes[0], sizes[-1]
        sigmas = list(sigma) if isinstance(sigma, list | tuple) else [sigma]
        self.sigma = span_in("sigma", sigmas * 2 if len(sigmas) == 1 else sigma, TINY)

    def draw(self, steps: Steps, draws: Draws) -> None:
        sigma, longest = draws.uniform(*self.sigma), int(5 * self.sigma[1])
        reaches = [min(size // 2, longest) for size in self.kernel_size]
        weights = {reach: step.gaussian_weights(reach, sigma) for reach in set(reaches)}
        for is_across, reach in zip((True, False), reaches, strict=True):
            steps.add((step.BLUR, is_across, False, *weights[reach]), weights[reach][0] > 0)
