"""The order of shards whose samples nobody has counted. It can only be found while reading."""

import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from wdsload.plan.hashing import derive, permutation
from wdsload.plan.planner import Shuffle

T = TypeVar("T")

_SAMPLE_OVERHEAD = 1024  # what a sample takes in the buffer beside its fields


class ShardPart(NamedTuple):
    """Every `stride`th sample of a shard, from the `first`."""

    shard: int
    first: int
    stride: int


def place_in_pass(lane: int, lanes: int, pass_number: int) -> int:
    """Lanes swap shares of the data at each pass, so that none keeps the short end."""
    return (lane + pass_number) % lanes


def shard_parts(
    shards: int, seed: int | None, pass_number: int, lane: int, lanes: int
) -> list[ShardPart]:
    """What a lane reads in one pass. With no seed, the shards keep their order."""
    order = list(range(shards))
    if seed is not None:
        order = permutation(shards, derive("shards", seed, pass_number)).tolist()
    place = place_in_pass(lane, lanes, pass_number)
    if shards >= lanes:
        return [ShardPart(shard, 0, 1) for shard in order[place::lanes]]
    turn, which = divmod(place, shards)
    return [ShardPart(order[which], turn, len(range(which, lanes, shards)))]


def through_buffer(
    samples: Iterable[T], bytes_of: Callable[[T], int | None], shuffle: Shuffle, echo: int, key: int
) -> Iterator[T]:
    """Each sample `echo` times, shuffled. One with no size is not held, and comes at once."""
    held: list[list[Any]] = []  # each entry, [sample, size, copies left], stands once a copy
    used = 0
    draw = random.Random(key).random  # the one method whose results Python promises to keep

    def pop() -> Any:
        nonlocal used
        place = int(draw() * len(held))
        entry, held[place] = held[place], held[-1]
        held.pop()
        entry[2] -= 1
        if not entry[2]:
            used -= entry[1]
        return entry[0]

    for sample in samples:
        if (size := bytes_of(sample)) is None:
            yield sample
            continue
        size = 1 if shuffle.in_samples else size + _SAMPLE_OVERHEAD
        held += [[sample, size, echo]] * echo
        used += size
        while used > shuffle.amount:
            yield pop()
    while held:
        yield pop()
