"""Sound that FFmpeg decodes. A sample's place is found by counting, never from a timestamp."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.failures import damaged
from wdsload.codecs.limits import Limits, check_bytes
from wdsload.codecs.media.ffmpeg import ffmpeg_errors
from wdsload.codecs.media.packets import PacketList, Track, entry_of
from wdsload.codecs.media.sound import Samples, Sound
from wdsload.codecs.media.truncation import size_without_tags
from wdsload.codecs.remembered import PACKET_LISTS
from wdsload.errors import SampleError

_PRE_ROLL = 0.5  # seconds. A lossy frame depends on those before it
# The codecs for which that is enough. Others are decoded from the start.
_SHORT_MEMORY = ("opus", "aac", "mp2", "mp3", "vorbis", "ac3", "eac3", "flac", "alac", "pcm_")
_EDGE = 4  # packets at the end, in which an encoder's padding is expected
_ID3V1_SIZE = 128
_LEAST_GAP = 0.05  # seconds. Timestamps are not exact
_OPUS_FRAMES = [480, 960, 1920, 2880] * 3 + [480, 960] * 2 + [120, 240, 480, 960] * 4  # RFC 6716


class _Index(NamedTuple):
    packets: PacketList
    starts: NDArray[np.int64]  # each packet's first sample, and then the sound's length
    was_decoded: bool  # or else `starts` comes from the packets' headers


class _Beginning(NamedTuple):
    packets: list[Any]  # the first few
    frames: list[Any]  # that they gave
    rest: Iterator[Any]


class CompressedSound(Sound):
    """Sample 0 is the first that FFmpeg gives, after it has dropped the encoder's delay."""

    def __init__(self, data: bytes, limits: Limits) -> None:
        self._data, self._limits = data, limits
        self._size = size_without_tags(data)
        is_known = len(data) - self._size == _ID3V1_SIZE  # to FFmpeg, so it is not worth a copy
        self._track = Track(data if is_known else data[: self._size], "audio", limits)
        self._begun: _Beginning | None = None  # kept so that the file is not opened twice
        self.rate, self.channels, self._origin = PACKET_LISTS.get(data, "format", self._format)

    def close(self) -> None:
        self._track.close()

    @property
    def length(self) -> int:
        return int(self._index.starts[-1])

    def clock(self) -> tuple[float, list[tuple[int, int]]]:
        starts, stamps = self._index.starts[:-1], self._index.packets.stamps
        times = stamps * float(self._track.stream.time_base) - self._origin
        lags = times * self.rate - starts
        gaps, lag = [], 0
        for number in np.flatnonzero((lags > _LEAST_GAP * self.rate) & (starts > 0)).tolist():
            if lags[number] - lag > _LEAST_GAP * self.rate:
                gaps.append((int(starts[number]), round(lags[number] - lag)))
                lag += gaps[-1][1]
        return self._origin, gaps

    def read(self, start: int = 0, stop: int | None = None) -> Samples:
        check_bytes(4 * self.channels * ((stop or start) - start), self._limits.max_member_size)
        parts, end = [np.empty((self.channels, 0), np.float32)], 0
        with ffmpeg_errors():
            for position, frame in self._frames(start):
                self._check_format(frame)
                end = position + frame.samples
                check_bytes(4 * self.channels * (end - start), self._limits.max_member_size)
                if end > start:
                    last = None if stop is None else stop - position
                    parts.append(_floats(frame)[:, max(0, start - position) : last])
                if stop is not None and end >= stop:
                    break
        stream = self._track.stream
        if stop is None and stream.container.format.name == "flac":  # its header counts exactly
            stop = stream.duration
        if end < (stop or 0):
            raise damaged("file", f"it is truncated after {end:,} samples")
        return np.concatenate(parts, axis=1)

    def _format(self) -> tuple[tuple[int, int, float], int]:
        stream = self._track.stream
        if stream is None:
            raise SampleError("the file has no sound track.")
        with ffmpeg_errors():
            self._begun = self._begin()
        if not self._begun.frames:
            raise damaged("file", "it holds no sound that can be decoded")
        first = self._begun.frames[0]
        origin = float((first.pts or 0) * stream.time_base)
        return (first.sample_rate, first.layout.nb_channels, origin), 1000

    def _begin(self) -> _Beginning:
        """Decodes until the encoder's delay has passed. The caller goes on from there."""
        begun, self._begun = self._begun, None
        if begun is None:
            begun = _Beginning([], [], self._track.from_start())
            for packet in begun.rest:
                begun.packets.append(packet)
                begun.frames.extend(self._decode(packet))
                if len(begun.frames) >= 2:
                    break
        return begun

    def _check_format(self, frame: Any) -> None:
        if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, self.channels):
            raise SampleError(
                "its rate or number of channels changes midway, as in files that were "
                "joined. Convert it with ffmpeg, and pack again."
            )

    def _decode(self, packet: Any) -> list[Any]:
        """None stands for the end."""
        decoder = self._track.stream.codec_context
        if packet is not None and decoder.name.startswith("mp3"):
            start = bytes(memoryview(packet)[:3])
            is_last = (packet.pos or 0) + packet.size >= self._size
            # Files may be joined, tags and all, or be filled up after their last frame.
            if start in (b"ID3", b"TAG") or (is_last and start[0] != 0xFF):
                return []
        return list(decoder.decode(packet))

    def _decoded(self, packets: Iterable[Any]) -> Iterator[Any]:
        return chain.from_iterable(map(self._decode, chain(packets, [None])))

    def _frames(self, start: int) -> Iterator[tuple[int, Any]]:
        """Each frame with the number of its first sample, from well before `start` to the end."""
        target, first = start - _PRE_ROLL * self.rate, 0
        if target > 0 and self._track.stream.codec_context.name.startswith(_SHORT_MEMORY):
            first = int(np.searchsorted(self._index.starts, target)) - _EDGE
        if first <= 0 or self._index.starts[first - 1] == 0:
            begun = self._begin()
            yield from _numbered(chain(begun.frames, self._decoded(begun.rest)), 0)
            return
        self._begun = None
        starts, packets = self._index.starts, self._track.from_packet(first, self._index.packets)
        decoder = self._track.stream.codec_context
        decoder.flush_buffers()
        if self._index.was_decoded:  # the first packets may now give less than they did then
            for packet in islice(packets, _EDGE // 2):
                self._decode(packet)
            yield from _numbered(self._decoded(packets), int(starts[first + _EDGE // 2]))
            return
        for packet in packets:  # a new decoder drops a delay, wherever it starts
            first += 1
            if self._decode(packet):
                break
        decoder.flush_buffers()
        yield from _numbered(self._decoded(packets), int(starts[first]))

    @cached_property
    def _index(self) -> _Index:
        with ffmpeg_errors():
            return PACKET_LISTS.get(self._data, "sound", self._make_index)

    def _make_index(self) -> tuple[_Index, int]:
        listed = self._counted_by_headers()
        entries, counts = listed or self._counted_by_decoding()
        starts = np.append(0, np.cumsum(counts))
        index = _Index(PacketList.of(entries), starts, was_decoded=not listed)
        return index, 1000 + 24 * len(entries)

    def _counted_by_decoding(self) -> tuple[list[tuple[int, int]], list[int]]:
        entries, counts, self._begun = [], [], None
        for packet in self._track.from_start():
            entries.append(entry_of(packet))
            counts.append(_count(self._decode(packet)))
        counts[-1] += _count(self._decode(None))
        return entries, counts

    def _counted_by_headers(self) -> tuple[list[tuple[int, int]], list[int]] | None:
        """Only the ends are decoded. None unless all the packets between them are regular."""
        codec = self._track.stream.codec_context.name
        if codec not in ("opus", "aac", "mp3", "mp3float"):
            return None
        head, frames, packets = self._begin()
        if len(frames) < 2:
            return None
        usual, sync = frames[-1].samples, _mp3_format(head[-1])

        def stated(packet: Any) -> int:
            return _opus_samples(packet) if codec == "opus" else usual

        entries = list(map(entry_of, head))
        counts = [0] * (len(head) - 1) + [_count(frames) + _count(self._decode(None))]
        tail: deque[Any] = deque()
        for packet in packets:
            entries.append(entry_of(packet))
            tail.append(packet)
            if len(tail) > _EDGE:
                inner = tail.popleft()
                if inner.is_discard or inner.has_sidedata("skip_samples"):
                    return None
                if codec.startswith("mp3") and _mp3_format(inner) != sync:
                    return None
                counts.append(stated(inner))
        if len(tail) < _EDGE:
            return None
        self._track.stream.codec_context.flush_buffers()
        left = _count(self._decoded(tail))
        for packet in tail:
            counts.append(left if packet is tail[-1] else min(left, stated(packet)))
            left -= counts[-1]
        return entries, counts


def _numbered(frames: Iterable[Any], position: int) -> Iterator[tuple[int, Any]]:
    for frame in frames:
        yield position, frame
        position += frame.samples


def _count(frames: Iterable[Any]) -> int:
    return sum(frame.samples for frame in frames)


def _opus_samples(packet: Any) -> int:
    contents = memoryview(packet)
    frames = (1, 2, 2, contents[min(1, packet.size - 1)] & 63)[contents[0] & 3]
    return frames * _OPUS_FRAMES[contents[0] >> 3]


def _mp3_format(packet: Any) -> int:
    """The bits of its header that give the version, the layer and the rate."""
    return int.from_bytes(memoryview(packet)[:3], "big") & 0xFFFE0C


def _floats(frame: Any) -> Samples:
    samples = frame.to_ndarray()
    if not frame.format.is_planar:
        samples = samples.reshape(frame.samples, -1).T
    if samples.dtype.kind != "f":
        full_scale = 2.0 ** (8 * samples.itemsize - 1)
        samples = samples / full_scale - (samples.dtype.kind == "u")
    return np.asarray(samples, np.float32)
