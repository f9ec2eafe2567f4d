"""A sound, and the sounds made from one. Each reads of its source only what it is asked for."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.limits import Limits, check_bytes
from wdsload.codecs.media.ffmpeg import import_media

Samples = NDArray[np.float32]  # channels x time, from -1 to 1

_FILTER_REACH = 256  # samples at the lower rate, on each side


class Sound(ABC):
    rate: int
    channels: int

    @property
    @abstractmethod
    def length(self) -> int:
        """In samples. It may take a pass over the file to find."""

    @abstractmethod
    def read(self, start: int = 0, stop: int | None = None) -> Samples: ...

    def whole(self) -> Any:
        """A tensor. It is marked with its `sample_rate`, so that a batch can refuse unlike ones."""
        import torch

        tensor: Any = torch.from_numpy(np.ascontiguousarray(self.read()))
        tensor.sample_rate = self.rate
        return tensor

    def clock(self) -> tuple[float, list[tuple[int, int]]]:
        """When it starts on its file's clock; and the place and length of each gap, in samples."""
        return 0.0, []

    def close(self) -> None:  # noqa: B027
        pass


class Excerpt(Sound):
    """`length` samples from `start`, with silence before and after the source."""

    def __init__(self, source: Sound, start: int, length: int, limits: Limits) -> None:
        check_bytes(4 * source.channels * length, limits.max_member_size)
        self._source, self._start, self._length = source, start, length
        self.rate, self.channels = source.rate, source.channels

    @property
    def length(self) -> int:
        return self._length

    def read(self, start: int = 0, stop: int | None = None) -> Samples:
        count, start = (self._length if stop is None else stop) - start, self._start + start
        first, last = max(0, start), min(start + count, self._source.length)
        if first >= last:
            return np.zeros((self.channels, count), np.float32)
        samples = self._source.read(first, last)
        if last - first == count:
            return samples
        return np.pad(samples, ((0, 0), (first - start, start + count - last)))


class WithSilences(Sound):
    """The `gaps` of its clock are filled, which keeps a sound track in step with its pictures."""

    def __init__(self, source: Sound, gaps: list[tuple[int, int]], limits: Limits) -> None:
        self._source, self._gaps, self._limits = source, gaps, limits
        self.rate, self.channels = source.rate, source.channels

    @property
    def length(self) -> int:
        return self._source.length + sum(length for _, length in self._gaps)

    def read(self, start: int = 0, stop: int | None = None) -> Samples:
        stop = self.length if stop is None else stop
        check_bytes(4 * self.channels * (stop - start), self._limits.max_member_size)
        samples = np.zeros((self.channels, stop - start), np.float32)
        begin = lag = 0
        for end, gap in [*self._gaps, (self._source.length, 0)]:
            first, last = max(start, begin + lag), min(stop, end + lag)
            if first < last:
                piece = self._source.read(first - lag, last - lag)
                samples[:, first - start : last - start] = piece
            begin, lag = end, lag + gap
        return samples


class Resampled(Sound):
    """Any span equals the same span of the whole sound resampled."""

    def __init__(self, source: Sound, rate: int, mono: bool, limits: Limits) -> None:
        self._source, self._limits = source, limits
        self.rate, self.channels = rate, 1 if mono else source.channels

    @property
    def length(self) -> int:
        return self._scaled(self._source.length)

    def _scaled(self, length: int) -> int:
        return (2 * length * self.rate + self._source.rate) // (2 * self._source.rate)

    def read(self, start: int = 0, stop: int | None = None) -> Samples:
        source = self._source
        if source.rate == self.rate:
            return self._mixed(source.read(start, stop))
        # Reading starts where the two rates have a sample at the same instant.
        step = source.rate // math.gcd(source.rate, self.rate)
        reach = math.ceil(_FILTER_REACH * max(1, source.rate / self.rate))
        first = max(0, start * source.rate // self.rate - reach) // step * step
        last = None if stop is None else min(source.length, stop * source.rate // self.rate + reach)
        samples = self._mixed(source.read(first, last))
        count = self._scaled(samples.shape[1])
        check_bytes(4 * self.channels * count, self._limits.max_member_size)
        resampled = import_media("soxr").resample(samples.T, source.rate, self.rate).T
        start -= self._scaled(first)
        stop = count if stop is None else stop - self._scaled(first)
        return _with_length(resampled[:, start:stop], stop - start)

    def _mixed(self, samples: Samples) -> Samples:
        return samples if len(samples) == self.channels else samples.mean(0, keepdims=True)


def _with_length(samples: Samples, length: int) -> Samples:
    missing = length - samples.shape[1]
    return np.pad(samples, ((0, 0), (0, missing))) if missing else samples
