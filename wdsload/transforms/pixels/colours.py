"""The steps that change each pixel by itself. An alpha channel stays as it is."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wdsload.errors import SampleError
from wdsload.transforms.op import PixelStep
from wdsload.transforms.pixels.opencv import Pixels, bands, opencv

_RED, _GREEN, _BLUE = 0.299, 0.587, 0.114  # their shares of grey
_LEVELS = np.arange(256)
_DOWN = -0.499  # torchvision and Pillow round down, and OpenCV to the nearest
_NOT_ZERO = 1e-6  # OpenCV's code for a diagonal matrix is five times slower than for a full one


class ColourStep(PixelStep):
    def __call__(self, pixels: Pixels) -> Pixels:
        channels = pixels.shape[2]
        if channels in (1, 3):
            self.change(pixels)
        elif channels in (2, 4):
            pixels[..., :-1] = self(np.ascontiguousarray(pixels[..., :-1]))
        else:
            raise SampleError(
                f"colour ops need grey or RGB images, not {channels} channels. Change other "
                "arrays with a function in map_dict()."
            )
        return pixels

    @abstractmethod
    def change(self, pixels: Pixels) -> None:
        """Works in place, on one channel or three."""


@dataclass(slots=True)
class ColourMix(ColourStep):
    """A weighted sum of a value, its pixel's grey and the image's mean grey, plus an offset.

    Brightness, contrast, saturation and grey scale all have this form, and so has any run of them.
    """

    own: float
    grey: float = 0.0
    mean: float = 0.0
    offset: float = _DOWN

    def followed_by(self, other: PixelStep) -> PixelStep | None:
        if type(other) is not ColourMix or self._may_clip():
            return None
        kept = other.own + other.grey + other.mean
        return ColourMix(
            other.own * self.own,
            other.own * self.grey + other.grey * (self.own + self.grey),
            kept * self.mean + other.mean * (self.own + self.grey),
            kept * self.offset + other.offset,
        )

    def _may_clip(self) -> bool:
        return self.grey < 0 or self.mean < 0 or self.own + self.grey + self.mean > 1.000001

    def change(self, pixels: Pixels) -> None:
        cv2 = opencv()
        own, grey, offset = self.own, self.grey, self.offset
        if self.mean:
            offset += self.mean * _mean_grey(pixels)
        if pixels.shape[2] == 1:
            _look_up(pixels, np.rint((own + grey) * _LEVELS + offset).clip(0, 255))
        elif not grey and offset > -0.5:  # so that no result is negative
            cv2.convertScaleAbs(pixels, pixels, own, offset)
        else:
            red, green, blue = (grey or _NOT_ZERO) * _RED, grey * _GREEN, grey * _BLUE
            rows = (
                (own + red, green, blue, offset),
                (red, own + green, blue, offset),
                (red, green, own + blue, offset),
            )
            cv2.transform(pixels, np.array(rows, np.float32), pixels)


def _mean_grey(pixels: Pixels) -> float:
    sums = [opencv().sumElems(band) for band in bands(pixels)]
    if pixels.shape[2] == 1:
        return float(sum(band[0] for band in sums) / pixels.size)
    total = sum(_RED * red + _GREEN * green + _BLUE * blue for red, green, blue, _ in sums)
    return float(3 * total / pixels.size)


def brightness(factor: float) -> ColourMix:
    return ColourMix(factor)


def contrast(factor: float) -> ColourMix:
    return ColourMix(factor, 0.0, 1 - factor)


def saturation(factor: float) -> ColourMix:
    return ColourMix(factor, 1 - factor) if factor else grey_scale()


def grey_scale() -> ColourMix:
    return ColourMix(0.0, 1.0, 0.0, 0.0)


@dataclass(slots=True)
class Hue(ColourStep):
    turns: float  # of the colour wheel

    def change(self, pixels: Pixels) -> None:
        if pixels.shape[2] == 1:
            return
        cv2 = opencv()
        row = np.zeros(pixels.shape[1:], np.float32)
        row[:, 0] = self.turns % 1 * 360
        for band in bands(pixels):
            # As fast as in bytes, where the wheel has only 256 places.
            values = band.astype(np.float32)
            cv2.cvtColor(values, cv2.COLOR_RGB2HSV, values)
            values += row
            cv2.cvtColor(values, cv2.COLOR_HSV2RGB, values)
            cv2.convertScaleAbs(values, band)


@dataclass(slots=True)
class LookupTable(ColourStep):
    """Gives each of the 256 levels a new value."""

    values: NDArray[np.uint8]

    def followed_by(self, other: PixelStep) -> PixelStep | None:
        return LookupTable(other.values[self.values]) if type(other) is LookupTable else None

    def change(self, pixels: Pixels) -> None:
        _look_up(pixels, self.values)


def _look_up(pixels: Pixels, table: Pixels) -> None:
    table = table.astype(np.uint8, copy=False)
    for band in bands(pixels):
        opencv().LUT(band, table, band)


def _table(values: Pixels) -> LookupTable:
    return LookupTable(values.astype(np.uint8))


def solarize(threshold: float) -> LookupTable:
    return _table(np.where(threshold <= _LEVELS, 255 - _LEVELS, _LEVELS))


def invert() -> LookupTable:
    return solarize(0)


def posterize(bits: int) -> LookupTable:
    return _table(_LEVELS & (0xFF00 >> min(8, max(0, bits))))


def lighten_shadows(amount: int) -> LookupTable:
    return _table(np.where(_LEVELS < 128, np.minimum(255, _LEVELS + amount), _LEVELS))


class AutoContrast(ColourStep):
    """Stretches each channel to the whole range."""

    def change(self, pixels: Pixels) -> None:
        # Down the rows first, which NumPy does many values at a time.
        darkest, brightest = pixels.min(0).min(0).tolist(), pixels.max(0).max(0).tolist()
        if any(darkest) or min(brightest) < 255:
            tables = [
                (_LEVELS - low) * 255 // (high - low) if low < high else _LEVELS
                for low, high in zip(darkest, brightest, strict=True)
            ]
            _look_up_by_channel(pixels, tables)


class Equalize(ColourStep):
    """Spreads each channel's values evenly over the range."""

    def change(self, pixels: Pixels) -> None:
        tables = []
        for channel in range(pixels.shape[2]):
            counts = np.zeros(256, np.int64)
            for band in bands(pixels):
                found = opencv().calcHist([band], [channel], None, [256], [0, 256])
                counts += found.ravel().astype(np.int64)
            darker = counts.cumsum() - counts
            step = darker[counts.nonzero()[0][-1]] // 255
            tables.append((darker + step // 2) // step if step else _LEVELS)
        _look_up_by_channel(pixels, tables)


def _look_up_by_channel(pixels: Pixels, tables: Sequence[Pixels]) -> None:
    _look_up(pixels, np.stack(tables, axis=1).clip(0, 255)[None])
