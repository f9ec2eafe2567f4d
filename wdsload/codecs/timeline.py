"""One time axis for the videos, sounds and arrays of a sample.

Time 0 is a file's first picture, or its first sample if it has no pictures. An array has one row
for each frame of the first video; without a video, for each sample of the first sound.
"""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.arrays import view_npy
from wdsload.codecs.extensions import codec_of
from wdsload.codecs.limits import Limits
from wdsload.codecs.media.sound import Sound, WithSilences
from wdsload.codecs.media.sound_files import open_sound
from wdsload.codecs.media.timed import SLACK, Frames, TimedSound
from wdsload.codecs.media.video import Clip, open_video
from wdsload.codecs.parts import Part, Span, inflated, is_media, view_of
from wdsload.errors import SampleError

Timed = Frames | TimedSound


def names_a_sound(field: str) -> bool:
    """Such a field gives the sound track of a file that has pictures too."""
    return codec_of(field).raster == "audio" or field.rpartition(".")[2] == "audio"


class Timeline(ExitStack):
    """Add the fields, let ops replace the `tracks`, and then take each field's value."""

    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self.limits = limits
        self.tracks: dict[str, Timed] = {}
        self.arrays: dict[str, NDArray[Any]] = {}
        self._as_added: dict[str, Timed] = {}
        self._first_rows: dict[str, float] = {}  # of the arrays that are parts

    @property
    def leader(self) -> str:
        """The first video, or else the first sound."""
        videos = [name for name, track in self.tracks.items() if isinstance(track, Frames)]
        return (videos or list(self.tracks))[0]

    def add(
        self, field: str, value: bytes | Part, as_sound: bool = False, with_pictures: bool = False
    ) -> None:
        """`with_pictures` says that the pictures of the same file are used as well."""
        as_sound = as_sound or names_a_sound(field)
        if isinstance(value, bytes):
            track = self._open(field, value, as_sound, with_pictures)
        elif not is_media(value.name):
            self.arrays[field] = self._rows_of(value)
            if value.span.axes[0] == 0 and not value.span.in_seconds:
                self._first_rows[field] = value.span.starts[0]
            return
        else:
            has_pictures = codec_of(value.name).raster == "video"
            track = self._cut(self._open(value.name, value.data, as_sound, has_pictures), value)
        self.tracks[field] = self._as_added[field] = track

    def count_rows(self) -> None:
        """Lets the first array stand for time, if there is no sound or video."""
        field, array = next(iter(self.arrays.items()))
        rows, start = np.arange(len(array)), float(self._first_rows.get(field, 0))
        times = start + rows.astype(np.float64)
        frames = Frames(None, rows, rows, times, 1.0, start, start + len(rows))
        self.tracks[field] = self._as_added[field] = frames

    def value(self, field: str) -> Clip | Sound | NDArray[Any]:
        """Nothing is decoded yet. A sound must be read before the timeline is closed."""
        if field in self.arrays:
            return self._following(self.arrays[field]) if self.tracks else self.arrays[field]
        track = self.tracks[field]
        if isinstance(track, TimedSound):
            return track.sound
        assert track.video
        return Clip(track.video, track.numbers.tolist())

    def _open(self, field: str, data: bytes, as_sound: bool, with_pictures: bool) -> Timed:
        data, limits = inflated(field, data, self.limits), self.limits
        as_sound = as_sound or codec_of(field).raster == "audio"
        video = open_video(data, limits) if with_pictures or not as_sound else None
        if video and not as_sound:
            return Frames.of(video)
        sound = open_sound(data, limits)
        self.callback(sound.close)
        if not video:
            return TimedSound(sound, limits)
        origin, gaps = sound.clock()
        filled = WithSilences(sound, gaps, limits) if gaps else sound
        return TimedSound(filled, limits, origin - video.index.origin)

    def _first_track(self, part: Part, prefers_video: bool) -> tuple[str, Timed]:
        media = [(name, data) for name, data in part.together if is_media(name)]
        if prefers_video:
            media.sort(key=lambda pair: codec_of(pair[0]).raster != "video")
        return media[0][0], self._open(*media[0], as_sound=False, with_pictures=False)

    def _cut(self, track: Timed, part: Part) -> Timed:
        first_name, first_data = part.together[0]
        is_own = first_data is part.data
        leader = track
        if not is_own or codec_of(first_name).raster == "video":
            _, leader = self._first_track(part, prefers_video=not is_media(first_name))
        cut, start, stop = _span_of(leader, part.span)
        if is_own and type(leader) is type(track):
            cut = _span_of(track, part.span)[0]
        elif stop > track.stop + SLACK and not is_own:
            raise SampleError(
                f"it ends at {track.stop:.3f} s, but this part of {first_name!r} goes on to "
                f"{stop:.3f} s. Cut the recordings to one length, or give parts() spans."
            )
        elif isinstance(track, Frames) and isinstance(cut, Frames) and not part.span.in_seconds:
            cut = track.following(cut)
        else:
            cut = track.between(start, stop)
        return replace(cut, rows=np.arange(cut.length)) if isinstance(cut, Frames) else cut

    def _rows_of(self, part: Part) -> NDArray[Any]:
        if not part.is_timed:
            return view_of(part, self.limits)
        if codec_of(part.name).raster != "array":
            raise SampleError("only .npy arrays can be cut together with a sound or a video.")
        array = view_npy(inflated(part.name, part.data, self.limits), self.limits.allow_pickle)
        name, track = self._first_track(part, prefers_video=True)
        _check_rows(array, name, track)
        _, leader = self._first_track(part, prefers_video=not is_media(part.together[0][0]))
        cut, start, stop = _span_of(leader, part.span)
        if type(leader) is not type(track):
            cut = track.between(start, stop)
        return _rows_at(array, track, cut)

    def _following(self, array: NDArray[Any]) -> NDArray[Any]:
        name = self.leader
        _check_rows(array, name, self._as_added[name])
        return _rows_at(array, self._as_added[name], self.tracks[name])


