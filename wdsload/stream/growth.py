"""Whether a filter or weights prefer large samples. Buffers are sized by the samples' mean."""

import numpy as np

from wdsload.columns.views import View
from wdsload.format import ShardReader
from wdsload.plan.weighted import Weights

GROWTH = "growth"  # among a saved view's arrays

_SAMPLES, _SHARDS = 1024, 4  # that are looked at


def growth_of(view: View, weights: Weights | None) -> int:
    """A power of two. It comes from the sidecars of a few shards, and is alike on every rank."""
    samples = len(view.selection) if view.catalog.seekable else 0
    if not samples or (view.kept is None and weights is None):
        return 1
    if weights is None and GROWTH in view.arrays:
        return int(view.arrays[GROWTH][0])
    steps = 2 * np.arange(_SAMPLES) + 1
    if weights is None:
        positions = steps * samples // (2 * _SAMPLES)
    else:
        ends = np.cumsum(weights.whole)
        positions = np.searchsorted(ends, steps * (int(ends[-1]) // (2 * _SAMPLES)), side="right")
    shards = np.searchsorted(view.selection.starts, positions, side="right") - 1
    reader, chosen, usual = ShardReader(view.storage), 0, 0
    for number in np.unique(shards[_SAMPLES // (2 * _SHARDS) :: _SAMPLES // _SHARDS]).tolist():
        shard = view.catalog.shards[number]
        numbers = view.selection.take(positions[shards == number])
        chosen += reader.bytes_of(shard, numbers - view.selection.stored_starts[number])
        usual += len(numbers) * int(view.catalog.sizes[number]) // (shard.samples or 1)
    return 1 << (max(1, chosen // max(1, usual)).bit_length() - 1)
