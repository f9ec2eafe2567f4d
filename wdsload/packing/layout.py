"""Integers only: which samples go to which split, and where shards are cut."""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from wdsload.errors import UsageError
from wdsload.format import END_SIZE

Integers = NDArray[np.int64]


def assign_splits(groups: NDArray[np.uint64], shares: Mapping[str, float]) -> Integers:
    """Each sample's split, as a position in `shares`. `groups` are seeded hashes.

    Whole groups are dealt in the order of their hashes, up to the count nearest each share.
    """
    _, group_of, counts = np.unique(groups, return_inverse=True, return_counts=True)
    if len(counts) < len(shares):
        raise UsageError(
            f"Cannot make {len(shares)} splits ({', '.join(shares)}) out of {len(counts)} "
            "samples or groups. Ask for fewer splits, or group by something finer."
        )
    before = np.concatenate([[0], np.cumsum(counts)])
    cuts, wanted = [0], 0.0
    for number, share in enumerate(list(shares.values())[:-1], 1):
        wanted += share * len(groups)
        latest = len(counts) - (len(shares) - number)  # no split stays empty
        cuts.append(min(max(_nearest(before, wanted), cuts[-1] + 1), latest))
    return (np.searchsorted(cuts, group_of, side="right") - 1).astype(np.int64)


def cut_shards(sizes: Integers, max_size: int | None, max_samples: int | None) -> list[slice]:
    """The fewest shards that keep both limits, as even as they can be.

    A sample that is over the limit by itself gets a shard of its own.
    """
    count = len(sizes)
    before = np.concatenate([[0], np.cumsum(sizes)])
    room = int(before[-1]) if max_size is None else max_size - END_SIZE
    most = max_samples or count

    # Filling shards from the back gives their number, and the earliest place for each cut.
    earliest = [count]
    while (stop := earliest[-1]) > 0:
        start = int(np.searchsorted(before, before[stop] - room, side="left"))
        earliest.append(min(max(start, stop - most), stop - 1))
    earliest.reverse()
    shards = len(earliest) - 1

    by_count = max_samples is not None and shards == math.ceil(count / most)
    measure = np.arange(count + 1) if by_count else before
    cuts = [0]
    for number in range(1, shards + 1):
        start, left = cuts[-1], shards - number
        even = _nearest(measure, measure[start] + (measure[-1] - measure[start]) / (left + 1))
        fits = int(np.searchsorted(before, before[start] + room, side="right")) - 1
        cuts.append(max(min(even, fits, start + most, count - left), earliest[number], start + 1))
    return [slice(start, stop) for start, stop in pairwise(cuts)]


def repeats(hashes: NDArray[np.uint64]) -> dict[int, int]:
    """For each position whose hash came before: how many times it did."""
    order = np.argsort(hashes, kind="stable")
    ranked = hashes[order]
    later = np.flatnonzero(ranked[1:] == ranked[:-1]) + 1
    times = later - np.searchsorted(ranked, ranked[later])
    return dict(zip(order[later].tolist(), times.tolist(), strict=True))


def _nearest(rising: Integers, value: float) -> int:
    above = min(int(np.searchsorted(rising, math.ceil(value))), len(rising) - 1)
    return above - 1 if above and value - rising[above - 1] < rising[above] - value else above
