"""subset(): keeps the samples at some positions, or with some keys."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np

from wdsload.errors import UsageError
from wdsload.storage import is_local
from wdsload.stream.source import Source

_MANY_SHARDS = 100


def by_indices(source: Source, indices: Any) -> Source:
    samples = source.count
    if isinstance(indices, Iterable) and not hasattr(indices, "shape"):
        indices = list(indices)
    chosen = np.asarray(indices)
    if chosen.ndim != 1 or (len(chosen) and chosen.dtype.kind not in "iu"):
        raise UsageError(
            "indices must be a list of whole numbers, as in subset(indices=range(100)). For a "
            "mask of booleans, use where(mask)."
        )
    chosen = chosen.astype(np.int64)
    if len(outside := chosen[(chosen < -samples) | (chosen >= samples)]):
        raise UsageError(f"There is no sample {outside[0]}: the dataset has {samples:,} samples.")
    return source.narrowed(np.sort(np.where(chosen < 0, chosen + samples, chosen)))


def by_keys(source: Source, keys: Iterable[str]) -> Source:
    wanted = set(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else {keys}
    shards = source.catalog.shards
    if len(shards) > _MANY_SHARDS and not is_local(shards[0].url):
        logging.getLogger("wdsload").warning(
            "subset(keys=...) reads the keys of all %d shards, on every rank. To do that only "
            "once, store the result with save(path), and open it with Dataset(path).",
            len(shards),
        )
    found = {}
    for position, key in enumerate(source.keys()):
        if key in wanted:
            found[position] = key
        elif source.parts and key.rpartition("#")[0] in wanted:
            found[position] = key.rpartition("#")[0]
    if missing := wanted - set(found.values()):
        raise UsageError(
            f"{len(missing):,} of the keys are not in the dataset, such as "
            f"{min(missing, key=str)!r}. `wdsload ls` lists the keys; they are text, with no "
            "extension."
        )
    return source.narrowed(np.fromiter(found, np.int64))
