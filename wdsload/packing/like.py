"""Following another dataset's order and shard boundaries, so that the two can be read in step."""

from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from wdsload.columns.saving import open_view
from wdsload.errors import SampleError, UsageError
from wdsload.format import ShardReader, unescape_key
from wdsload.packing.layout import Integers
from wdsload.packing.listing import text_hash
from wdsload.packing.records import Bad
from wdsload.storage import Storage, is_pipe, parent, redact


class Template:
    """The dataset that `like` names. It takes 17 bytes of memory a sample."""

    def __init__(self, source: Any, storage: Storage) -> None:
        view = open_view(source, storage)
        catalog = view.catalog
        self._shards, self._kept = catalog.shards, view.kept
        self._reader = ShardReader(storage)
        self.shuffled = catalog.shuffled
        self.folders = list({parent(s.url) for s in catalog.shards if not is_pipe(s.url)})
        self.where = redact(min(self.folders, default="the dataset"))
        hashes, ends = array("Q"), []
        for shard in range(len(self._shards)):
            hashes.extend(map(text_hash, self._keys_of(shard)))
            ends.append(len(hashes))
        self._ends = np.array(ends, np.int64)
        self.identity = xxh3_64_hexdigest(hashes, text_hash(str(ends)))
        self._positions = np.argsort(hashes)
        self._hashes = np.asarray(hashes)[self._positions]
        self._taken = np.zeros(len(hashes), bool)
        if len(twice := self._positions[1:][self._hashes[1:] == self._hashes[:-1]]):
            raise UsageError(
                f"{self.where} has the key {next(self._keys_at(twice))!r} more than once, so "
                "samples cannot be matched to it. Pack it again first, which makes keys distinct."
            )

    def place(self, key: str) -> tuple[str, int]:
        """The key as the dataset spells it, and its position. Each can be taken once."""
        for spelling in (key, unescape_key(key)):  # a table may hold a key that is escaped already
            wanted = np.uint64(text_hash(spelling))
            row = int(self._hashes.searchsorted(wanted))
            if row < len(self._hashes) and self._hashes[row] == wanted:
                position = int(self._positions[row])
                if self._taken[position]:
                    raise SampleError(f"the key {key!r} is repeated: an earlier sample has it too")
                self._taken[position] = True
                return spelling, position
        raise SampleError(f"the key {key!r} is extra: {self.where} has no such sample")

    def missing(self, allowed: bool) -> list[Bad]:
        """The dataset's samples that no sample has been placed at."""
        positions = np.flatnonzero(~self._taken)
        if len(positions) and not allowed:
            examples = ", ".join(map(repr, self._keys_at(positions[:5])))
            raise UsageError(
                f"Keys of {self.where} that are missing from the source: {len(positions):,}, such "
                f"as {examples}. Add those samples, or use --skip-bad (skip_bad=True) to go on "
                "without them and list them in a report."
            )
        return [Bad(key, "the key is missing from the source") for key in self._keys_at(positions)]

    def cuts(self) -> list[slice]:
        """The shards' boundaries among the samples that were placed."""
        ends = np.concatenate([[0], np.cumsum(self._taken)])[self._ends].tolist()
        return [slice(a, b) for a, b in zip([0, *ends], ends, strict=False) if a < b]

    def _keys_of(self, shard: int) -> list[str]:
        if (kept := self._kept) is None:
            return self._reader.keys(self._shards[shard])
        spans = list(kept.spans(int(kept.starts[shard]), int(kept.starts[shard + 1])))
        keys = self._reader.keys(self._shards[shard]) if spans else []
        return [keys[row] for span in spans for row in kept.rows(*span).tolist()]

    def _keys_at(self, positions: Integers) -> Iterator[str]:
        shards = np.searchsorted(self._ends, positions, "right")
        for shard in np.unique(shards).tolist():
            keys = self._keys_of(shard)
            # Counted from the shard's end, as negative indices are.
            yield from (keys[row] for row in (positions[shards == shard] - self._ends[shard]))
