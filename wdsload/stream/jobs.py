"""Turns one group of encoded samples into what is delivered, on as many threads as there are."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from wdsload.errors import SampleError, WdsloadError
from wdsload.stream.budget import check_skippable
from wdsload.stream.lanes.reading import Group, chunk_length
from wdsload.stream.recipe import Recipe
from wdsload.stream.stages.base import Context
from wdsload.stream.stages.collate import Batched, Collator
from wdsload.stream.stages.deferred import resolve
from wdsload.stream.stages.running import (
    is_error,
    run_own_stages,
    run_stages,
    working_copy,
)
from wdsload.stream.stages.slots import Allocate, Slots
from wdsload.stream.stats import add_seconds
from wdsload.threads import Pool


@dataclass
class Delivery:
    """One batch, or a few steps of an unbatched stream."""

    lane: int
    values: list[Any]  # one for each step
    samples: int = 0
    padded: list[int] = field(default_factory=list)  # the samples that are repeats
    skipped: list[WdsloadError] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    replayed: int = 0


@dataclass(frozen=True)
class Workshop:
    """What the jobs of one run share."""

    recipe: Recipe
    pool: Pool
    allocate: Allocate
    leave_deferred: bool  # for the copy to a device to resolve
    spares: Callable[[int], Any]  # from a key to a generator of (record, item), to pad with


def _chunks(rows: int, longest: int, tasks: int) -> list[range]:
    """They get shorter toward the end, so that the tasks end together."""
    chunks, start = [], 0
    while start < rows:
        stop = start + min(longest, -((start - rows) // tasks))
        chunks.append(range(start, stop))
        start = stop
    return chunks


class Job:
    def __init__(self, shop: Workshop, group: Group) -> None:
        self._shop = shop
        self._recipe = recipe = shop.recipe
        self._group = group
        self._own_stages = [source.stages for source in recipe.sources] if recipe.counted else []
        self._values = list(map(working_copy, group.records))
        self._seconds: list[dict[str, float]] = []
        self._slots = None
        if recipe.batched and not recipe.batched.collate_fn:
            self._slots = Slots(len(group.records), shop.allocate)

        rows = len(group.records)
        tasks, length = 1, max(1, rows)
        if rows and (recipe.sample_stages or any(self._own_stages)):
            tasks = max(1, min(shop.pool.size, rows))
            length = chunk_length(group.records[0])
        # Each task takes chunks until none is left, so that a slow sample holds up no other.
        self._chunks = iter(_chunks(rows, length, tasks))
        self._unfinished = count(tasks - 1, -1)
        self._tasks: list[Future[Delivery | None]] = [
            shop.pool.submit(self._work) for _ in range(tasks)
        ]

    def wait(self) -> None:
        for task in self._tasks:
            task.exception()

    def result(self) -> Delivery:
        tasks, self._tasks = self._tasks, []
        return next(filter(None, [task.result() for task in tasks]))

    def _work(self) -> Delivery | None:
        """The task that ends last finishes the job."""
        group, shop = self._group, self._shop
        context = Context(
            self._recipe.seed, group.records, group.items, self._recipe.defers, slots=self._slots
        )
        if shop.pool.size > 1:
            context.pool = shop.pool
        self._seconds.append(context.seconds)
        for rows in self._chunks:
            if shop.pool.closing.is_set():
                return Delivery(group.lane, [])
            self._run(self._values, rows, context)
        return None if next(self._unfinished) else self._finish()

    def _run(
        self,
        values: list[Any],
        rows: range,
        context: Context,
    ) -> None:
        run_own_stages(self._own_stages, values, rows, context)
        if self._recipe.sample_stages:
            run_stages(self._recipe.sample_stages, values, rows, context)

    def _finish(self) -> Delivery:
        group, recipe, values = self._group, self._recipe, self._values
        done = Delivery(group.lane, values, len(values), [], group.dropped, group.seconds)
        for seconds in self._seconds:
            add_seconds(done.seconds, seconds)
        if group.is_padding:
            group.records, group.items, done.samples, done.padded = [None], [0], 1, [0]
            values.append(self._repeat(self._shop.spares(group.lane), None))
        elif not values:
            done.replayed = group.replayed
            return done
        elif any(issubclass(kind, WdsloadError) for kind in set(map(type, values))):
            self._replace_bad(done)
        if recipe.batched:
            done.values = [self._batch(recipe.batched, done.seconds)]
        if recipe.defers and not self._shop.leave_deferred:
            done.values = resolve(done.values)
        return done

    def _replace_bad(self, done: Delivery) -> None:
        records, items, values = self._group.records, self._group.items, self._values
        done.padded = [row for row, value in enumerate(values) if is_error(value)]
        for row in done.padded:
            check_skippable(values[row], self._recipe.skips(items[row]))
            done.skipped.append(values[row])
        good = [row for row, value in enumerate(values) if not is_error(value)]
        for turn, row in enumerate(done.padded):
            # Unbatched groups are cut anywhere, so a neighbour would not be the same after resume.
            # Behind a filter a neighbour is decoded, and running it again could change it in place.
            if good and self._recipe.batched and not self._recipe.filters:
                turn %= len(good)
                stand_ins: Any = ((records[n], items[n]) for n in good[turn:] + good[:turn])
            else:
                stand_ins = self._shop.spares(items[row])
            values[row] = self._repeat(stand_ins, values[row])

    def _repeat(self, candidates: Any, replacing: WdsloadError | None) -> Any:
        """The first candidate that passes the stages, marked as padding."""
        value: Any = replacing
        stand_ins: Iterator[tuple[Any, int]]
        with closing(candidates) as stand_ins:
            for record, item in stand_ins:
                values = [
                    working_copy(record) | {"__padding__": True} if type(record) is dict else record
                ]
                context = Context(self._recipe.seed, [record], [item], self._recipe.defers)
                self._run(values, range(1), context)
                if not is_error(value := values[0]):
                    return value
                check_skippable(value, self._recipe.skips(item))
        raise SampleError(f"No good sample was found to repeat as padding. {replacing or value}")

    def _batch(self, batched: Batched, seconds: dict[str, float]) -> Any:
        recipe = self._recipe
        collator = Collator(self._group.records, self._shop.allocate, self._slots)
        batches = [batched.collate(self._values, collator, recipe.defers, seconds)]
        context = Context(
            recipe.seed, [collator.place], self._group.items, recipe.defers, seconds=seconds
        )
        run_stages(recipe.batch_stages, batches, range(1), context)
        if is_error(batches[0]):  # a whole batch has nothing to stand in for it
            raise batches[0]
        return batches[0]
