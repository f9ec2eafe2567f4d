"""Opens a field's bytes with PyAV, so that FFmpeg reads those bytes and nothing else."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from wdsload.codecs.failures import damaged, import_extra, unsupported
from wdsload.codecs.limits import Limits
from wdsload.codecs.media.truncation import check_complete

# Playlists and concat scripts are formats too, and would make FFmpeg open files and URLs.
_ONLY_THESE_BYTES = {
    "format_whitelist": "mov,matroska,avi,ogg,mp3,flac,wav,aac",
    "protocol_whitelist": "none",
}
_QUICK_SEEKS = {"fflags": "+fastseek"}  # or an MP3 is read from its start
_CONVERT = "Convert it with ffmpeg, and pack again."


def import_media(module: str) -> Any:
    return import_extra(module, "media", "Audio or video")


def open_container(data: bytes, limits: Limits) -> Any:
    av = import_media("av")
    check_complete(data)
    with ffmpeg_errors():
        try:
            return av.open(
                io.BytesIO(data),
                "r",
                options={"max_pixels": str(min(limits.max_pixels, 2**31 - 1)), "threads": "1"},
                container_options=_ONLY_THESE_BYTES | _QUICK_SEEKS,
                metadata_errors="replace",
            )
        except (av.error.InvalidDataError, av.error.ArgumentError, av.error.EOFError) as error:
            if data[4:8] == b"ftyp":
                raise damaged("file", "its index is missing, so it may be truncated") from error
            what = f"this is no audio or video, or its format (it starts with {data[:12]!r})"
            raise unsupported(what, _CONVERT) from error


def video_stream(container: Any) -> Any | None:
    """The first one that is not a cover picture."""
    cover = import_media("av").stream.Disposition.attached_pic
    return next((s for s in container.streams.video if not s.disposition & cover), None)


def decoder_of(stream: Any) -> Any:
    """The other streams of its container are passed over from now on."""
    decoder = stream.codec_context
    if decoder is None:
        raise unsupported(f"the codec of this {stream.type}", _CONVERT)
    decoder.thread_count = 1  # the loader's threads each have a sample already
    for other in stream.container.streams:
        if other.index != stream.index:
            other.discard = type(other.discard).all
    return decoder


@contextmanager
def ffmpeg_errors() -> Iterator[None]:
    errors = import_media("av").error
    try:
        yield
    except (errors.PatchWelcomeError, errors.DecoderNotFoundError, errors.NotImplementedError) as e:
        raise unsupported(f"a feature of this file ({e.strerror})", _CONVERT) from e
    except errors.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        raise damaged("file", error.strerror) from error
