"""Sound files, of which any span can be decoded without the rest."""

import io
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.failures import damaged
from wdsload.codecs.limits import Limits, check_bytes
from wdsload.codecs.media.ffmpeg import decoder_of, ffmpeg_errors, import_media, open_container
from wdsload.codecs.media.flac import StreamInfo, decode_flac, stream_info
from wdsload.codecs.media.truncation import check_complete, mp3_size
from wdsload.errors import SampleError

Samples = NDArray[np.float32]  # channels x time, from -1 to 1

_SOUNDFILE_MAGIC = (b"RIFF", b"RF64", b"fLaC", b"FORM", b"NIST")
_UNKNOWN_LENGTH = 1 << 62
_PRE_ROLL = 0.5  # seconds. A lossy frame depends on those before it
_OPUS_STEP = 120  # every Opus packet holds a multiple of this many samples


class Sound(ABC):
    rate: int
    channels: int

    @property
    @abstractmethod
    def length(self) -> int:
        """In samples. It may take some decoding to find."""

    @abstractmethod
    def read(self, start: int = 0, stop: int | None = None) -> Samples: ...

    def seconds(self) -> float:
        """As the header has it, which for a lossy codec may include the encoder's padding."""
        return self.length / self.rate

    def close(self) -> None:  # noqa: B027
        pass


def open_sound(data: bytes, limits: Limits) -> Sound:
    info = stream_info(data)
    return _UsualFlac(data, info, limits) if info else _open_any(data, limits)


def _open_any(data: bytes, limits: Limits) -> Sound:
    """libsndfile for the lossless formats, in which it seeks exactly. FFmpeg for the rest."""
    if data.startswith(_SOUNDFILE_MAGIC):
        soundfile = import_media("soundfile")
        check_complete(data)
        try:
            file = soundfile.SoundFile(io.BytesIO(data))
        except soundfile.LibsndfileError:
            pass  # a WAV can hold any codec, and FFmpeg has more of them
        else:
            if 0 < file.frames < _UNKNOWN_LENGTH and file.seekable():
                return _LosslessSound(file, limits)
            file.close()
    return _FFmpegSound(data, limits)


class _UsualFlac(Sound):
    """Speech comes as many short files of this kind, so the whole of one is read without setup."""

    def __init__(self, data: bytes, info: StreamInfo, limits: Limits) -> None:
        self._data, self._info, self._limits = data, info, limits
        self.rate, self.channels = info.rate, info.channels

    @property
    def length(self) -> int:
        return self._info.length

    def read(self, start: int = 0, stop: int | None = None) -> Samples:
        if start == 0 and stop in (None, self.length):
            check_bytes(4 * self.channels * self.length, self._limits.max_member_size)
            if (samples := decode_flac(self._data, self._info, self._limits)) is not None:
                return samples
        with closing(_open_any(self._data, self._limits)) as sound:
            return sound.read(start, stop)


class _LosslessSound(Sound):
    def __init__(self, file: Any, limits: Limits) -> None:
        self._file, self._limits = file, limits
        self.rate, self.channels = file.samplerate, file.channels

    @property
    def length(self) -> int:
        return int(self._file.frames)

    def read(self, start: int = 0, stop: int | None = None) -> Samples:
        stop = self.length if stop is None else stop
        check_bytes(4 * self.channels * (stop - start), self._limits.max_member_size)
        if stop < self.length and self._file.format == "FLAC":
            self._read(self.length - 1, 1)  # its header has no size in bytes to show a cut
        return self._read(start, stop - start)

    def _read(self, start: int, count: int) -> Samples:
        try:
            if start != self._file.tell():
                self._file.seek(start)
            samples: Samples = self._file.read(count, "float32", always_2d=True)
        except import_media("soundfile").LibsndfileError as error:
            raise damaged("file", f"it may be truncated: {error.error_string}") from error
        if len(samples) < count:
            raise damaged("file", f"it is truncated after {start + len(samples):,} samples")
        return samples.T

    def close(self) -> None:
        self._file.close()


