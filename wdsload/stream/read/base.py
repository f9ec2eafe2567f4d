"""The Reader: turns a position into raw batches.

An epoch is cut into *lanes*: one for each worker of each rank, unless `lanes=` fixes their number.
Batch `g` comes from lane `g % lanes`. A Reader says where a loop starts and how many steps it has,
and yields one process's batches from there, with every field still encoded. Starting and resuming
are the same call: a fresh epoch is a position with no steps done.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from wdsload.codecs.parts import Part
from wdsload.errors import UsageError, WdsloadError
from wdsload.format import Record
from wdsload.plan.epoch import Position, continue_on
from wdsload.plan.schedule import Layout, Schedule
from wdsload.stream.bad_samples import Candidates
from wdsload.stream.batch.columns import Column
from wdsload.stream.read.prefetch import ReadCache
from wdsload.stream.recipe import Recipe
from wdsload.stream.stages.collate import Batched
from wdsload.stream.work.caller import Caller
from wdsload.threads import Resources

_CHUNK_BYTES = 1 << 19
_PHOTOS = 16  # in a chunk
_SAMPLE_OVERHEAD = 1024  # about what a dict and its key take in memory

B = TypeVar("B", bound="Steps")


@dataclass(frozen=True)
class Assignment:
    """One process's part of an epoch: each `workers`th step of a rank, from `position` on."""

    position: Position
    rank: int
    worker: int = 0
    workers: int = 1
    threads: int = 0
    in_caller: bool = False  # no threads at all, not even to read ahead from a disk
    single_steps: bool = False  # an unbatched stream must not take several steps together
    functions_on_threads: bool = False  # the user's too, and not only our stages

    @property
    def layout(self) -> Layout:
        return self.position.legs[-1].layout

    @property
    def lanes_of_rank(self) -> int:
        return self.layout.lanes // self.layout.world_size


@dataclass
class RawBatch:
    """The samples of one batch, or of a few steps of an unbatched stream, still encoded."""

    lane: int
    records: Sequence[Any]  # a Table, or Records; a damaged sample is its error
    items: list[int]  # seed each record's random draws, and say which source it is from
    spares: Callable[[int], Candidates]  # from a seed to samples that may be repeated as padding
    is_padding: bool = False  # a step with no records, to be filled by one repeat
    is_matched: bool = False  # its samples were chosen to go together, which spares do not
    source: int = 0  # if the sources give whole batches: which one, whose recipe the items are of
    replayed: int = 0  # steps that were passed over to resume, in a batch that holds nothing else
    dropped: list[WdsloadError] = field(default_factory=list)  # bad samples that filters lost
    seconds: dict[str, float] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)


class Steps(Protocol):
    """What a Reader may know of a batch that has been built."""

    column: Column
    replayed: int


class Lane(Protocol):
    def take(self, count: int) -> RawBatch:
        """The next `count` samples; fewer only at the lane's end."""


class Reader(ABC):
    """One lives as long as its Dataset or Loader. Each process that gets it reads for itself."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._cache = ReadCache(recipe)

    @property
    def caller(self) -> Caller:
        return self._cache.caller

    @property
    @abstractmethod
    def epoch_items(self) -> int:
        """What an epoch emits over all ranks. Raises UncountedError if that is not known."""

    @abstractmethod
    def batches(self, part: Assignment, resources: Resources) -> Generator[RawBatch, None, None]:
        """What it opens goes into `resources`, which another thread may close to stop it."""

    def layout(self, world_size: int, workers: int) -> Layout:
        recipe, readers = self.recipe, world_size * max(1, workers)
        if recipe.lanes and recipe.lanes % readers:
            raise UsageError(
                f"lanes={recipe.lanes} cannot be shared evenly by {world_size} rank(s) x "
                f"{max(1, workers)} worker(s). Choose a multiple of {readers}, or leave lanes out."
            )
        batched = recipe.batched or Batched(1, even=recipe.even)
        lanes, fixed = recipe.lanes or readers, recipe.lanes is not None
        return Layout(world_size, lanes, batched.size, batched.drop_last, batched.even, fixed)

    def start(self, position: Position, layout: Layout, rank: int) -> tuple[Position, int | None]:
        """`position` as it goes on with `layout`, and the steps left to `rank`, if known."""
        position, schedule = continue_on(layout, position, self.epoch_items)
        return position, len(schedule.batches_of(rank, position.legs[-1].done))

    def next_epoch(self, position: Position) -> Position:
        """Where the next epoch starts, once the loop that began at `position` has ended."""
        return position.at_epoch(position.epoch + 1)

    def length(self, rank: int, world_size: int, workers: int) -> int:
        """The steps that a rank takes in a whole epoch."""
        schedule = Schedule(self.epoch_items, self.layout(world_size, workers))
        return len(schedule.batches_of(rank, 0))

    def keys(self, position: Position, rank: int) -> list[Any]:
        """Those of a rank's next step. `position` is in mid-epoch, or has come from `start`."""
        raise UsageError(
            "This stream is uncounted, so only reading it shows what a step holds. Add an index "
            "with `wdsload index`, and use where() in place of select()."
        )

    def without_replayed(self, batches: Iterator[B], part: Assignment) -> Iterator[B]:
        """Leaves out the steps before the position, for a reader that cannot start right there."""
        return batches

    def close(self) -> None:
        """Lets go of what is kept from one epoch to the next."""
        self._cache.clear()

    def _scheduled(
        self,
        schedule: Schedule,
        part: Assignment,
        open_lane: Callable[[int], Lane],
        spares: Callable[[int], Candidates],
    ) -> Iterator[RawBatch]:
        """Takes each batch of the schedule from its lane. Lanes are opened when first needed."""
        done = part.position.legs[-1].done
        batches = schedule.batches_of(part.rank, done)[part.worker :: part.workers]
        lanes: dict[int, Lane] = {}
        index, together = 0, 1
        while index < len(batches):
            number, size = batches[index] % part.layout.lanes, schedule.size(batches[index])
            # The last step may be padding, so it is never taken together with others.
            steps = max(1, min(together, len(batches) - index - 1)) if size else 1
            index += steps
            if not size:
                yield RawBatch(number, [], [], spares, is_padding=True)
                continue
            if number not in lanes:
                lanes[number] = open_lane(number)
            raw = lanes[number].take(size * steps)
            together = self._steps_together(raw, part, together)
            yield raw

    def _steps_together(self, raw: RawBatch, part: Assignment, so_far: int) -> int:
        """An unbatched stream takes small samples many at a time, where no order is at stake."""
        recipe = self.recipe
        if recipe.batched or part.single_steps or part.lanes_of_rank > part.workers:
            return 1
        longest = chunk_length(raw.records[0]) if raw.records else 1
        if not recipe.all_steps:  # nothing is decoded, so nothing grows
            longest *= 4
        return min(2 * so_far, longest, 16 if recipe.has_user_code else longest)


def size_of(record: Any) -> int:
    values = record.values if isinstance(record, Record) else ()
    stored = (value.data if type(value) is Part else value for value in values)
    return _SAMPLE_OVERHEAD + sum([len(value) for value in stored if type(value) is bytes])


def chunk_length(record: Any) -> int:
    """How many samples like this one to handle at a time: they go together, to save calls."""
    size = size_of(record)
    if size == _SAMPLE_OVERHEAD:  # decoded already, and so of any size
        return 1
    return max(1, _CHUNK_BYTES // size, min(_PHOTOS, _PHOTOS * _CHUNK_BYTES // 4 // size))
