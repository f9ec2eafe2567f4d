"""Video files, of which chosen frames are decoded with as few others as the codec allows."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.failures import damaged, unsupported
from wdsload.codecs.limits import Limits, check_bytes, check_pixels
from wdsload.codecs.media.ffmpeg import ffmpeg_errors, import_media
from wdsload.codecs.media.packets import Track
from wdsload.codecs.media.video_index import VideoIndex, every_frame, index_video
from wdsload.codecs.remembered import PACKET_LISTS
from wdsload.codecs.tiff import turned

_PREDICTED = (2, 3)  # FFmpeg's picture types P and B
_MAY_OMIT_FRAMES = ("mpeg4", "msmpeg4", "h263", "wmv3", "vc1")  # the last one stays on display


class _NoKeyframeError(Exception):
    """With periodic intra refresh, what the file calls a keyframe is not a whole picture."""


class Video:
    def __init__(self, track: Track, index: VideoIndex, limits: Limits) -> None:
        check_pixels(*index.size, limits.max_pixels)
        self._track, self.index, self.limits = track, index, limits
        self.close = track.close

    def decode(self, numbers: Sequence[int]) -> Iterator[tuple[int, Any]]:
        """Each of these frames with its number, in rising order."""
        wanted, index = sorted(set(numbers)), self.index
        first_packet = index.keyframes[0][1]
        if index.stamps is None:
            frames = every_frame(self._track, index.packets, first_packet)
            chosen = set(wanted)
            for number, frame in enumerate(islice(frames, wanted[-1] + 1)):
                if number in chosen:
                    yield number, _checked(frame)
            return
        for start, run in self._runs(wanted):
            try:
                yield from self._decode_run(start, run)
            except _NoKeyframeError:
                yield from self._decode_run(first_packet, wanted[wanted.index(run[0]) :])
                return

    def _runs(self, numbers: list[int]) -> list[tuple[int, list[int]]]:
        """Each keyframe's packet to start at, with the frames that are reached from there."""
        index, reached = self.index, -1
        assert index.stamps is not None
        runs: list[tuple[int, list[int]]] = []
        for number in numbers:
            place = int(index.places[number])
            before = bisect_right(index.keyframes, (int(index.stamps[number]), place))
            start = index.keyframes[max(0, before - 1)][1]
            if not runs or start > reached + 1:
                runs.append((start, []))
            runs[-1][1].append(number)
            reached = max(reached, place)
        return runs

    def _decode_run(self, start: int, numbers: list[int]) -> Iterator[tuple[int, Any]]:
        assert self.index.stamps is not None
        stamps = self.index.stamps[numbers].tolist()
        frames = self._frames_between(start, int(self.index.places[numbers].max()) + 1, set(stamps))
        previous, frame = None, next(frames, None)
        may_omit = self._track.stream.codec_context.name in _MAY_OMIT_FRAMES
        for number, stamp in zip(numbers, stamps, strict=True):
            while frame is not None and frame.pts < stamp:
                previous, frame = frame, next(frames, None)
            if frame is not None and frame.pts == stamp:
                yield number, frame
            elif may_omit and previous is not None:
                yield number, previous

    def _frames_between(self, start: int, stop: int, wanted: set[int]) -> Iterator[Any]:
        """Those of these packets that are shown from the keyframe `start` on."""
        packets = islice(self._track.from_packet(start, self.index.packets), stop - start)
        decoder, key = self._track.stream.codec_context, next(packets)
        decoder.flush_buffers()
        # In other codecs, a frame that is marked as no reference may still be one for some.
        may_skip = decoder.name == "h264"
        is_proven = start == self.index.keyframes[0][1]
        for packet in chain([key], packets, [None]):
            if may_skip and packet is not None:
                decoder.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
            for frame in decoder.decode(packet):
                if frame.pts < key.pts:
                    continue
                is_whole = frame.pict_type not in _PREDICTED and not frame.is_corrupt
                if not (is_proven or (frame.pts == key.pts and is_whole)):
                    raise _NoKeyframeError
                is_proven = True
                yield _checked(frame)
        if not is_proven:
            raise _NoKeyframeError


def _checked(frame: Any) -> Any:
    if frame.is_corrupt:  # the decoder has painted over what it could not read
        raise damaged("video", "a frame does not decode whole")
    return frame


def open_video(data: bytes, limits: Limits) -> Video | None:
    """None for a file with only sound."""
    track = Track(data, "video", limits)
    index = PACKET_LISTS.get(data, "video", lambda: index_video(track, limits))
    return index and Video(track, index, limits)


class Clip:
    """Some frames of a video. Nothing is decoded until they are read."""

    def __init__(self, video: Video, numbers: Sequence[int]) -> None:
        self._video, self._numbers, index = video, numbers, video.index
        self.shape = index.size if index.orientation >= 5 else index.size[::-1]
        self.channels = index.deep_channels or 3
        self.dtype = np.dtype(np.int32 if index.deep_channels else np.uint8)

    def __len__(self) -> int:
        return len(self._numbers)

    def whole(self) -> Any:
        """A tensor of T x C x H x W."""
        import torch

        return torch.from_numpy(self.frames(0, 0, *self.shape)).permute(0, 3, 1, 2)

    def frames(self, top: int, left: int, bottom: int, right: int) -> NDArray[Any]:
        """T x H x W x C, of a box of the upright frames."""
        height, width = bottom - top, right - left
        frame_bytes = height * width * self.channels * self.dtype.itemsize
        check_bytes(len(self) * frame_bytes, self._video.limits.max_member_size)
        result = np.empty((len(self), height, width, self.channels), self.dtype)
        places: dict[int, list[int]] = {}
        for place, wanted in enumerate(self._numbers):
            places.setdefault(wanted, []).append(place)
        with ffmpeg_errors():
            for number, frame in self._video.decode(self._numbers):
                upright = turned(self._values_of(frame), self._video.index.orientation)
                for place in places.pop(number):
                    result[place] = upright[top:bottom, left:right]
        self._video.close()
        if places:
            raise damaged("video", f"frame {next(iter(places))} does not decode")
        return result

    @cached_property
    def _converter(self) -> Any:
        return import_media("av").video.reformatter.VideoReformatter()

    def _values_of(self, frame: Any) -> Any:
        index = self._video.index
        if not index.deep_channels:
            return self._converter.reformat(
                frame, *index.size, "rgb24", interpolation="BICUBIC", threads=1
            ).to_ndarray()
        frame = self._converter.reformat(frame, *index.size, interpolation="POINT", threads=1)
        try:
            values = frame.to_ndarray()
        except ValueError:
            values = None
        if values is None or values.dtype.kind != "u":
            remedy = "Convert it with ffmpeg to gray16le or gbrp16le, which keep all its bits."
            raise unsupported(f"the pixel format {frame.format.name}", remedy)
        return np.atleast_3d(values)[..., : self.channels]
