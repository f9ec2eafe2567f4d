"""The steps that shear, shift or rotate an image within its frame."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from wdsload.errors import SampleError
from wdsload.transforms.op import PixelStep
from wdsload.transforms.pixels.opencv import Pixels, bands, opencv

# From x, y in the result to x, y in the source, with 0, 0 at the top left corner of the frame.
Matrix = tuple[float, float, float, float, float, float]

_BAND = 20_000  # pixels; warps wake OpenCV's threads sooner than other calls


class Sampling(NamedTuple):
    interpolation: str
    fill: tuple[float, ...]  # one value, or one for each channel


@dataclass(slots=True)
class Warp(PixelStep):
    matrix: Matrix
    sampling: Sampling

    def __call__(self, pixels: Pixels) -> Pixels:
        interpolation, fill = self.sampling
        channels = pixels.shape[2]
        if len(fill) not in (1, channels):
            raise SampleError(
                f"fill has {len(fill)} values, but the image has {channels} channels. Give one "
                "value, or one for each channel."
            )
        fill = fill * channels if len(fill) == 1 else fill
        if interpolation == "bicubic":
            return self._with_pillow(pixels, fill)
        cv2 = opencv()
        flags = cv2.INTER_NEAREST if interpolation == "nearest" else cv2.INTER_LINEAR
        a, b, c, d, e, f = self.matrix
        c, f = c + (a + b - 1) / 2, f + (d + e - 1) / 2  # OpenCV counts from a pixel's centre
        result = np.empty_like(pixels)
        for band in bands(result, _BAND):
            rows, columns = band.shape[:2]
            matrix = np.array(((a, b, c), (d, e, f)))
            mode = flags | cv2.WARP_INVERSE_MAP
            cv2.warpAffine(pixels, matrix, (columns, rows), band, mode, cv2.BORDER_CONSTANT, fill)
            c, f = c + b * rows, f + e * rows
        return result

    def _with_pillow(self, pixels: Pixels, fill: tuple[float, ...]) -> Pixels:
        """torchvision and timm have only Pillow's bicubic warp, and OpenCV's is another curve."""
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image = image.transform(
            image.size,
            Image.Transform.AFFINE,
            self.matrix,
            Image.Resampling.BICUBIC,
            fillcolor=tuple(map(int, fill)),
        )
        return np.array(image).reshape(pixels.shape)


def shear(across: float, down: float) -> Matrix:
    return 1.0, across, 0.0, down, 1.0, 0.0


def shift(right: float, down: float) -> Matrix:
    return 1.0, 0.0, -right, 0.0, 1.0, -down


def rotation(degrees: float, height: int, width: int) -> Matrix:
    """Anticlockwise, about the centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    x, y = width / 2, height / 2
    return cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y