class _FFmpegSound(Sound):
    """Sample 0 is the first that FFmpeg gives, after it has dropped the encoder's delay."""

    def __init__(self, data: bytes, limits: Limits) -> None:
        self._data, self._limits = data, limits
        self._open()

    def _open(self) -> None:
        self._container = open_container(self._data, self._limits)
        if not self._container.streams.audio:
            self.close()
            raise SampleError("the file has no sound track.")
        self._stream = self._container.streams.audio[0]
        decoder_of(self._stream)
        self._rest = self._container.decode(self._stream)
        with ffmpeg_errors():
            self._first = next(self._rest, None)
        if self._first is None:
            self.close()
            raise damaged("file", "it holds no sound that can be decoded")
        self._is_at_start = True
        self.rate, self.channels = self._first.sample_rate, self._first.layout.nb_channels

    def close(self) -> None:
        self._container.close()

    def seconds(self) -> float:
        stream = self._stream
        is_guess = self._container.format.name in ("mp3", "aac") and not mp3_size(self._data)
        if stream.duration is None or is_guess:
            return self.length / self.rate
        return float(stream.duration * stream.time_base)

    @cached_property
    def length(self) -> int:
        end = 0
        stream, container = self._stream, self._container
        declared = stream.duration * stream.time_base if stream.duration else 0
        with ffmpeg_errors():
            near_end = int((declared or (container.duration or 0) / 1e6) * self.rate)
            for position, frame in self._frames(near_end):
                end = position + frame.samples
        return end

    def read(self, start: int = 0, stop: int | None = None) -> Samples:
        declared = (self._container.duration or 0) / 1e6 * self.rate if stop is None else stop
        check_bytes(4 * self.channels * int(declared - start), self._limits.max_member_size)
        parts, end = [np.empty((self.channels, 0), np.float32)], 0
        with ffmpeg_errors():
            for position, frame in self._frames(start):
                if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, self.channels):
                    raise SampleError(
                        "its rate or number of channels changes midway, as in files that were "
                        "joined. Convert it with ffmpeg, and pack again."
                    )
                end = position + frame.samples
                check_bytes(4 * self.channels * (end - start), self._limits.max_member_size)
                if end > start:
                    last = None if stop is None else stop - position
                    parts.append(_floats(frame)[:, max(0, start - position) : last])
                if stop is not None and end >= stop:
                    break
        # Only FLAC's header counts samples exactly.
        if stop is None and self._container.format.name == "flac":
            stop = self._stream.duration
        if end < (stop or 0):
            raise damaged("file", f"it is truncated after {end:,} samples")
        return np.concatenate(parts, axis=1)

    def _frames(self, start: int) -> Iterator[tuple[int, Any]]:
        """Each frame with the number of its first sample, from well before `start` to the end."""
        position, frame, rest = self._seek(start - int(_PRE_ROLL * self.rate)) or self._rewind()
        while frame is not None:
            yield position, frame
            position, frame = position + frame.samples, next(rest, None)

    def _rewind(self) -> tuple[int, Any, Iterator[Any]]:
        if not self._is_at_start:  # after a seek, FFmpeg does not always drop the delay again
            self.close()
            self._open()
        self._is_at_start = False
        return 0, self._first, self._rest

    def _seek(self, target: int) -> tuple[int, Any, Iterator[Any]] | None:
        first, stream = self._first, self._stream
        assert first is not None
        tick = stream.time_base * self.rate  # in samples
        is_opus = stream.codec_context.name in ("opus", "libopus")
        # Matroska counts in milliseconds, which tells the sample only for Opus. A Vorbis frame's
        # time depends on the size of the one before, which a seek leaves unknown.
        is_exact = (tick <= 1 or is_opus) and "vorbis" not in stream.codec_context.name
        if target < _PRE_ROLL * self.rate or first.pts is None or not is_exact:
            return None
        self._is_at_start = False
        try:
            self._container.seek(first.pts + math.floor(target / tick), stream=stream)
            rest = self._container.decode(stream)
            frame = next(rest, None) and next(rest, None)  # the first may be trimmed or silent
        except import_media("av").FFmpegError:
            return None
        if frame is None or frame.pts is None:
            return None
        position = round((frame.pts - first.pts) * tick)
        if tick > 1:
            position = first.samples + round((position - first.samples) / _OPUS_STEP) * _OPUS_STEP
        return (position, frame, rest) if position <= target + _PRE_ROLL * self.rate / 2 else None


def _floats(frame: Any) -> Samples:
    samples = frame.to_ndarray()
    if not frame.format.is_planar:
        samples = samples.reshape(frame.samples, -1).T
    if samples.dtype.kind != "f":
        full_scale = 2.0 ** (8 * samples.itemsize - 1)
        samples = samples / full_scale - (samples.dtype.kind == "u")
    return np.asarray(samples, np.float32)
