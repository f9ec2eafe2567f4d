"""Turns a raw batch into what is delivered: runs the stages on threads, pads, and collates."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from wdsload.errors import WdsloadError
from wdsload.stream.bad_samples import BadSamples, Candidates
from wdsload.stream.read.base import RawBatch, chunk_length
from wdsload.stream.recipe import Recipe
from wdsload.stream.run.watchdog import watched
from wdsload.stream.stages.base import Context
from wdsload.stream.stages.collate import Batched, Collator
from wdsload.stream.stages.deferred import resolve
from wdsload.stream.stages.running import is_error, run_own_stages, run_stages, working_copy
from wdsload.stream.stages.slots import Allocate, Slots
from wdsload.stream.stats import add_seconds
from wdsload.threads import Pool

_PHOTOS_TOGETHER = 32  # in one call of a stage
_POLL_SECONDS = 0.1


@dataclass
class BuiltBatch:
    """One batch, or a few steps of an unbatched stream, with what statistics need to know."""

    lane: int
    values: list[Any]  # one for each step
    samples: int = 0
    padded: list[int] = field(default_factory=list)  # the samples that are repeats
    skipped: list[WdsloadError] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    replayed: int = 0


class BatchBuilder:
    """`leave_deferred` leaves Normalize for the copy to a device to apply."""

    def __init__(
        self, recipe: Recipe, pool: Pool, allocate: Allocate, leave_deferred: bool
    ) -> None:
        self.recipe = recipe
        self.pool = pool
        self.allocate = allocate
        self._leave_deferred = leave_deferred
        self._bad_samples = BadSamples(recipe)
        # Filters come after a source's own stages, so the reader has run those too.
        self._own_stages = [] if recipe.filters else [source.stages for source in recipe.sources]
        self.has_stages = bool(recipe.sample_stages or any(self._own_stages))

    def run_stages(self, values: list[Any], rows: Sequence[int], context: Context) -> None:
        if self.has_stages:
            with watched(context):
                run_own_stages(self._own_stages, values, rows, context)
                run_stages(self.recipe.sample_stages, values, rows, context)

    def finish(self, raw: RawBatch, values: list[Any], slots: Slots | None) -> BuiltBatch:
        """`values` are what the stages made of the records."""
        recipe = self.recipe
        built = BuiltBatch(
            raw.lane, values, len(values), [], raw.dropped, raw.seconds, raw.counts, raw.replayed
        )
        if raw.is_padding:
            raw.records, raw.items, built.samples, built.padded = [None], [0], 1, [0]
            values.append(self._bad_samples.first_good(raw.spares(raw.lane), self._repeat, None))
        elif not values:
            return built
        elif any(issubclass(kind, WdsloadError) for kind in set(map(type, values))):
            self._replace_bad(raw, built)
            slots = None  # the repeats do not lie in them
        if recipe.batched:
            built.values = [self._collate(recipe.batched, raw, built, slots)]
        if recipe.defers and not self._leave_deferred:
            built.values = resolve(built.values)
        return built

    def _replace_bad(self, raw: RawBatch, built: BuiltBatch) -> None:
        values, filtered = built.values, bool(self.recipe.filters)
        built.padded = [row for row, value in enumerate(values) if is_error(value)]
        for row in built.padded:
            self._bad_samples.check(values[row], None if filtered else raw.items[row])
            built.skipped.append(values[row])
        good = [row for row, value in enumerate(values) if not is_error(value)]
        if raw.is_matched and not good:  # one spare is within any budget, and of one size
            del values[1:], built.padded[1:]
            built.samples = 1
        for turn, row in enumerate(built.padded):
            # Unbatched steps are grouped anyhow, so a neighbour would differ after a resume.
            # Behind a filter a neighbour is decoded, and running it again could change it in place.
            candidates: Candidates
            if good and self.recipe.batched and not filtered:
                rotated = good[turn % len(good) :] + good[: turn % len(good)]
                candidates = ((raw.records[n], raw.items[n]) for n in rotated)
            else:
                candidates = raw.spares(raw.items[row])
            values[row] = self._bad_samples.first_good(candidates, self._repeat, values[row])

    def _repeat(self, record: Any, item: int) -> Any:
        """One sample through the stages, marked as padding."""
        values = [working_copy(record) | {"__padding__": True} if type(record) is dict else record]
        self.run_stages(
            values, [0], Context(self.recipe.seed, [record], [item], self.recipe.defers)
        )
        return values[0]

    def _collate(
        self, batched: Batched, raw: RawBatch, built: BuiltBatch, slots: Slots | None
    ) -> Any:
        recipe, collator = self.recipe, Collator(raw.records, self.allocate, slots)
        context = Context(recipe.seed, [collator.place], raw.items, recipe.defers)
        context.seconds, context.counts = built.seconds, built.counts
        with watched(context):
            draws = context.draw_name("collate", 0)
            batches = [batched.collate(built.values, collator, recipe.defers, built.seconds, draws)]
            run_stages(recipe.batch_stages, batches, [0], context)
        if is_error(batches[0]):  # a whole batch has nothing to stand in for it
            raise batches[0]
        return batches[0]


class PendingBatch:
    """A batch under way. Each thread takes chunks of its rows until none is left."""

    def __init__(self, builder: BatchBuilder, raw: RawBatch) -> None:
        self._builder = builder
        self._raw = raw
        self._values = list(map(working_copy, raw.records))
        self._contexts: list[Context] = []
        rows, batched = len(raw.records), builder.recipe.batched
        self._slots = Slots(rows, builder.allocate) if batched and not batched.collate_fn else None
        tasks, length = 1, max(1, rows)
        if rows and builder.has_stages:
            tasks = max(1, min(builder.pool.size, rows))
            length = chunk_length(raw.records[0], _PHOTOS_TOGETHER)
        self._chunks = iter(_chunks(rows, length, tasks))
        self._unfinished = count(tasks - 1, -1)
        self._tasks: list[Future[BuiltBatch | None]] = [
            builder.pool.submit(self._work) for _ in range(tasks)
        ]

    def wait(self) -> None:
        """Until it is built, or the pool closes."""
        while wait(self._tasks, _POLL_SECONDS).not_done and not self._builder.pool.closing.is_set():
            pass

    def result(self) -> BuiltBatch:
        tasks, self._tasks = self._tasks, []
        return next(filter(None, [task.result() for task in tasks]))

    def _work(self) -> BuiltBatch | None:
        """The task that ends last finishes the batch."""
        builder, raw, recipe = self._builder, self._raw, self._builder.recipe
        context = Context(recipe.seed, raw.records, raw.items, recipe.defers, slots=self._slots)
        if builder.pool.size > 1:
            context.pool = builder.pool
        self._contexts.append(context)
        for rows in self._chunks:
            if builder.pool.closing.is_set():
                return BuiltBatch(raw.lane, [])
            builder.run_stages(self._values, rows, context)
        if next(self._unfinished):
            return None
        for context in self._contexts:
            add_seconds(raw.seconds, context.seconds)
            raw.counts.update(context.counts)
            raw.dropped += context.skipped
        return builder.finish(raw, self._values, self._slots)


def _chunks(rows: int, longest: int, tasks: int) -> list[range]:
    """They get shorter toward the end, so that the tasks end together."""
    chunks, start = [], 0
    while start < rows:
        stop = start + min(longest, -((start - rows) // tasks))
        chunks.append(range(start, stop))
        start = stop
    return chunks
