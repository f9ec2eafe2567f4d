"""What is known about a dataset before any shard is read."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

from wdsload.format.shard import Shard
from wdsload.storage import basename


@dataclass(eq=False)
class Catalog:
    shards: Sequence[Shard]
    counts: NDArray[np.int64] | None  # samples a shard; None if any shard is uncounted
    sizes: NDArray[np.int64]  # tar bytes a shard, inflated where known; 0 where unknown
    seekable: bool
    identities: Sequence[str] = field(repr=False)  # a shard's base name and digest
    shuffled: bool = False
    classes: list[str] | None = None
    fields: list[str] | None = None
    extra: Any = None
    counted_by: str | None = None  # the names of the files that gave the counts
    has_splits: bool = False  # its index spans splits that timm or Energon defines
    unlisted: Sequence[str] = ()  # shards beside the index that it leaves out on purpose
    # Set only if `sizes` are estimates: the true sizes of the shards with these numbers.
    measure: Callable[[NDArray[np.int64]], NDArray[np.int64]] | None = None

    @classmethod
    def of(cls, shards: Sequence[Shard], **facts: Any) -> "Catalog":
        counts = [shard.samples for shard in shards]
        return cls(
            shards,
            None if None in counts else np.array(counts, np.int64),
            np.array([shard.inflated_size or shard.size or 0 for shard in shards], np.int64),
            all(shard.seekable for shard in shards),
            [f"{basename(shard.url)}:{shard.digest or ''}" for shard in shards],
            **facts,
        )

    def named(self, names: Container[str]) -> list[Shard]:
        """The shards that have one of these base names."""
        return [self.shards[n] for n, name in enumerate(self.names) if name in names]

    @property
    def shuffled_runs(self) -> list[list[int]]:
        """Each run of shards that was shuffled as a whole, as its start and stop."""
        if self.shuffled:
            return [[0, len(self.shards)]]
        return list(self.extra.get("shuffled", ())) if isinstance(self.extra, dict) else []

    def were_shuffled_together(self, names: Container[str]) -> bool:
        numbers = [n for n, name in enumerate(self.names) if name in names]
        runs = self.shuffled_runs if numbers else []
        return any(start <= numbers[0] and numbers[-1] < stop for start, stop in runs)

    @property
    def names(self) -> list[str]:
        return [text.rpartition(":")[0] for text in self.identities]

    def true_sizes(self, numbers: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
        """Of these shards, or of all. Where `sizes` are estimates, each takes one request."""
        numbers = np.arange(len(self.sizes)) if numbers is None else numbers
        return self.measure(numbers) if self.measure else self.sizes[numbers]

    @property
    def digests(self) -> list[str]:
        """Each shard's digest, or "" for one that is not indexed."""
        return [text.rpartition(":")[2] for text in self.identities]

    @cached_property
    def fingerprint(self) -> str:
        """The same after the dataset moves. Saved states hold it, so it must never change."""
        digest = xxh3_64("\0".join(self.identities).encode("utf-8", "surrogatepass"))
        if self.counts is not None:
            digest.update(self.counts.astype("<i8").tobytes())
        return digest.hexdigest()
