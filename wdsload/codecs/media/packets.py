"""One track of a file, as numbered packets. No timestamp is trusted to say where a seek landed."""

import weakref
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from wdsload.codecs.limits import Limits
from wdsload.codecs.media.ffmpeg import decoder_of, import_media, open_container, video_stream

_MARGINS = (0, 32, 256, 2048)  # packets to aim early by, since a seek may land too late
_TRIES_TO_RECOGNIZE = 64  # packets. Those of a silence may be alike


class PacketList(NamedTuple):
    """What it takes to find each packet of a track again."""

    marks: NDArray[np.uint64]  # of its place in the file and its contents
    stamps: NDArray[np.int64]  # to seek to

    @classmethod
    def of(cls, entries: list[tuple[int, int]]) -> "PacketList":
        marks = np.array([mark for mark, _ in entries], np.uint64)
        return cls(marks, np.array([stamp for _, stamp in entries], np.int64))


def entry_of(packet: Any) -> tuple[int, int]:
    """Its row in a PacketList."""
    mark = xxh3_64_intdigest(packet, packet.pos or 0)
    return mark, (packet.pts or 0) if packet.dts is None else packet.dts


class Track:
    """The first track of its kind. The file is opened when it is first needed."""

    def __init__(self, data: bytes, kind: Literal["audio", "video"], limits: Limits) -> None:
        self._data, self._kind, self._limits = data, kind, limits
        self._container: Any = None
        self._stream: Any = None
        self._closer: Any = None
        self._has_moved = False

    @property
    def stream(self) -> Any:
        """None if the file has no such track. It is another object after each rewind."""
        if self._container is None:
            container = self._container = open_container(self._data, self._limits)
            self._closer = weakref.finalize(self, container.close)  # PyAV's objects form cycles
            self._has_moved = False
            if self._kind == "video":
                self._stream = video_stream(container)
            else:
                self._stream = next(iter(container.streams.audio), None)
            if self._stream is not None:
                most_pixels = min(self._limits.max_pixels, 2**31 - 1)
                decoder_of(self._stream).options = {"max_pixels": str(most_pixels)}
        return self._stream

    def close(self) -> None:
        if self._container is not None:
            self._closer()
            self._container = self._stream = None

    def from_start(self) -> Iterator[Any]:
        if self._has_moved:  # after a seek, FFmpeg does not always drop an encoder's delay again
            self.close()
        return self._rest()

    def from_packet(self, number: int, listed: PacketList) -> Iterator[Any]:
        """The decoder is then ready for these packets."""
        if number > 0 or (self._has_moved and self._kind == "video"):
            try:
                if found := self._seek(number, listed):
                    return found
            except import_media("av").FFmpegError:  # not every file can be sought in
                pass
        return islice(self.from_start(), number, None)

    def _seek(self, number: int, listed: PacketList) -> Iterator[Any] | None:
        for margin in _MARGINS:
            stream, self._has_moved, target = self.stream, True, max(0, number - margin)
            self._container.seek(int(listed.stamps[target]), stream=stream)
            packets = self._rest()
            for packet in islice(packets, _TRIES_TO_RECOGNIZE):
                matches = np.flatnonzero(listed.marks == np.uint64(entry_of(packet)[0]))
                if len(matches) == 1:
                    if matches[0] <= number:
                        return islice(chain([packet], packets), number - int(matches[0]), None)
                    break
        return None

    def _rest(self) -> Iterator[Any]:
        stream, self._has_moved = self.stream, True
        return (packet for packet in self._container.demux(stream) if packet.size)
