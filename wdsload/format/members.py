"""Cuts the members that a sidecar locates out of one range of a shard, a column at a time."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdsload.format.sidecar import Page, as_words, header_sums
from wdsload.format.tar.header import BLOCK

ReadRange = Callable[[int, int], bytes]


class Selection(NamedTuple):
    """Some samples of a shard. All but `keys` have one entry a member."""

    keys: list[str]
    owners: NDArray[np.int64]  # positions in `keys`
    fields: NDArray[np.object_]
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]
    checksums: NDArray[np.uint64]
    header_sums: NDArray[np.uint64]


def select(pages: Sequence[Page], rows_by_page: Sequence[NDArray[np.int64]]) -> Selection:
    keys: list[str] = []
    parts: list[list[Any]] = []
    for page, rows in zip(pages, rows_by_page, strict=True):
        counts = page.firsts[rows + 1] - page.firsts[rows]
        owners = np.repeat(np.arange(len(keys), len(keys) + len(rows)), counts)
        first, stop = int(rows[0]), int(rows[-1]) + 1
        members: slice | NDArray[np.int64]
        if stop - first == len(rows):
            keys += page.keys[first:stop]
            members = slice(page.firsts[first], page.firsts[stop])
        else:
            keys += map(page.keys.__getitem__, rows.tolist())
            shifts = page.firsts[rows + 1] - np.cumsum(counts)
            members = np.arange(len(owners)) + np.repeat(shifts, counts)
        columns = (page.fields, page.offsets, page.sizes, page.checksums, page.header_sums)
        parts.append([owners, *(column[members] for column in columns)])
    if len(parts) == 1:
        return Selection(keys, *parts[0])
    return Selection(keys, *map(np.concatenate, zip(*parts, strict=True)))


def read_members(
    read: ReadRange, selection: Selection, alone_from: int, limit: int
) -> tuple[list[bytes], NDArray[np.uint64]]:
    """Each member's data and header sum.

    A member of `alone_from` bytes or more has a read to itself, which spares a copy; one over
    `limit` is not read at all.
    """
    offsets, sizes = selection.offsets, selection.sizes
    values: list[bytes] = []
    sums = []
    start = 0
    for large in np.flatnonzero(sizes >= min(alone_from, limit + 1)).tolist():
        run_sizes = sizes[start : large + 1].copy()
        run_sizes[-1] = 0  # its header comes with the run
        run, run_sums = _read_run(read, offsets[start : large + 1], run_sizes)
        offset, size = int(offsets[large]), int(sizes[large])
        if size <= limit:
            run[-1] = read(offset, offset + size)
        values += run
        sums.append(run_sums)
        start = large + 1
    if start < len(offsets):
        run, run_sums = _read_run(read, offsets[start:], sizes[start:])
        values += run
        sums.append(run_sums)
    return values, np.concatenate(sums)


def _read_run(
    read: ReadRange, offsets: NDArray[np.int64], sizes: NDArray[np.int64]
) -> tuple[list[bytes], NDArray[np.uint64]]:
    base = int(offsets[0]) - BLOCK
    starts = offsets - base
    stops = starts + sizes
    block = read(base, base + int(stops[-1]))
    values = [block[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
    return values, header_sums(as_words(block).take(starts // BLOCK - 1, axis=0))
