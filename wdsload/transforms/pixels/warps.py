"""The steps that shear, shift or rotate an image within its frame."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from wdsload.errors import SampleError
from wdsload.transforms.op import PixelStep
from wdsload.transforms.pixels.opencv import Pixels, bands, opencv

# From x, y in the result to x, y in the source, with 0, 0 at the top left corner of the frame.
Matrix = tuple[float, float, float, float, float, float]

_BAND = 20_000  # pixels; warps wake OpenCV's threads sooner than other calls
# From t cubed, t squared, t and 1 to the weights of the four pixels round a fraction t.
_CUBIC = np.array([[-1, 1, -1, 1], [2, -2, 1, -1], [-1, 0, 1, 0], [0, 1, 0, 0]])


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
            return _bicubic(pixels, self.matrix, fill)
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


def _bicubic(pixels: Pixels, matrix: Matrix, fill: tuple[float, ...]) -> Pixels:
    """With Pillow's curve, which is the one that torchvision and timm use. OpenCV's is another."""
    a, b, c, d, e, f = matrix
    if (a, d, e, f) == (1, 0, 1, 0):
        return _slide_rows(pixels, b, c, fill)
    if (a, b, c, e) == (1, 0, 0, 1):
        return _transposed(_slide_rows(_transposed(pixels), d, f, fill))
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    affine, bicubic = Image.Transform.AFFINE, Image.Resampling.BICUBIC
    image = image.transform(image.size, affine, matrix, bicubic, fillcolor=tuple(map(int, fill)))
    return np.array(image).reshape(pixels.shape)


def _slide_rows(pixels: Pixels, slope: float, offset: float, fill: tuple[float, ...]) -> Pixels:
    """A shear or shift needs four taps a pixel, where Pillow takes sixteen."""
    cv2, (height, width, channels) = opencv(), pixels.shape
    slides = (slope * (np.arange(height) + 0.5) + offset).clip(-width, width)
    whole = np.floor(slides).astype(np.intp)
    border = int(np.abs(whole).max()) + 2
    padded = cv2.copyMakeBorder(pixels, 0, 0, border, border, cv2.BORDER_REPLICATE)
    windows = sliding_window_view(padded.reshape(height, -1), (width + 3) * channels, axis=1)
    values = windows[np.arange(height), (border + whole - 1) * channels].astype(np.float32)
    weights = (np.vander(slides - whole, 4) @ _CUBIC).astype(np.float32)
    taps = sliding_window_view(values, width * channels, axis=1)[:, ::channels]
    mixed = np.einsum("yt,ytx->yx", weights, taps)
    mixed = mixed.clip(0, 255, out=mixed).astype(np.uint8).reshape(pixels.shape)

    centres = np.arange(width, dtype=np.float32) + 0.5
    lowest = -slides[:, None].astype(np.float32)
    is_inside = (centres >= lowest) & (centres < lowest + width)
    result = np.tile(np.full((width, channels), fill, np.uint8), (height, 1, 1))
    cv2.copyTo(mixed, is_inside.view(np.uint8), result)
    return result


def _transposed(pixels: Pixels) -> Pixels:
    height, width, channels = pixels.shape
    result: Pixels = opencv().transpose(pixels).reshape(width, height, channels)
    return result


def shear(across: float, down: float) -> Matrix:
    return 1.0, across, 0.0, down, 1.0, 0.0


def shift(right: float, down: float) -> Matrix:
    return 1.0, 0.0, -right, 0.0, 1.0, -down


def rotation(degrees: float, height: int, width: int) -> Matrix:
    """Anticlockwise, about the centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    x, y = width / 2, height / 2
    return cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y
