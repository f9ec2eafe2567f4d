"""Cuts the members that a sidecar locates out of one range of a shard, a column at a time."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdsload.format.sidecar import Page, as_words, header_sums
from wdsload.format.tar.header import BLOCK

ReadRanges = Callable[[Iterable[tuple[int, int]]], list[bytes]]


class ChosenMembers(NamedTuple):
    """Some samples of a shard. All but `keys` have one entry a member."""

    keys: list[str]
    owners: NDArray[np.int64]  # positions in `keys`
    fields: NDArray[np.object_]
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]
    checksums: NDArray[np.uint64]
    header_sums: NDArray[np.uint64]


def select(pages: Sequence[Page], rows_by_page: Sequence[NDArray[np.int64]]) -> ChosenMembers:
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
        return ChosenMembers(keys, *parts[0])
    return ChosenMembers(keys, *map(np.concatenate, zip(*parts, strict=True)))


def only_fields(chosen: ChosenMembers, wanted: Callable[[str], bool]) -> ChosenMembers:
    """Keeps every key, and the members that are wanted."""
    kept = np.fromiter(map(wanted, chosen.fields), bool, len(chosen.fields))
    return ChosenMembers(chosen.keys, *(column[kept] for column in chosen[1:]))


def read_members(
    read: ReadRanges, chosen: ChosenMembers, alone_from: int, limit: int, longest_gap: int
) -> tuple[list[bytes], NDArray[np.uint64]]:
    """Each member's data and header sum, with one read for each run of neighbours.

    A member of `alone_from` bytes or more has a read to itself, which spares copying it with the
    GIL held; one over `limit` is not read at all. A gap over `longest_gap` is not read through.
    """
    offsets, sizes = chosen.offsets, chosen.sizes
    if not len(offsets):
        return [], np.empty(0, np.uint64)
    large = sizes >= min(alone_from, limit + 1)
    ends = offsets + np.where(large, 0, sizes)  # a large member's header comes with its neighbours
    breaks = large[:-1] | (offsets[1:] - ends[:-1] > longest_gap)
    firsts = np.flatnonzero(np.concatenate([[True], breaks]))
    counts = np.diff(firsts, append=len(offsets))
    run_starts = offsets[firsts] - BLOCK
    run_stops = ends[firsts + counts - 1]
    run_stops[:-1] += -run_stops[:-1] % BLOCK  # so that headers stay aligned when runs are joined
    alone = np.flatnonzero(large & (sizes <= limit))
    range_starts = np.concatenate([run_starts, offsets[alone]])
    range_stops = np.concatenate([run_stops, offsets[alone] + sizes[alone]])
    order = range_starts.argsort(kind="stable")  # the file is read from front to back
    found = read(zip(range_starts[order].tolist(), range_stops[order].tolist(), strict=True))
    pieces = [found[place] for place in order.argsort().tolist()]
    data = b"".join(pieces[: len(firsts)])

    shifts = np.repeat(run_stops - np.cumsum(run_stops - run_starts), counts)
    starts, stops = offsets - shifts, ends - shifts
    values = [data[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
    for member, value in zip(alone.tolist(), pieces[len(firsts) :], strict=True):
        values[member] = value
    return values, header_sums(as_words(data).take(starts // BLOCK - 1, axis=0))
