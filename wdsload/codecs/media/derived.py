"""Sounds made from other sounds. Each reads of its source only what it is asked for."""

import math

import numpy as np

from wdsload.codecs.limits import Limits, check_bytes
from wdsload.codecs.media.ffmpeg import import_media
from wdsload.codecs.media.sound import Samples, Sound

_FILTER_REACH = 256  # samples at the lower rate, on each side


class Excerpt(Sound):
    """`length` samples from `start`, with silence where the source has ended."""

    def __init__(self, source: Sound, start: int, length: int, limits: Limits) -> None:
        check_bytes(4 * source.channels * length, limits.max_member_size)
        self._source, self._start, self._length = source, start, length
        self.rate, self.channels = source.rate, source.channels

    @property
    def length(self) -> int:
        return self._length

    def read(self, start: int = 0, stop: int | None = None) -> Samples:
        stop = self._length if stop is None else stop
        first, last = (min(self._start + at, self._source.length) for at in (start, stop))
        return _with_length(self._source.read(first, last), stop - start)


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
