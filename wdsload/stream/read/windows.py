"""Reads the small sources of a mix together, a window of the line at a time.

With a prefetcher for each, every source would walk the whole line and hold blocks of its own: a
thousand sources would take a thousand times the memory, and a rare one would look far ahead.
"""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from wdsload.plan.buffer import Piece
from wdsload.plan.hashing import Ints
from wdsload.plan.lines import by_source
from wdsload.stream.read.blocks import Prefetcher
from wdsload.stream.read.buffer import Buffer

_FIRST_WINDOW_BYTES = 1 << 20
_MOST_POSITIONS = 1 << 15


class WindowPrefetcher:
    def __init__(
        self,
        arrivals: Iterator[Piece],
        sample_bytes: Ints,
        window_bytes: int,
        open_source: Callable[[int, Iterator[Piece]], Prefetcher],
    ) -> None:
        """`sample_bytes` is each source's mean, or 0 for one that is read elsewhere."""
        self._arrivals = arrivals
        self._sample_bytes = sample_bytes
        self._largest_window = window_bytes
        self._window_bytes = min(window_bytes, _FIRST_WINDOW_BYTES)
        self._open_source = open_source
        self._rest: Piece | None = None  # of the piece in which the last window ended
        self._walked_to = self._filled_to = -1
        self._windows: deque[tuple[int, list[Prefetcher]]] = deque()  # with their last positions

    def read_ahead(self) -> None:
        """`fill` does it, since only then is it known how much the buffer needs at once."""

    def fill(self, buffer: Buffer, last: int) -> None:
        if self._filled_to >= last:
            return
        if self._walked_to < last:
            self._open_window(last)
        while self._filled_to < last and self._windows:
            end, prefetchers = self._windows[0]
            for prefetcher in prefetchers:
                prefetcher.fill(buffer, end)
                prefetcher.close()
            self._windows.popleft()
            self._filled_to = end
        self._open_window(-1)

    def close(self) -> None:
        for _, prefetchers in list(self._windows):
            for prefetcher in prefetchers:
                prefetcher.close()

    def _open_window(self, needed: int) -> None:
        """Starts to read the next window, which reaches at least to position `needed`."""
        pieces = list(self._next_pieces(needed))
        if not pieces:
            return
        positions, items = map(np.concatenate, zip(*pieces, strict=True))
        self._walked_to = int(positions[-1])
        self._window_bytes = min(self._largest_window, 2 * self._window_bytes)
        prefetchers: list[Prefetcher] = []
        self._windows.append((self._walked_to, prefetchers))
        for number, places, own_items in by_source(items, len(self._sample_bytes)):
            if self._sample_bytes[number]:
                prefetchers.append(
                    self._open_source(number, iter([(positions[places], own_items)]))
                )
                prefetchers[-1].read_ahead()

    def _next_pieces(self, needed: int) -> Iterator[Piece]:
        room, most = self._window_bytes, _MOST_POSITIONS
        while piece := self._rest or next(self._arrivals, None):
            positions, items = piece
            used = np.cumsum(self._sample_bytes[items % len(self._sample_bytes)])
            fits = min(int(np.searchsorted(used, room)), most)
            length = max(fits, int(np.searchsorted(positions, needed))) + 1
            self._rest = (positions[length:], items[length:]) if length < len(items) else None
            yield positions[:length], items[:length]
            if length <= len(items):
                return
            room, most = room - int(used[-1]), most - len(items)
