"""The keys of a plan's items, from the sidecars. No sample is read."""

from typing import Any

import numpy as np

from wdsload.errors import UsageError
from wdsload.plan.hashing import Ints
from wdsload.plan.lines import by_source
from wdsload.stream.read.prefetch import ReadCache
from wdsload.stream.recipe import Grouped


def keys_of(cache: ReadCache, items: Ints) -> list[Any]:
    """A key for each sample, and a list of them for each group."""
    keys: list[Any] = [None] * len(items)
    for number, places, own_items in by_source(items, len(cache.recipe.sources)):
        source = cache.recipe.sources[number]
        if isinstance(source, Grouped):
            members = map(source.inner.groups.members_of, own_items.tolist())
            found: list[Any] = [keys_of(cache.inner(number), each) for each in members]
        else:
            found = _of_samples(cache, number, own_items)
        for place, key in zip(places.tolist(), found, strict=True):
            keys[place] = key
    return keys


def _of_samples(cache: ReadCache, number: int, items: Ints) -> list[str]:
    source, reader = cache.source(number), cache.shard_reader(number)
    positions = source.population.sample_of(items)
    stored = source.stored_numbers(positions)
    shards = source.stored.shard_of(stored)
    rows, keys = (stored - source.stored.starts[shards]).tolist(), [""] * len(items)
    for place in np.argsort(stored).tolist():
        shard = source.catalog.shards[int(shards[place])]
        if not shard.sidecar:
            raise UsageError("The shards' keys are not listed. Run `wdsload index` on them.")
        keys[place] = reader.members(shard, rows[place])[0]
    if source.parts:
        numbers = source.parts.locate(positions)[1].tolist()
        return [f"{key}#{number}" for key, number in zip(keys, numbers, strict=True)]
    return keys
