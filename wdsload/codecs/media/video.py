"""Video files, of which chosen frames are decoded with as few others as the codec allows."""

import weakref
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.failures import damaged
from wdsload.codecs.limits import Limits, check_bytes, check_pixels
from wdsload.codecs.media.ffmpeg import (
    decoder_of,
    ffmpeg_errors,
    import_media,
    open_container,
    video_stream,
)
from wdsload.codecs.tiff import turned


class Video:
    """Frames are numbered in the order of display. Opening one lists its packets, undecoded."""

    def __init__(self, container: Any, stream: Any, limits: Limits) -> None:
        self.close = weakref.finalize(self, container.close)  # PyAV's objects refer to each other
        self.limits = limits
        self._decoder = decoder = decoder_of(stream)
        check_pixels(decoder.width, decoder.height, limits.max_pixels)
        decoder.options = {"max_pixels": str(min(limits.max_pixels, 2**31 - 1))}
        with ffmpeg_errors():
            packets = [packet for packet in container.demux(stream) if packet.size]
        if any(packet.is_corrupt for packet in packets):
            raise damaged("video", "a frame is cut short")
        first = next((n for n, packet in enumerate(packets) if packet.is_keyframe), None)
        if first is None:
            raise damaged("video", "it has no keyframe")
        self._packets = packets = packets[first:]
        # An edit list hides frames, and VP8 has packets that only other frames refer to.
        is_vp8 = decoder.name in ("vp8", "libvpx")
        shown = [
            (packet.pts, number)
            for number, packet in enumerate(packets)
            if not packet.is_discard and (not is_vp8 or memoryview(packet)[0] & 0x10)
        ]
        stamps = {pts for pts, _ in shown}
        is_guessed = container.format.name == "avi" and decoder.has_b_frames
        self._has_times = len(stamps) == len(shown) and None not in stamps and not is_guessed
        if self._has_times:
            # What is shown before the first keyframe refers to frames that were cut off.
            shown = sorted(pair for pair in shown if pair[0] >= packets[0].pts)
        if not shown:
            raise damaged("video", "it has no frames")
        self._shown = shown
        self.rate = float(stream.average_rate or stream.guessed_rate or 25)
        self.times: NDArray[np.float64] = np.arange(len(shown)) / self.rate  # in seconds
        if self._has_times:
            self.times = np.array([pts - shown[0][0] for pts, _ in shown]) * float(stream.time_base)

    def decode(self, numbers: Sequence[int]) -> Iterator[tuple[int | None, Any]]:
        """Each frame that the decoder gives on the way, with its number if it is one of these."""
        if not self._has_times:  # frames can only be counted, from the start
            wanted, last = set(numbers), max(numbers)
            every = chain.from_iterable(map(self._decoder.decode, [*self._packets, None]))
            for number, frame in zip(range(last + 1), every, strict=False):
                yield (number if number in wanted else None), _checked(frame)
            return
        number_of = {self._shown[number][0]: number for number in numbers}
        # In other codecs, a frame that is marked as no reference may still be one for some.
        may_skip = self._decoder.name == "h264"
        for start, stop in self._runs(numbers):
            self._decoder.flush_buffers()
            for packet in [*self._packets[start:stop], None]:
                if may_skip and packet is not None:
                    self._decoder.skip_frame = "DEFAULT" if packet.pts in number_of else "NONREF"
                for frame in self._decoder.decode(packet):
                    if frame.pts >= self._packets[start].pts:
                        yield number_of.get(frame.pts), _checked(frame)

    def _runs(self, numbers: Sequence[int]) -> list[list[int]]:
        """The stretches of packets to decode. Each starts at a keyframe."""
        keys = [(packet.pts, n) for n, packet in enumerate(self._packets) if packet.is_keyframe]
        runs: list[list[int]] = []
        for pts, place in (self._shown[number] for number in sorted(numbers)):
            start = keys[bisect_right(keys, (pts, place)) - 1][1]
            if runs and start <= runs[-1][1]:
                runs[-1][1] = max(runs[-1][1], place + 1)
            else:
                runs.append([start, place + 1])
        return runs


def _checked(frame: Any) -> Any:
    if frame.is_corrupt:  # the decoder has painted over what it could not read
        raise damaged("video", "a frame does not decode whole")
    return frame


def open_video(data: bytes, limits: Limits) -> Video | None:
    """None for a file with only sound."""
    container = open_container(data, limits)
    if (stream := video_stream(container)) is None:
        container.close()
        return None
    return Video(container, stream, limits)


class Clip:
    """Some frames of a video. Only a keyframe is decoded, to learn their size, until `frames`."""

    def __init__(self, video: Video, numbers: Sequence[int]) -> None:
        self._video, self._numbers = video, numbers
        self._decoded = video.decode(numbers)
        with ffmpeg_errors():
            self._first = next(self._decoded, None)
        if self._first is None:
            raise damaged("video", "no frame decodes")
        frame = self._first[1]
        self._size = frame.width, frame.height
        self._orientation = orientation_of_frame(frame)
        self.shape = self._size if self._orientation >= 5 else self._size[::-1]

    def __len__(self) -> int:
        return len(self._numbers)

    def frames(self, top: int, left: int, bottom: int, right: int) -> NDArray[np.uint8]:
        """T x H x W x 3 RGB, of a box of the upright frames. It can be called once."""
        shape = (len(self._numbers), bottom - top, right - left, 3)
        check_bytes(shape[0] * shape[1] * shape[2] * 3, self._video.limits.max_member_size)
        result = np.empty(shape, np.uint8)
        places: dict[int | None, list[int]] = {}
        for place, wanted in enumerate(self._numbers):
            places.setdefault(wanted, []).append(place)
        to_rgb = import_media("av").video.reformatter.VideoReformatter()
        with ffmpeg_errors():
            for number, frame in chain(filter(None, [self._first]), self._decoded):
                if number in places:
                    rgb = to_rgb.reformat(
                        frame, *self._size, "rgb24", interpolation="BICUBIC", threads=1
                    )
                    upright = turned(rgb.to_ndarray(), self._orientation)
                    for place in places.pop(number):
                        result[place] = upright[top:bottom, left:right]
        self._video.close()
        if places:
            raise damaged("video", f"frame {next(iter(places))} does not decode")
        return result


def orientation_of_frame(frame: Any) -> int:
    """A phone's display matrix, as the EXIF orientation that means the same."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    if abs(a) >= abs(b):
        return (1, 2, 4, 3)[(a < 0) + 2 * (d < 0)]
    return (5, 6, 8, 7)[(c < 0) + 2 * (b < 0)]
