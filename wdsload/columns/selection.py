"""Which of the stored samples a dataset keeps."""

import zlib
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from xxhash import xxh3_64_hexdigest

from wdsload.columns.pages import Pages
from wdsload.errors import UsageError
from wdsload.format import Catalog
from wdsload.plan.hashing import Ints

_PAGE_SAMPLES = 1 << 16


def starts_of(catalog: Catalog) -> Ints:
    """The number of each shard's first sample, then the total."""
    if catalog.counts is None:
        raise UsageError("This needs the dataset's index. Add one with `wdsload index`.")
    return np.concatenate([[0], np.cumsum(catalog.counts)])


class Selection:
    """All the stored samples. Subclasses keep some, in stored order, and may keep one twice.

    A sample's *number* is its place in the shards. Its *position* is its place in the selection.
    """

    def __init__(self, stored_starts: Ints) -> None:
        self.stored_starts = stored_starts
        self.starts = stored_starts  # the position of each shard's first sample, then the total

    def __len__(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def digest(self) -> str | None:
        """What a loader's state knows this selection by."""
        return None

    def take(self, positions: Ints) -> Ints:
        """The numbers of the samples at these positions."""
        return positions

    def numbers(self) -> Ints:
        return self.take(np.arange(len(self), dtype=np.int64))

    def spans(self, start: int, stop: int) -> list[tuple[int, slice]]:
        """The shards that hold these positions, each with its part of them."""
        first, last = np.searchsorted(self.starts, [start, stop - 1], side="right") - 1
        bounds = self.starts[first : last + 2].clip(start, stop).tolist()
        parts = zip(range(first, last + 1), bounds, bounds[1:], strict=False)
        return [(shard, slice(low, high)) for shard, low, high in parts if low < high]

    def rows(self, shard: int, span: slice) -> Ints:
        """Where in a shard the samples at these positions are."""
        numbers = self.take(np.arange(span.start, span.stop, dtype=np.int64))
        rows: Ints = numbers - self.stored_starts[shard]
        return rows

    def to_pages(self) -> Iterator[tuple[int, bytes]]:
        """A page is its first number, then the steps to the others, a byte plane at a time."""
        for start in range(0, len(self), _PAGE_SAMPLES):
            positions = np.arange(start, min(len(self), start + _PAGE_SAMPLES), dtype=np.int64)
            steps = np.diff(self.take(positions), prepend=0).astype("<i8")
            yield start, zlib.compress(steps.view(np.uint8).reshape(-1, 8).T.tobytes(), 1)

    def narrowed(self, positions: Ints) -> "Selection":
        """Only the samples at these positions, which ascend."""
        return ListedSelection(self.stored_starts, self.take(positions))


class ListedSelection(Selection):
    def __init__(self, stored_starts: Ints, numbers: Ints) -> None:
        super().__init__(stored_starts)
        self.starts = np.searchsorted(numbers, stored_starts)
        self._numbers = numbers

    @cached_property
    def digest(self) -> str:
        return xxh3_64_hexdigest(np.ascontiguousarray(self._numbers, "<i8").data)

    def take(self, positions: Ints) -> Ints:
        return self._numbers[positions]

    def numbers(self) -> Ints:
        return self._numbers


class PagedSelection(Selection):
    """That of a saved view, which is read as it is needed."""

    def __init__(self, stored_starts: Ints, starts: Ints, digest: str, pages: Pages) -> None:
        super().__init__(stored_starts)
        self.starts = starts
        self.digest = digest
        self._pages = pages

    def take(self, positions: Ints) -> Ints:
        numbers = np.empty_like(positions)
        for first, page, run in self._pages.runs(positions):
            numbers[run] = page[positions[run] - first]
        return numbers


def parse_selection_page(data: bytes) -> Ints:
    planes = np.frombuffer(zlib.decompress(data), np.uint8).reshape(8, -1)
    return np.cumsum(np.ascontiguousarray(planes.T).view("<i8"), dtype=np.int64)
