"""Opens a sound file with the decoder that suits it. Any span can be decoded without the rest."""

import io
from contextlib import closing
from typing import Any

from wdsload.codecs.failures import damaged
from wdsload.codecs.limits import Limits, check_bytes
from wdsload.codecs.media.compressed_sound import CompressedSound
from wdsload.codecs.media.ffmpeg import import_media
from wdsload.codecs.media.flac import StreamInfo, decode_flac, stream_info
from wdsload.codecs.media.sound import Samples, Sound
from wdsload.codecs.media.truncation import check_complete

_SOUNDFILE_MAGIC = (b"RIFF", b"RIFX", b"RF64", b"fLaC", b"FORM", b"NIST")
_UNKNOWN_LENGTH = 1 << 62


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
            is_exact = file.seekable() and not file.subtype.startswith("MPEG")
            if is_exact and 0 < file.frames < _UNKNOWN_LENGTH:
                return _LosslessSound(file, limits)
            file.close()
    return CompressedSound(data, limits)


class _UsualFlac(Sound):
    """Most speech is of this kind, so it has a quicker way, with no setup."""

    def __init__(self, data: bytes, info: StreamInfo, limits: Limits) -> None:
        self._data, self._info, self._limits = data, info, limits
        self.rate, self.channels = info.rate, info.channels

    @property
    def length(self) -> int:
        return self._info.length

    def read(self, start: int = 0, stop: int | None = None) -> Samples:
        stop = self.length if stop is None else stop
        check_bytes(4 * self.channels * (stop - start), self._limits.max_member_size)
        samples = decode_flac(self._data, self._info, start, stop, self._limits)
        if samples is not None:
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
