"""Cuts what a lane will need into blocks: the samples that one contiguous read brings."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from wdsload.plan.buffer import Piece
from wdsload.plan.hashing import Ints
from wdsload.plan.lines import BLOCK_BYTES, FEWEST_BLOCKS
from wdsload.storage import is_local
from wdsload.stream.read.buffer import Buffer
from wdsload.stream.source import Source

_FIRST_BLOCK_BYTES = 1 << 20  # blocks start small, so that the first batch comes soon
_LARGEST_ON_DISK = 16 << 20
_WORTH_A_SEEK = 1 << 20  # a shorter gap is read through
_MOST_ITEMS = 1 << 16


class Prefetcher(Protocol):
    """Puts one source's samples into a lane's buffer, each under its position on the line."""

    def read_ahead(self) -> None: ...

    def fill(self, buffer: Buffer, last: int) -> None:
        """Adds every sample up to position `last`, and maybe more."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Block:
    shard: int
    rows: Ints  # sorted; a row stands once for each position that it fills
    positions: Ints
    bytes: int  # an estimate


def blocks_of(source: Source, pieces: Iterable[Piece]) -> Iterator[Block]:
    stored = source.stored
    positions = samples = np.empty(0, np.int64)  # waiting for the rest of their block
    issued = 0
    # A bucket serves many small blocks at once. A disk's cost the same Python, whatever their size.
    is_on_disk = all(is_local(shard.url) for shard in source.catalog.shards[:1])
    largest = _LARGEST_ON_DISK if is_on_disk else BLOCK_BYTES
    # Small data has small blocks, and the jump from one to another must not be read through.
    # The gaps that a filter or weights leave within a block should be.
    usual_gap = stored.bytes // max(1, len(source.view.selection))
    is_sparse = source.view.kept is not None or source.weights is not None
    repeats = source.echo * source.population.parts  # of a row
    longest_gap = max(stored.bytes // (2 * FEWEST_BLOCKS), 4 * usual_gap * is_sparse)
    longest_gap = min(_WORTH_A_SEEK, longest_gap)

    def cut(final: bool) -> Iterator[Block]:
        nonlocal positions, samples, issued
        shards = stored.shard_of(samples)
        steps = np.diff(samples)
        gaps = (steps - 1) * stored.sample_bytes[shards[1:]]
        breaks = np.flatnonzero((np.diff(shards) != 0) | (steps < 0) | (gaps > longest_gap)) + 1
        start = 0
        for stop in [*breaks.tolist(), len(samples)]:
            while start < stop:
                shard = int(shards[start])
                size = int(stored.sample_bytes[shard])
                target = min(largest, max(_FIRST_BLOCK_BYTES, issued // 4))
                rows = max(1, min(target // (size * source.growth), _MOST_ITEMS // repeats))
                end = stop
                if samples[stop - 1] - samples[start] >= rows + rows // 2:  # leave no sliver
                    end = start + int(np.searchsorted(samples[start:stop], samples[start] + rows))
                elif stop == len(samples) and not final:
                    break
                span = int(samples[end - 1] - samples[start] + 1) * size
                span = max(span, (end - start) // repeats * size * source.growth)
                issued += span
                yield Block(
                    shard, samples[start:end] - stored.starts[shard], positions[start:end], span
                )
                start = end
        positions, samples = positions[start:], samples[start:]

    for new_positions, items in pieces:
        chosen = source.stored_numbers(source.population.sample_of(items))
        positions = np.concatenate([positions, new_positions])
        samples = np.concatenate([samples, chosen])
        yield from cut(final=len(samples) > 2 * _MOST_ITEMS)
    yield from cut(final=True)
