"""The steps up to the last select() or compose(), run as a chain of generators within a lane."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby, islice
from time import perf_counter
from typing import Any

from wdsload.errors import UsageError, WdsloadError
from wdsload.format import ENTRY_POINTS
from wdsload.plan.hashing import derive
from wdsload.stream.bad_samples import BadSamples
from wdsload.stream.read.base import RawBatch, chunk_length
from wdsload.stream.recipe import Recipe
from wdsload.stream.run.cores import stage_pool
from wdsload.stream.run.watchdog import watched
from wdsload.stream.stages.base import Context, Stage
from wdsload.stream.stages.blame import blame
from wdsload.stream.stages.collate import Batched, Collator
from wdsload.stream.stages.deferred import resolve
from wdsload.stream.stages.functions import GeneratorStage
from wdsload.stream.stages.running import DROPPED, run_own_stages, run_stages, working_copy
from wdsload.stream.stages.slots import private_memory
from wdsload.stream.stats import READING, add_seconds
from wdsload.transforms.callables import name_of

Chunk = tuple[list[Any], Sequence[int]]  # records and their items
OnError = Callable[[WdsloadError, int], None]


class Filters:
    """Here a bad sample is left out, where later it would be replaced: no count is promised."""

    def __init__(self, recipe: Recipe, threads: int) -> None:
        self.dropped: list[WdsloadError] = []
        self._recipe = recipe
        self._pool = stage_pool(threads)
        self._bad_samples = BadSamples(recipe)
        self._charges = True
        self._seconds: dict[str, float] = {}
        self._counts = Counter[str]()

    def apply(self, records: Iterator[Any], key: int) -> Iterator[Any]:
        values = self._sound(records)
        runs = groupby(self._recipe.filters, lambda step: isinstance(step, Stage) or step)
        on_error: OnError = self._drop_of_any_source
        for number, (_, steps) in enumerate(runs):
            run: list[Any] = list(steps)
            if isinstance(run[0], Stage):
                values = self._staged(run, values, derive(key, number) >> 2, on_error)
                continue
            on_error = (
                self._drop_of_any_source if isinstance(run[0], GeneratorStage) else _never_a_batch
            )
            for step in run:
                if isinstance(step, GeneratorStage):
                    values = self._composed(step, values)
                else:
                    values = self._batched(step, values, derive(key, number))
        return values

    def through_own_stages(self, batches: Iterator[RawBatch]) -> Iterator[Any]:
        """The samples of a mix, each through the stages of its source."""
        stages = [source.stages for source in self._recipe.sources]
        if stages == [()]:
            return (record for raw in batches for record in raw.records)
        chunks = ((raw.records, raw.items) for raw in batches)
        return self._in_threads(partial(run_own_stages, stages), chunks, self._drop)

    def timed(self, reads: Iterator[Any]) -> Iterator[Any]:
        started = perf_counter()
        for value in reads:
            add_seconds(self._seconds, {READING: perf_counter() - started})
            yield value
            started = perf_counter()

    def hand_over(self, raw: RawBatch) -> None:
        """Moves what has been noted since the last batch into this one."""
        raw.dropped, raw.seconds, raw.counts = self.dropped, self._seconds, self._counts
        self.dropped, self._seconds, self._counts = [], {}, Counter()

    @contextmanager
    def uncharged(self) -> Iterator[None]:
        """For bad samples that an earlier run has counted."""
        self._charges = False
        yield
        self._charges = True

    def close(self) -> None:
        self._pool.close()

    def _drop(self, error: WdsloadError, item: int | None) -> None:
        self._bad_samples.check(error, item)
        if self._charges:
            self.dropped.append(error)
            self._bad_samples.check_count(error, len(self.dropped))

    def _drop_of_any_source(self, error: WdsloadError, _item: int) -> None:
        self._drop(error, None)

    def _sound(self, records: Iterator[Any]) -> Iterator[Any]:
        for record in records:
            if isinstance(record, WdsloadError):
                self._drop(record, None)
            else:
                yield record

    def _staged(
        self, stages: Sequence[Stage], values: Iterator[Any], item: int, on_error: OnError
    ) -> Iterator[Any]:
        def chunks(item: int) -> Iterator[Chunk]:
            for first in values:
                # Without threads, user code runs no sooner than it must, so its draws replay.
                more = chunk_length(first) - 1 if self._pool.size else 0
                chunk = [first, *islice(values, more)]
                yield chunk, range(item, item + len(chunk))
                item += len(chunk)

        return self._in_threads(partial(run_stages, stages), chunks(item), on_error)

    def _in_threads(
        self, run: Callable[..., None], chunks: Iterator[Chunk], on_error: OnError
    ) -> Iterator[Any]:
        def run_chunk(chunk: Chunk) -> tuple[list[Any], Context]:
            context = Context(self._recipe.seed, *chunk, self._recipe.defers)
            values = list(map(working_copy, context.records))
            with watched(context):
                run(values, range(len(values)), context)
            return list(map(_with_entry_points, values, context.records)), context

        for values, context in self._pool.map(run_chunk, chunks, ahead=2 * self._pool.size):
            add_seconds(self._seconds, context.seconds)
            self._counts.update(context.counts)
            self.dropped += context.skipped if self._charges else []
            for value, item in zip(values, context.items, strict=True):
                if isinstance(value, WdsloadError):
                    on_error(value, item)
                elif value is not DROPPED:
                    yield value

    def _composed(self, step: GeneratorStage, values: Iterator[Any]) -> Iterator[Any]:
        name = name_of(getattr(step.function, "f", step.function))  # webdataset wraps its stages
        upstream = 0.0
        latest = None

        def inputs() -> Iterator[Any]:
            nonlocal upstream, latest
            started = perf_counter()
            for latest in values:
                upstream += perf_counter() - started
                yield resolve(working_copy(latest)) if self._recipe.defers else working_copy(latest)
                started = perf_counter()
            upstream += perf_counter() - started

        try:
            started = perf_counter()
            outputs = step.function(inputs())
            if not hasattr(outputs, "__iter__"):
                raise UsageError(
                    f"compose({name}) needs a function that takes an iterator and yields values, "
                    f"but it returned {outputs!r}. For one value in and one out, use map()."
                )
            for value in outputs:
                add_seconds(self._seconds, {name: perf_counter() - started - upstream})
                upstream = 0.0
                yield value
                started = perf_counter()
        except WdsloadError:
            raise
        except Exception as error:  # a generator that has raised is finished: nothing to skip to
            raise blame(error, f"compose({name})", True, latest) from error

    def _batched(self, step: Batched, values: Iterator[Any], key: int) -> Iterator[Any]:
        while samples := list(map(working_copy, islice(values, step.size))):
            if step.drop_last and len(samples) < step.size:
                return
            collator = Collator(samples, private_memory)
            draws = f"collate/{(key := derive(key))}".encode()
            yield step.collate(samples, collator, self._recipe.defers, self._seconds, draws)


def _with_entry_points(value: Any, record: Any) -> Any:
    """A transform() further on finds them in the value, which is its record."""
    if type(value) is dict is type(record) and ENTRY_POINTS in record:
        return value | {ENTRY_POINTS: record[ENTRY_POINTS]}
    return value


def _never_a_batch(error: WdsloadError, _item: int) -> None:
    raise error
