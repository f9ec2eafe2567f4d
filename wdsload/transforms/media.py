"""The ops that choose what is decoded of a sound or a video, and their way into transform()."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wdsload.arguments import whole_number
from wdsload.codecs.extensions import codec_of
from wdsload.codecs.limits import Limits, check_bytes, inflate
from wdsload.codecs.media.derived import Excerpt, Resampled
from wdsload.codecs.media.sound import Sound, open_sound
from wdsload.codecs.media.video import Clip, open_video
from wdsload.errors import SampleError, UsageError
from wdsload.transforms.draws import Draws
from wdsload.transforms.op import MediaOp

_LOWEST_SAMPLE_RATE = 1000
_TIME_ROUNDING = 0.001  # seconds. WebM keeps no finer times


class Frames(NamedTuple):
    """The frames of a video that the ops so far have kept."""

    numbers: NDArray[np.intp]
    times: NDArray[np.float64]
    rate: float


class TimeOp(MediaOp, ABC):
    wants_sound = False  # of a file that has pictures too

    @abstractmethod
    def on_sound(self, sound: Sound, draws: Draws, limits: Limits) -> Sound: ...

    @abstractmethod
    def on_frames(self, frames: Frames, draws: Draws, limits: Limits) -> Frames: ...


class Resample(TimeOp):
    """`Resample(16000)` is for sound, of a video too. `Resample(fps=8)` is for frames.

    With `mono`, the channels are averaged.
    """

    is_random = False

    def __init__(
        self, rate: int | None = None, *, fps: float | None = None, mono: bool = False
    ) -> None:
        if (rate is None) == (fps is None) or (mono and rate is None):
            raise UsageError("Write Resample(16000) for sound, or Resample(fps=8) for frames.")
        if rate is not None and whole_number("rate", rate) < _LOWEST_SAMPLE_RATE:
            raise UsageError(
                f"Resample takes samples a second, such as 16000, not {rate}. For the frames of "
                f"a video, write Resample(fps={rate})."
            )
        self.rate, self.fps, self.mono = rate, _positive("fps", fps), mono

    @property
    def wants_sound(self) -> bool:  # type: ignore[override]
        return self.rate is not None

    def on_sound(self, sound: Sound, draws: Draws, limits: Limits) -> Sound:
        if self.rate is None:
            raise SampleError("Resample(fps=...) needs a video, and this field gives sound.")
        return Resampled(sound, self.rate, self.mono, limits)

    def on_frames(self, frames: Frames, draws: Draws, limits: Limits) -> Frames:
        """At each new time, the frame that is on display."""
        assert self.fps is not None
        times = frames.times - frames.times[0]
        count = max(1, math.ceil((times[-1] + 1 / frames.rate - _TIME_ROUNDING) * self.fps))
        check_bytes(1024 * count, limits.max_member_size)  # no real frame is smaller
        wanted = np.arange(count) / self.fps
        places = np.searchsorted(times, wanted + _TIME_ROUNDING) - 1
        return Frames(frames.numbers[places], wanted, self.fps)


class _ClipOp(TimeOp):
    def __init__(
        self,
        length: int | None = None,
        stride: int = 1,
        *,
        seconds: float | None = None,
        pad_if_needed: bool = False,
    ) -> None:
        name = type(self).__name__
        if (length is None) == (seconds is None) or isinstance(length, float):
            raise UsageError(
                f"Give either a count of frames or samples, as in {name}(16), or a time, as in "
                f"{name}(seconds=2.5)."
            )
        self.length = None if length is None else whole_number("length", length)
        self.stride = whole_number("stride", stride)
        self.seconds = _positive("seconds", seconds)
        self.pad_if_needed = pad_if_needed

    @abstractmethod
    def _start(self, room: int, draws: Draws) -> int:
        """From 0 to `room`."""

    def on_sound(self, sound: Sound, draws: Draws, limits: Limits) -> Sound:
        if self.stride != 1:
            raise UsageError("stride is for the frames of a video. For sound, use Resample.")
        return Excerpt(sound, *self._choose(sound.length, sound.rate, "samples", draws), limits)

    def on_frames(self, frames: Frames, draws: Draws, limits: Limits) -> Frames:
        start, count = self._choose(len(frames.numbers), frames.rate, "frames", draws)
        places = np.minimum(start + self.stride * np.arange(count), len(frames.numbers) - 1)
        rate = frames.rate / self.stride
        return Frames(frames.numbers[places], np.arange(count) / rate, rate)

    def _choose(self, total: int, rate: float, unit: str, draws: Draws) -> tuple[int, int]:
        count = self.length or max(1, round((self.seconds or 0) * rate / self.stride))
        span = (count - 1) * self.stride + 1
        if span > total and not self.pad_if_needed:
            raise SampleError(
                f"it has {total:,} {unit}, and the clip spans {span:,}. Pass pad_if_needed=True, "
                'or leave short ones out with where(lambda c: c["duration"] >= ...).'
            )
        return self._start(max(0, total - span), draws), count


class RandomClip(_ClipOp):
    """`length` frames that lie `stride` apart, or `length` samples of sound, from a random start.

    `seconds` may stand for `length`. With `pad_if_needed`, a short sound is filled with silence,
    and a short video repeats its last frame.
    """

    def _start(self, room: int, draws: Draws) -> int:
        # A share of the room, so that fields of one duration and different rates start together.
        return int(draws.below(room + 1)[0])


class CenterClip(_ClipOp):
    """As RandomClip, from the middle."""

    is_random = False

    def _start(self, room: int, draws: Draws) -> int:
        return room // 2


def _positive(name: str, value: Any) -> float | None:
    if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
        raise UsageError(f"{name} must be a number above 0, not {value!r}.")
    return value


def is_media(field: str) -> bool:
    return codec_of(field).raster in ("audio", "video")


def open_media(
    field: str, data: bytes, ops: Sequence[MediaOp], draws: Draws, limits: Limits
) -> torch.Tensor | Clip:
    """A sound, as channels x time, or the frames of a video that are still to be decoded."""
    _, data = inflate(field, data, limits)
    steps = [op for op in ops if isinstance(op, TimeOp)]
    # A renamed field has no extension, so only the content can say that it has no pictures.
    is_sound = codec_of(field).raster == "audio" or any(op.wants_sound for op in steps)
    if not is_sound and (video := open_video(data, limits)):
        frames = Frames(np.arange(len(video.times)), video.times, video.rate)
        for op in steps:
            frames = op.on_frames(frames, draws, limits)
        return Clip(video, frames.numbers.tolist())
    with closing(open_sound(data, limits)) as sound:
        for op in steps:
            sound = op.on_sound(sound, draws, limits)
        return torch.from_numpy(np.ascontiguousarray(sound.read()))
