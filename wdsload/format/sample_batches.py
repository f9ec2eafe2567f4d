"""Samples on their way into a shard go in batches, so that one native call serves many."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")
Samples = Sequence[tuple[str, Mapping[str, bytes]]]  # each a key and its fields

BATCH_BYTES = 2 << 20  # more would leave the CPU's cache between one step and the next
BATCH_SAMPLES = 512


def in_batches(
    items: Iterable[T], size_of: Callable[[T], int], most: int = BATCH_SAMPLES
) -> Iterator[list[T]]:
    """A batch ends with the item that brings it to `BATCH_BYTES`, or to `most` items."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= BATCH_BYTES or len(batch) == most:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def values_of(samples: Samples) -> list[bytes]:
    return [data for _, fields in samples for data in fields.values()]
