"""The ops that choose what is decoded of sounds and videos. They act on all fields at once."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from wdsload.arguments import whole_number
from wdsload.codecs.limits import check_bytes
from wdsload.codecs.media.sound import Resampled
from wdsload.codecs.media.timed import SLACK, Frames, TimedSound
from wdsload.codecs.media.video_index import TIME_ROUNDING
from wdsload.codecs.timeline import Timeline, unit_of
from wdsload.errors import SampleError, UsageError
from wdsload.transforms.draws import Draws
from wdsload.transforms.op import MediaOp

_LOWEST_SAMPLE_RATE = 1000


class TimeOp(MediaOp, ABC):
    wants_sound = False  # of files that have pictures too, unless another field gives sound

    @abstractmethod
    def apply(self, timeline: Timeline, draws: Draws) -> tuple[float, float] | None:
        """Replaces the timeline's tracks. If it chooses a span, it gives the start and the stop."""


class Resample(TimeOp):
    """`Resample(16000)` gives sounds that `rate`. `Resample(fps=8)` gives videos that many frames
    a second: at each new time, the frame that is on display.

    With `mono`, the channels are averaged. If no field is a sound, `rate` takes the sound tracks
    of the videos.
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

    def apply(self, timeline: Timeline, draws: Draws) -> None:
        tracks, limits = timeline.tracks, timeline.limits
        resampled: dict[str, Frames | TimedSound] = {}
        for field, track in tracks.items():
            if self.rate and isinstance(track, TimedSound):
                sound = Resampled(track.sound, self.rate, self.mono, limits)
                resampled[field] = replace(track, sound=sound)
            elif self.fps and isinstance(track, Frames) and track.video:
                count = max(1, math.ceil((track.stop - track.start - TIME_ROUNDING) * self.fps))
                check_bytes(1024 * count, limits.max_member_size)  # no real frame is smaller
                times = track.start + np.arange(count) / self.fps
                places = np.maximum(np.searchsorted(track.times, times + TIME_ROUNDING) - 1, 0)
                resampled[field] = track.taken(places, times, self.fps, times[-1] + 1 / self.fps)
        if not resampled:
            raise SampleError(
                f"{self!r} needs a {'sound' if self.rate else 'video'}, and no field gives one. "
                'For both of one file, first rename(video="mp4", audio="mp4").'
            )
        tracks.update(resampled)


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

    def apply(self, timeline: Timeline, draws: Draws) -> tuple[float, float]:
        tracks, name = timeline.tracks, timeline.leader
        leader = tracks[name]
        if isinstance(leader, TimedSound) and self.stride != 1:
            raise UsageError("stride is for the frames of a video. For sound, use Resample.")
        if isinstance(leader, Frames) and self.seconds and not leader.video:
            raise UsageError(f"{self!r} needs a sound or a video. For arrays, give it a length.")
        count = self.length or self._strided((self.seconds or 0) * leader.rate)
        reach = (count - 1) * self.stride + 1
        first = self._first(timeline, reach, draws)

        if isinstance(leader, TimedSound):
            tracks[name] = leader.run(first, count)
            seconds = self.seconds or count / leader.rate
        elif self.seconds:
            tracks[name], seconds = self._lasting(leader, first, self.seconds), self.seconds
        else:
            tracks[name] = leader.run(first, count, self.stride)
            seconds = leader.seconds_of(first, reach)
        clip = tracks[name]
        for field, track in tracks.items():
            if field == name:
                continue
            if isinstance(track, TimedSound):
                tracks[field] = track.between(clip.start, clip.start + seconds)
            elif self.seconds:
                nearest = int(track.nearest(np.array(clip.start)))
                tracks[field] = self._lasting(track, nearest, seconds)
            else:
                assert isinstance(clip, Frames)
                tracks[field] = track.following(clip)
        if name in timeline.arrays:
            return round(clip.start), round(clip.start + seconds)
        return round(clip.start, 9), round(clip.start + seconds, 9)

    def _strided(self, count: float) -> int:
        return max(1, round(count / self.stride))

    def _lasting(self, frames: Frames, first: int, seconds: float) -> Frames:
        return frames.run(first, self._strided(frames.count_in(first, seconds)), self.stride)

    def _first(self, timeline: Timeline, reach: int, draws: Draws) -> int:
        """Of the leader's frames or samples. Every field must last from there to the clip's end."""
        name = timeline.leader
        leader = timeline.tracks[name]
        others = {field: track for field, track in timeline.tracks.items() if field != name}
        latest = leader.length - reach
        if latest < 0 and not self.pad_if_needed:
            unit = unit_of(leader)
            raise _too_short(f"{name!r} has {leader.length:,} {unit}, and the clip spans {reach:,}")
        if self.seconds and isinstance(leader, Frames):  # its frames may lie unevenly
            latest = _last_until(leader, leader.stop - reach / leader.rate)
        if not others:
            return self._start(max(0, latest), draws)

        shortest = min(others, key=lambda field: others[field].stop)
        start, stop = max(track.start for track in others.values()), others[shortest].stop
        for slack in (0, SLACK):
            earliest = leader.first_from(start - slack)
            if self.seconds:
                last = _last_until(leader, stop + slack - self.seconds)
            else:
                last = _last_until(leader, stop + slack) - reach
            if earliest <= min(last, max(0, latest)):
                return earliest + self._start(min(last, max(0, latest)) - earliest, draws)
        if not self.pad_if_needed:
            shared = max(0, min(stop, leader.stop) - max(start, leader.start))
            raise _too_short(f"{name!r} and {shortest!r} share {shared:.3f} s, less than the clip")
        return max(0, min(earliest, latest))


def _last_until(track: Frames | TimedSound, time: float) -> int:
    """The last frame or sample that starts by `time`. The track's end counts as one."""
    if isinstance(track, TimedSound):
        return math.floor((time - track.start) * track.rate + 1e-6)
    starts = np.append(track.times, track.stop)
    return int(np.searchsorted(starts, time + 1e-6, "right")) - 1


def _too_short(cause: str) -> SampleError:
    return SampleError(
        f"{cause}. Pass pad_if_needed=True, or leave short ones out with "
        'where(lambda c: c["duration"] >= ...).'
    )


class RandomClip(_ClipOp):
    """One span of time, from a random start, for all the fields. It is reported as `__span__`.

    `length` counts frames of the first video, which lie `stride` apart; without a video, samples
    or rows. `seconds` may stand for it. With `pad_if_needed`, a short sound is filled with
    silence, and a short video repeats its last frame.
    """

    def _start(self, room: int, draws: Draws) -> int:
        return int(draws.below(room + 1)[0])


class CenterClip(_ClipOp):
    """The span in the middle. `length`, `stride`, `seconds`, `pad_if_needed`: see RandomClip."""

    is_random = False

    def _start(self, room: int, draws: Draws) -> int:
        return room // 2


def _positive(name: str, value: Any) -> float | None:
    if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
        raise UsageError(f"{name} must be a number above 0, not {value!r}.")
    return value