def _span_of(track: Timed, span: Span) -> tuple[Timed, float, float]:
    """That span of the track in which it is measured, and its start and stop in seconds."""
    if span.axes != (0,):
        raise SampleError("a sound or a video is cut only in time, so parts() takes no axes.")
    (start,), (stop,) = span.starts, span.stops
    end = track.stop if span.in_seconds else track.length
    if not (0 <= start < min(stop, end) and stop <= end + SLACK):
        unit = "seconds" if span.in_seconds else unit_of(track)
        raise SampleError(f"the span {start} to {stop} is outside its {end:,} {unit}.")
    if span.in_seconds:
        stop = min(stop, end)
        return track.between(start, stop), start, stop
    cut = track.run(int(start), int(stop - start))
    if isinstance(track, Frames):
        return cut, cut.start, cut.start + track.seconds_of(int(start), int(stop - start))
    return cut, cut.start, cut.stop


def unit_of(track: Timed) -> str:
    if isinstance(track, TimedSound):
        return "samples"
    return "frames" if track.video else "rows"


def _check_rows(array: NDArray[Any], name: str, track: Timed) -> None:
    if array.shape[:1] != (track.length,):
        raise SampleError(
            f"its shape is {array.shape}, but {name!r} has {track.length:,} {unit_of(track)}. To "
            "be cut with it, an array needs one row for each. Trim or resample it when packing."
        )


def _rows_at(array: NDArray[Any], whole: Timed, cut: Timed) -> NDArray[Any]:
    """The rows that go with `cut`, of an array that goes with the `whole` track."""
    if isinstance(cut, Frames):
        rows = cut.rows
    else:
        times = cut.start - whole.start + np.arange(cut.length) / cut.rate
        rows = np.minimum(np.rint(times * whole.rate).astype(np.int64), len(array) - 1)
    if len(rows) and (np.diff(rows) == 1).all():  # a view, of which a crop copies only its own
        return array[rows[0] : rows[-1] + 1]
    return array[rows]
