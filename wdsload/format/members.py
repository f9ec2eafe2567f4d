"""Reads and checks the members that a sidecar locates in a shard, a column at a time."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from wdsload import kernel
from wdsload.format.shard import Shard
from wdsload.format.sidecar import Page, as_words, header_sums
from wdsload.format.tar.header import BLOCK
from wdsload.storage import Storage

# A longer gap between wanted members is not read through. For a bucket it is more than a block,
# so that choosing fields adds no requests.
_LOCAL_GAP, _REMOTE_GAP = 16 << 10, 32 << 20
_WORTH_A_SYSTEM_CALL = 4 << 10  # bytes of a shard for each member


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
    storage: Storage,
    shard: Shard,
    offsets: NDArray[np.int64],
    sizes: NDArray[np.int64],
    cancel: threading.Event | None,
) -> tuple[list[bytes], NDArray[np.uint64], NDArray[np.uint64]]:
    """Each member's data, checksum and header sum."""
    table = np.zeros((len(offsets), 4), np.int64)
    table[:, 0], table[:, 1] = offsets, sizes
    checksums, sums = table.view(np.uint64).T[2:]
    if not len(offsets):
        return [], checksums, sums
    is_local, has_kernel = storage.reads_directly(shard.url), kernel.is_available()
    ranges, shifts = _runs(offsets, offsets + sizes, _LOCAL_GAP if is_local else _REMOTE_GAP)
    are_large = ranges[-1][1] - ranges[0][0] >= _WORTH_A_SYSTEM_CALL * len(offsets)
    if has_kernel and is_local and are_large and os.name == "posix":
        read = partial(kernel.read_members, table=table)
        values = storage.read_with(read, shard.url, ranges, shard.size)
    else:
        options: dict[str, Any] = {"size": shard.size, "digest": shard.digest, "cancel": cancel}
        data = b"".join(storage.read_ranges(shard.url, ranges, **options))
        table[:, 0] -= shifts
        if has_kernel:
            values = kernel.read_members(data, table)
        else:
            values = [data[start : start + size] for start, size in table[:, :2].tolist()]
            sums[:] = header_sums(as_words(data).take(table[:, 0] // BLOCK - 1, axis=0))
    unchecked = np.flatnonzero((sizes <= kernel.SHORT_MEMBER) | (not has_kernel))
    found = map(xxh3_64_intdigest, map(values.__getitem__, unchecked.tolist()))
    checksums[unchecked] = np.fromiter(found, np.uint64, len(unchecked))
    return values, checksums, sums


def _runs(
    offsets: NDArray[np.int64], ends: NDArray[np.int64], longest_gap: int
) -> tuple[list[tuple[int, int]], NDArray[np.int64] | int]:
    """The ranges that hold neighbouring members, and how far each moves when they are joined."""
    breaks = np.flatnonzero(offsets[1:] - ends[:-1] > longest_gap) + 1
    if not len(breaks):
        start = int(offsets[0]) - BLOCK
        return [(start, int(ends[-1]))], start
    firsts = np.append(0, breaks)
    counts = np.diff(firsts, append=len(offsets))
    starts, stops = offsets[firsts] - BLOCK, ends[firsts + counts - 1]
    stops[:-1] += -stops[:-1] % BLOCK  # so that headers stay aligned
    shifts = np.repeat(stops - np.cumsum(stops - starts), counts)
    return list(zip(starts.tolist(), stops.tolist(), strict=True)), shifts
