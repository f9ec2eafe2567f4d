"""Whole sounds and videos for decode(), and what the columns say of them."""

from collections.abc import Collection
from contextlib import closing
from typing import Any

from wdsload.codecs.limits import Limits
from wdsload.codecs.media.sound_files import open_sound
from wdsload.codecs.media.video import Clip, open_video
from wdsload.errors import SampleError


def decode_media(kind: str, data: bytes, limits: Limits, asked: Collection[Any]) -> Any:
    """`kind` is what the extension says. The bytes are left if their content was not asked for."""
    if kind == "video" and (video := open_video(data, limits)):
        if "video" not in asked:
            return data
        return Clip(video, range(len(video.index.times))).whole()
    if "audio" in asked:
        with closing(open_sound(data, limits)) as sound:
            return sound.whole()
    if kind == "video":
        raise no_video_track()
    return data


def no_video_track() -> SampleError:
    return SampleError('the file has no video track. For its sound, use decode("audio").')


def media_facts(kind: str, data: bytes) -> dict[str, int | float | str]:
    if kind == "video" and (video := open_video(data, Limits())):
        index, (height, width) = video.index, Clip(video, []).shape
        return {
            "duration": index.duration,
            "frame_rate": index.rate,
            "frames": len(index.times),
            "width": width,
            "height": height,
        }
    with closing(open_sound(data, Limits())) as sound:
        length = sound.length
        return {"duration": length / sound.rate, "sample_rate": sound.rate, "samples": length}
