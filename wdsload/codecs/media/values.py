"""Whole sounds and videos for decode(), and what their headers say for columns."""

from collections.abc import Collection
from contextlib import closing
from typing import Any

import numpy as np

from wdsload.codecs.limits import Limits
from wdsload.codecs.media.ffmpeg import decoder_of, open_container, video_stream
from wdsload.codecs.media.sound import open_sound
from wdsload.codecs.media.video import Clip, open_video, orientation_of_frame
from wdsload.errors import SampleError


def decode_media(kind: str, data: bytes, limits: Limits, asked: Collection[Any]) -> Any:
    """`kind` is what the extension says. The bytes are left if their content was not asked for."""
    import torch

    if kind == "video" and (video := open_video(data, limits)):
        if "video" not in asked:
            return data
        clip = Clip(video, range(len(video.times)))
        return torch.from_numpy(clip.frames(0, 0, *clip.shape)).permute(0, 3, 1, 2)
    if "audio" in asked:
        with closing(open_sound(data, limits)) as sound:
            return torch.from_numpy(np.ascontiguousarray(sound.read()))
    if kind == "video":
        raise SampleError('the file has no video track. For its sound, use decode("audio").')
    return data


def media_facts(kind: str, data: bytes) -> dict[str, int | float]:
    if kind == "video":
        with open_container(data, Limits()) as container:
            if stream := video_stream(container):
                return _video_facts(container, stream)
    with closing(open_sound(data, Limits())) as sound:
        return {"duration": sound.seconds(), "sample_rate": sound.rate}


def _video_facts(container: Any, stream: Any) -> dict[str, int | float]:
    decoder_of(stream)
    frame = next(container.decode(stream))  # PyAV tells the rotation only of a decoded frame
    size = frame.width, frame.height
    width, height = size[::-1] if orientation_of_frame(frame) >= 5 else size
    rate = float(stream.average_rate or stream.guessed_rate or 25)
    if stream.duration:
        duration = float(stream.duration * stream.time_base)
    elif container.duration:
        duration = container.duration / 1e6
    else:  # a browser's recording
        last = max((packet.pts or 0 for packet in container.demux(stream)), default=frame.pts)
        duration = float((max(last, frame.pts) - frame.pts) * stream.time_base) + 1 / rate
    return {"duration": duration, "frame_rate": rate, "width": width, "height": height}
