"""The shuffle buffer as arithmetic.

Each item leaves at its arrival time plus a seeded delay, where time is counted in bytes (or
samples) read. Delays have an upper limit, so what the buffer holds at any moment follows from a
bounded piece of the line.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wdsload.plan.hashing import Ints, below, scramble
from wdsload.plan.lines import Line

Piece = tuple[Ints, Ints]  # positions on a line, and the items there

_ONE = 1 << 16  # delays are fixed-point multiples of the capacity
_LARGEST_CAPACITY = 1 << 42  # keeps the products within 64 bits
_MOST_PARTS = 1 << 18  # that a buffer holds on average; each takes some 100 bytes of its own
_SMALLEST_CHUNK, _LARGEST_CHUNK = 1 << 9, 1 << 14  # no effect on the order


def _delay_table() -> Ints:
    """Quantiles of an exponential distribution cut off at 4, scaled to a mean of one."""
    kept = 1 - np.exp(-4.0)
    mean = 1 - 4 * np.exp(-4.0) / kept
    table: Ints = np.rint(-np.log1p(-kept * (np.arange(_ONE) + 0.5) / _ONE) / mean * _ONE)
    return table.astype(np.int64)


_DELAYS = _delay_table()
_EVEN_DELAYS = 2 * np.arange(_ONE, dtype=np.int64) + 1


@dataclass(frozen=True)
class Buffer:
    capacity: int  # the mean delay, which is also the mean amount held
    weigh: Callable[[Ints], Ints]  # items, in the unit of `capacity`
    mean_weight: int
    # For data that is already shuffled, the delays start this many items long and grow.
    # With None, nothing leaves until the buffer is full.
    head_start: int | None
    has_parts: bool = False

    @property
    def delays(self) -> Ints:
        """A sample stays until its last part leaves, so parts have no long tail of delays."""
        return _EVEN_DELAYS if self.has_parts else _DELAYS


def capacity_with_echo(capacity: int, echo: int) -> int:
    """A sample takes `echo` places on the line, but stays until its slowest copy leaves."""
    twice_the_stay = min(9, 2 + (echo - 1).bit_length())
    return max(1, min(_LARGEST_CAPACITY, capacity * echo * 2 // twice_the_stay))


def capacity_with_parts(capacity: int, echo: int, part_weight: int) -> int:
    """A sample stays for twice the capacity, and the first filling comes on top of that."""
    return max(1, min(_LARGEST_CAPACITY, capacity * echo // 3, _MOST_PARTS * part_weight))


@dataclass(frozen=True)
class Stretch:
    """Positions `start` to `stop` of a line, passing through one buffer."""

    line: Line
    start: int
    stop: int
    buffer: Buffer | None
    key: int

    def arrivals(self, emitted: int) -> Iterator[Piece]:
        """What is left to read once `emitted` items have left, in reading order."""
        held, frontier = self.unseen(emitted)
        if len(held[0]):
            yield held
        yield from self._pieces(frontier)

    def departures(self, emitted: int) -> Iterator[Piece]:
        """The same items, in the order in which they leave."""
        begin = self._last_safe_start(emitted)
        skip = self.start + emitted - begin
        for positions, items in self._departures_from(begin):
            if skip < len(positions):
                yield positions[skip:], items[skip:]
            skip = max(0, skip - len(positions))

    def unseen(self, emitted: int) -> tuple[Piece, int]:
        """The items held once `emitted` have left, and the first position not yet read."""
        begin = self._last_safe_start(emitted)
        wanted = self.start + emitted - begin
        gone = [np.empty(0, np.int64)]
        departures = self._departures_from(begin)
        while wanted:
            gone.append(next(departures)[0][:wanted] - begin)
            wanted -= len(gone[-1])
        left = np.concatenate(gone)
        if not len(left):
            return (left, left), begin
        held = np.ones(int(left.max()) + 1, bool)
        held[left] = False
        frontier = begin + len(held)
        return (np.flatnonzero(held) + begin, self.line.take(begin, frontier)[held]), frontier

    def _pieces(self, position: int) -> Iterator[Piece]:
        length = _SMALLEST_CHUNK
        while position < self.stop:
            stop = min(self.stop, position + length)
            yield np.arange(position, stop, dtype=np.int64), self.line.take(position, stop)
            position, length = stop, min(_LARGEST_CHUNK, length * 4)

    def _departures_from(self, begin: int) -> Iterator[Piece]:
        buffer = self.buffer
        if buffer is None:
            yield from self._pieces(begin)
            return
        held = np.empty((3, 0), np.int64)  # departure times, positions, items
        for positions, items in self._pieces(begin):
            weights = self._weights(buffer, positions, items)
            arrived = np.cumsum(weights)
            times = arrived - weights + self._delays(buffer, positions)
            held = np.concatenate([held, np.stack([times, positions, items])], axis=1)
            held[0] -= arrived[-1]  # time 0 is always the next arrival
            due = (held[0] < 0) | (positions[-1] == self.stop - 1)
            leaving, held = held[:, due], held[:, ~due]
            order = np.argsort(leaving[0], kind="stable")
            yield leaving[1][order], leaving[2][order]

    def _weights(self, buffer: Buffer, positions: Ints, items: Ints) -> Ints:
        # The items that first fill the buffer all arrive at the same moment.
        return np.where(positions < self._filled_at, 0, buffer.weigh(items))

    def _delays(self, buffer: Buffer, positions: Ints) -> Ints:
        scale: int | Ints = buffer.capacity
        if buffer.head_start is not None:
            grown = ((positions - self.start) // 2 + buffer.head_start) * buffer.mean_weight
            scale = np.minimum(grown, buffer.capacity)
        delays: Ints = buffer.delays[below(_ONE, scramble(positions, self.key))] * scale // _ONE
        return delays

    @cached_property
    def _filled_at(self) -> int:
        if self.buffer is None or self.buffer.head_start is not None:
            return self.start
        room = self.buffer.capacity
        for positions, items in self._pieces(self.start):
            used = np.cumsum(self.buffer.weigh(items))
            if used[-1] > room:
                return int(positions[np.searchsorted(used, room, side="right")])
            room -= int(used[-1])
        return self.stop

    def _last_safe_start(self, emitted: int) -> int:
        """A position so far back that everything before it is among the first `emitted`."""
        position = self.start + emitted
        if self.buffer is None or position == self.stop:
            return position
        longest_delay = int(self.buffer.delays[-1]) * self.buffer.capacity // _ONE
        while position > self.start and longest_delay >= 0:
            length = min(_LARGEST_CHUNK, longest_delay // self.buffer.mean_weight + _SMALLEST_CHUNK)
            low = max(self.start, position - length)
            positions = np.arange(low, position, dtype=np.int64)
            weights = self._weights(self.buffer, positions, self.line.take(low, position))
            longest_delay -= int(weights.sum())
            position = low
        return position
