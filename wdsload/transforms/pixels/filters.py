"""The steps that mix each pixel with its neighbours."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wdsload.transforms.op import PixelStep
from wdsload.transforms.pixels.colours import ColourStep
from wdsload.transforms.pixels.opencv import Pixels, opencv

_NEGLIGIBLE = 0.001  # of a blur's weight: a quarter of a level


@dataclass(slots=True)
class Blur(PixelStep):
    kernel_size: tuple[int, int]  # across, down
    sigma: float

    def __call__(self, pixels: Pixels) -> Pixels:
        width, height = self.kernel_size
        across = _gaussian(width, self.sigma)
        down = across if height == width else _gaussian(height, self.sigma)
        if len(across) == len(down) == 1:
            return pixels
        # OpenCV's own GaussianBlur is slower, and always wakes its threads.
        blurred: Pixels = opencv().sepFilter2D(pixels, -1, across, down)
        return blurred.reshape(pixels.shape)


def _gaussian(size: int, sigma: float) -> NDArray[np.float32]:
    """Without the outer taps that weigh next to nothing, which are most of a usual kernel."""
    reach = min(size // 2, int(5 * sigma))
    side = [math.exp(-0.5 * (distance / sigma) ** 2) for distance in range(1, reach + 1)]
    total = 1 + 2 * sum(side)
    spare = _NEGLIGIBLE * total
    while side and (spare := spare - 2 * side[-1]) > 0:
        total -= 2 * side.pop()
    return np.array([weight / total for weight in (*side[::-1], 1, *side)], np.float32)


@dataclass(slots=True)
class Sharpen(ColourStep):
    factor: float  # 0 smooths, and 1 changes nothing

    def change(self, pixels: Pixels) -> None:
        if min(pixels.shape[:2]) > 2:
            kernel = np.full((3, 3), (1 - self.factor) / 13, np.float32)
            kernel[1, 1] = self.factor + 5 * kernel[0, 0]
            sharp = opencv().filter2D(pixels, -1, kernel, delta=-0.499)
            pixels[1:-1, 1:-1] = sharp.reshape(pixels.shape)[1:-1, 1:-1]
