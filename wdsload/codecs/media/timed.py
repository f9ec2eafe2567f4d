"""Frames and sounds with their place in time, which is in seconds from the start of the sample."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.limits import Limits
from wdsload.codecs.media.sound import Excerpt, Sound
from wdsload.codecs.media.video import Video
from wdsload.codecs.media.video_index import TIME_ROUNDING

SLACK = 0.1  # seconds that one recording may end before another. Encoders round their lengths


@dataclass(frozen=True)
class Frames:
    """The frames of a video that are kept so far. Without a video, they stand for arrays' rows."""

    video: Video | None
    numbers: NDArray[np.int64]  # in the video
    rows: NDArray[np.int64]  # in the arrays that go with it
    times: NDArray[np.float64]
    rate: float
    start: float
    stop: float

    @classmethod
    def of(cls, video: Video) -> "Frames":
        index = video.index
        numbers = np.arange(len(index.times))
        return cls(video, numbers, numbers, index.times, index.rate, 0.0, index.duration)

    @property
    def length(self) -> int:
        return len(self.numbers)

    def taken(
        self, places: NDArray[np.int64], times: NDArray[np.float64], rate: float, stop: float
    ) -> "Frames":
        """The last frame stands in for those past the end."""
        places = np.minimum(places, self.length - 1)
        numbers, rows = self.numbers[places], self.rows[places]
        return Frames(self.video, numbers, rows, times, rate, float(times[0]), stop)

    def run(self, first: int, count: int, stride: int = 1) -> "Frames":
        places = first + stride * np.arange(count)
        times = self.time_of(places)
        stop = float(self.time_of(np.array(first + stride * count)))
        return self.taken(places, times, self.rate / stride, stop)

    def time_of(self, places: NDArray[np.int64]) -> NDArray[np.float64]:
        known = np.minimum(places, self.length - 1)
        return np.asarray(self.times[known] + (places - known) / self.rate)

    def first_from(self, time: float) -> int:
        return int(np.searchsorted(self.times, time - self._rounding))

    def nearest(self, times: NDArray[np.float64]) -> NDArray[np.int64]:
        """Of two that are as near, the earlier. In a pause, the frame that is on display."""
        ahead = 0.5 / self.rate - self._rounding
        return np.maximum(np.searchsorted(self.times, times + ahead, "right") - 1, 0)

    def following(self, other: "Frames") -> "Frames":
        """One frame for each of the other's."""
        return self.taken(self.nearest(other.times), other.times, other.rate, other.stop)

    def between(self, start: float, stop: float) -> "Frames":
        """The frames that begin in this span; or if none does, the one on display."""
        first, last = self.first_from(start), self.first_from(stop)
        if first == last:
            first, last = max(0, first - 1), max(1, first)
        return replace(self.run(first, last - first), start=start, stop=stop)

    def count_in(self, first: int, seconds: float) -> float:
        """How many frames this long a time holds. Jitter must not vary the shapes in a batch."""
        usual, stop = seconds * self.rate, float(self.times[first]) + seconds
        beyond = max(0.0, stop - self.stop) * self.rate
        actual = self.first_from(stop) - first + beyond
        return usual if abs(actual - usual) <= 1.5 else actual

    def seconds_of(self, first: int, count: int) -> float:
        """How long these frames are shown, with the same regard for jitter."""
        start, stop = self.time_of(np.array([first, first + count]))
        usual = count / self.rate
        return usual if abs(stop - start - usual) <= 1 / self.rate else float(stop - start)

    @property
    def _rounding(self) -> float:
        return min(TIME_ROUNDING / 2, 0.1 / self.rate)


@dataclass(frozen=True)
class TimedSound:
    sound: Sound
    limits: Limits
    start: float = 0.0

    @property
    def rate(self) -> int:
        return self.sound.rate

    @property
    def length(self) -> int:
        return self.sound.length

    @property
    def stop(self) -> float:
        return self.start + self.length / self.rate

    def run(self, first: int, count: int) -> "TimedSound":
        excerpt = Excerpt(self.sound, first, count, self.limits)
        return TimedSound(excerpt, self.limits, self.start + first / self.rate)

    def first_from(self, time: float) -> int:
        return min(max(0, math.ceil((time - self.start) * self.rate - 1e-6)), self.length)

    def between(self, start: float, stop: float) -> "TimedSound":
        """Spans of one duration get one length, wherever they start."""
        count = round(round(stop - start, 9) * self.rate)
        return self.run(round((start - self.start) * self.rate), count)
