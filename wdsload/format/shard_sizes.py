"""The sizes of counted shards, where neither an index nor a listing gives them."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from wdsload.errors import DamageError
from wdsload.format.catalog import Catalog
from wdsload.format.shard import Shard
from wdsload.storage import Storage, is_local, parent, redact
from wdsload.threads import Pool

R = TypeVar("R")

REQUESTS_AT_ONCE = 16
MOST_SAMPLES = 10**9  # in a shard

_MANY_REQUESTS = 200
_ALWAYS_PLAUSIBLE = 10**7  # samples; a shard that is cut short may be skipped when it is read

_log = logging.getLogger("wdsload")


def for_each_url(function: Callable[[str], R], urls: Sequence[str]) -> list[R]:
    """Several at once, unless they are local."""
    threads = 0 if len(urls) < 2 or all(map(is_local, urls)) else REQUESTS_AT_ONCE
    with Pool(threads, "open") as pool:
        return list(pool.map(function, urls, ahead=4 * REQUESTS_AT_ONCE))


def advise_counting_once(urls: Sequence[str], what: str) -> None:
    """For the moment before each of these is asked for its size or count."""
    if len(urls) > _MANY_REQUESTS and not is_local(urls[0]):
        _log.warning(
            "Finding the %s of the shards in %s takes %s requests, on every rank. To do that only "
            "once, run `wdsload index --counts-only` on them (with --output FOLDER if they are "
            "read-only).",
            *(what, redact(parent(urls[0])), f"{len(urls):,}"),
        )


class ShardSizes:
    """Asks for the size of each shard once, when it is first wanted."""

    def __init__(self, shards: Sequence[Shard], storage: Storage) -> None:
        self._shards = shards
        self._storage = storage
        self._sizes = np.array(
            [-1 if s.size is None else s.inflated_size or s.size for s in shards], np.int64
        )

    def __call__(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        if unknown := np.unique(numbers[self._sizes[numbers] < 0]).tolist():
            urls = [self._shards[number].url for number in unknown]
            if len(numbers) == len(self._sizes):
                advise_counting_once(urls, "sizes")
            self._sizes[unknown] = for_each_url(self._storage.size, urls)
        sizes: NDArray[np.int64] = self._sizes[numbers]
        return sizes


def with_sizes(catalog: Catalog, storage: Storage, lazily: bool) -> Catalog:
    """A counted catalog with every shard's size: measured, or if `lazily` estimated."""
    if catalog.counts is None or catalog.seekable:
        return catalog
    shards, counts = list(catalog.shards), catalog.counts
    unknown = np.array([shard.size is None for shard in shards], bool)
    _check_counts(shards)
    if not unknown.any():
        return catalog
    measure = ShardSizes(shards, storage)
    if lazily and counts[~unknown].any():
        sample_bytes = max(1, int(catalog.sizes.sum() // counts[~unknown].sum()))
        estimates = np.where(unknown, counts * sample_bytes, catalog.sizes)
        return replace(catalog, sizes=estimates, measure=measure)
    sizes = measure(np.arange(len(shards)))
    for number in np.flatnonzero(unknown).tolist():
        shards[number] = replace(shards[number], size=int(sizes[number]))
    _check_counts(shards)
    return replace(catalog, shards=shards, sizes=sizes)


def _check_counts(shards: Sequence[Shard]) -> None:
    """A plan's memory and time grow with the counts, so one that cannot be true is refused."""
    for shard in shards:
        count, size = shard.samples or 0, shard.inflated_size or shard.size
        if count > MOST_SAMPLES or (size is not None and count > max(size, _ALWAYS_PLAUSIBLE)):
            room = "" if size is None else f"this one has {size:,} bytes, and "
            raise DamageError(
                f"{redact(shard.url)} is said to hold {count:,} samples, but {room}the limit for a "
                f"shard is {MOST_SAMPLES:,}. Correct the file that gives the counts, or count the "
                "samples again with `wdsload index --force`."
            )
