"""Which frames a video has, and when each is shown. It is found from the packets, undecoded."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.failures import damaged
from wdsload.codecs.limits import Limits, check_pixels
from wdsload.codecs.media.ffmpeg import ffmpeg_errors
from wdsload.codecs.media.packets import PacketList, Track, entry_of

TIME_ROUNDING = 0.001  # seconds. Matroska and WebM keep no finer times


class VideoIndex(NamedTuple):
    """Frames are numbered in the order of display. All are given the look of the first."""

    packets: PacketList
    keyframes: list[tuple[int, int]]  # the timestamp and the packet's number
    stamps: NDArray[np.int64] | None  # of the frames; None if they can only be counted
    places: NDArray[np.int64]  # each frame's packet
    times: NDArray[np.float64]  # in seconds from the first frame
    rate: float
    origin: float  # the first frame's time on the file's clock, which its sound shares
    size: tuple[int, int]  # the width and height, as stored
    orientation: int  # as in EXIF
    deep_channels: int  # 1 or 3 if its values need more than 8 bits, else 0

    @property
    def duration(self) -> float:
        return len(self.times) / self.rate


def index_video(track: Track, limits: Limits) -> tuple[VideoIndex | None, int]:
    """The index, or None for a file with only sound; and its size in memory."""
    stream = track.stream
    if stream is None:
        return None, 1000
    decoder, tick = stream.codec_context, float(stream.time_base)
    stated_rates = [float(rate) for rate in (stream.average_rate, stream.guessed_rate) if rate]
    check_pixels(decoder.width, decoder.height, limits.max_pixels)
    is_guessed = stream.container.format.name == "avi" and decoder.has_b_frames
    is_vp8 = decoder.name in ("vp8", "libvpx")
    entries, keyframes, shown, first = [], [], [], None
    with ffmpeg_errors():
        for number, packet in enumerate(track.from_start()):
            if packet.is_corrupt:
                raise damaged("video", "a frame is cut short")
            entries.append(entry_of(packet))
            if packet.is_keyframe:
                keyframes.append((packet.pts, number))
            if not keyframes:
                continue
            # An edit list hides frames, and VP8 has packets that only other frames refer to.
            if not packet.is_discard and (not is_vp8 or memoryview(packet)[0] & 0x10):
                shown.append((packet.pts, number))
            if first is None:
                first = next(iter(decoder.decode(packet)), None)
        if not keyframes:
            raise damaged("video", "it has no keyframe")
        first = first or next(iter(decoder.decode(None)), None)
        if first is None:
            raise damaged("video", "no frame decodes")

        packets, distinct = PacketList.of(entries), {stamp for stamp, _ in shown}
        stamps = None
        if len(distinct) == len(shown) and None not in distinct and not is_guessed:
            # What lies before the first picture refers to frames that were cut off.
            stamps, places = np.array(sorted(pair for pair in shown if pair[0] >= first.pts)).T
            times, rate = _timing((stamps - stamps[0]) * tick, tick, stated_rates)
        else:
            places = np.arange(sum(1 for _ in every_frame(track, packets, keyframes[0][1])))
            rate = [*stated_rates, 25.0][0]
            times = places / rate
    origin = 0.0 if stamps is None else float(stamps[0] * tick)
    look = (first.width, first.height), _orientation_of(first), _deep_channels(first.format)
    index = VideoIndex(packets, keyframes, stamps, places, times, rate, origin, *look)
    return index, 1000 + 40 * len(entries) + 120 * len(keyframes)


def every_frame(track: Track, listed: PacketList, start: int) -> Iterator[Any]:
    packets = track.from_packet(start, listed)
    decoder = track.stream.codec_context
    decoder.flush_buffers()
    return chain.from_iterable(map(decoder.decode, chain(packets, [None])))


def _timing(
    times: NDArray[np.float64], tick: float, stated_rates: list[float]
) -> tuple[NDArray[np.float64], float]:
    """A header's rate counts only if it gives the timestamps, which are rounded."""
    for rate in stated_rates:
        even = np.arange(len(times)) / rate
        if np.abs(times - even).max() <= min(max(tick, TIME_ROUNDING), 0.25 / rate):
            return even, rate
    return times, (len(times) - 1) / float(times[-1]) if len(times) > 1 else 25.0


def _deep_channels(format: Any) -> int:
    """Grey and RGB values may be measurements. YUV is a picture, which becomes 8-bit RGB."""
    if format.components[0].bits <= 8:
        return 0
    if format.is_rgb:
        return 3
    return int(len(format.components) == 1)


def _orientation_of(frame: Any) -> int:
    """A phone's display matrix, as the EXIF orientation that means the same."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    if abs(a) >= abs(b):
        return (1, 2, 4, 3)[(a < 0) + 2 * (d < 0)]
    return (5, 6, 8, 7)[(c < 0) + 2 * (b < 0)]
