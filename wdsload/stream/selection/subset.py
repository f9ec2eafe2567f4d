"""Finds the samples that subset() is asked for."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from wdsload.errors import UsageError
from wdsload.format import ShardReader
from wdsload.plan.hashing import Ints
from wdsload.stream.recipe import Source
from wdsload.threads import Pool

_READERS = 8


def by_indices(source: Source, indices: Any) -> Ints:
    samples = source.population.samples
    if isinstance(indices, Iterable) and not hasattr(indices, "shape"):
        indices = list(indices)
    chosen = np.asarray(indices)
    if chosen.ndim != 1 or (len(chosen) and chosen.dtype.kind not in "iu"):
        raise UsageError(
            "indices must be a list of whole numbers, as in subset(indices=range(100)). For a "
            "mask of booleans, pass numpy.flatnonzero(mask)."
        )
    chosen = chosen.astype(np.int64)
    if len(outside := chosen[(chosen < -samples) | (chosen >= samples)]):
        raise UsageError(f"There is no sample {outside[0]}: the dataset has {samples:,} samples.")
    chosen = np.sort(np.where(chosen < 0, chosen + samples, chosen))
    return chosen if source.subset is None else source.subset[chosen]


def by_keys(source: Source, keys: Iterable[str]) -> Ints:
    wanted = set(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else {keys}
    found = [(number, key) for number, key in enumerate(stored_keys(source)) if key in wanted]
    if source.subset is not None:
        inside = np.isin([number for number, _ in found], source.subset)
        found = [pair for pair, keep in zip(found, inside, strict=True) if keep]
    if missing := wanted - {key for _, key in found}:
        raise UsageError(
            f"{len(missing):,} of the keys are not in the dataset, such as "
            f"{min(missing, key=str)!r}. `wdsload ls` lists the keys; they are text, with no "
            "extension."
        )
    return np.array([number for number, _ in found], np.int64)


def stored_keys(source: Source) -> Iterator[str]:
    reader = ShardReader(source.storage, source.limits.max_member_size)
    shards = source.catalog.shards
    with Pool(_READERS if len(shards) > 1 else 0, "keys") as pool:
        for keys in pool.map(reader.keys, shards, ahead=_READERS):
            yield from keys
