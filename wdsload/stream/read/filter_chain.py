"""The steps up to the last select() or compose(), run as a chain of generators within a lane.

Unless the user's functions may run on threads, the caller's thread pulls this chain. Then they are
called in one order for any number of threads, so that a replay draws what the first run drew.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import groupby, islice
from time import perf_counter
from typing import Any

from wdsload.errors import UsageError, WdsloadError
from wdsload.format import Record
from wdsload.plan.hashing import derive
from wdsload.stream.bad_samples import BadSamples
from wdsload.stream.batch.batch import Batch, merged
from wdsload.stream.read.base import Assignment, RawBatch, chunk_length
from wdsload.stream.recipe import Recipe, is_user_code
from wdsload.stream.stages.base import Stage
from wdsload.stream.stages.collate import Batched
from wdsload.stream.stages.functions import GeneratorStage
from wdsload.stream.stages.runner import Runner
from wdsload.stream.stats import READING, add_seconds
from wdsload.stream.work.blame import with_sample_context
from wdsload.stream.work.caller import Caller
from wdsload.stream.work.context import Executor
from wdsload.stream.work.cores import stage_pool
from wdsload.transforms.callables import name_of

Chunk = tuple[Sequence[Any], Sequence[int]]  # records and their items
OnError = Callable[[WdsloadError, int], None]
Run = Callable[[Runner, list[Batch]], list[Batch]]
_FUNCTION_CHUNK = 8  # samples; a user's function may be slow, or make them large


class Filters:
    """Here a bad sample is left out, where later it would be replaced: no count is promised."""

    def __init__(self, recipe: Recipe, part: Assignment, caller: Caller) -> None:
        self.dropped: list[WdsloadError] = []
        self._recipe = recipe
        self._executor = Executor(
            stage_pool(part.threads),
            caller if part.threads else None,
            functions_on_threads=part.functions_on_threads,
            seeds_all=False,  # the lane has generators of its own
        )
        self._bad_samples = BadSamples(recipe)
        self._functions = sum(map(is_user_code, recipe.all_steps))
        self._charges = True
        self._seconds: dict[str, float] = {}
        self._counts = Counter[str]()

    def apply(self, records: Iterator[Any], key: int) -> Iterator[Record]:
        values = self._sound(records)
        runs = groupby(self._recipe.filters, lambda step: isinstance(step, Stage) or step)
        on_error: OnError = self._drop_of_any_source
        earlier: list[Any] = [stage for source in self._recipe.sources for stage in source.stages]
        for number, (_, steps) in enumerate(runs):
            run: list[Any] = list(steps)
            if isinstance(run[0], Stage):
                values = self._staged(earlier, run, values, derive(key, number) >> 2, on_error)
            elif isinstance(run[0], GeneratorStage):
                on_error = self._drop_of_any_source
                for step in run:
                    values = self._composed(step, values)
            else:
                on_error = _never_a_batch
                values = self._batched(run[0], values, derive(key, number))
            earlier = earlier + run
        return values

    def through_own_stages(self, batches: Iterator[RawBatch]) -> Iterator[Any]:
        """The samples of a mix, each through the stages of its source."""
        stages = [source.stages for source in self._recipe.sources]
        if stages == [()]:
            return (record for raw in batches for record in raw.records)

        def run(runner: Runner, parts: list[Batch]) -> list[Batch]:
            return runner.run_by_source(stages, parts)

        chunks = ((raw.records, raw.items) for raw in batches)
        if self._may_run_ahead([stage for own in stages for stage in own]):
            return self._in_chunks(chunks, run, None, self._drop)
        return self._in_chunks(chunks, None, run, self._drop)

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
        self._executor.pool.close()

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

    def _may_run_ahead(self, steps: Sequence[Any]) -> bool:
        return self._executor.functions_on_threads or not any(map(is_user_code, steps))

    def _staged(
        self,
        earlier: Sequence[Any],
        stages: Sequence[Stage],
        records: Iterator[Record],
        item: int,
        on_error: OnError,
    ) -> Iterator[Record]:
        def chunks(item: int) -> Iterator[Chunk]:
            for first in records:
                chunk = [first, *islice(records, self._chunk_length(first) - 1)]
                yield chunk, range(item, item + len(chunk))
                item += len(chunk)

        ahead = sum(self._may_run_ahead([*earlier, *stages[: n + 1]]) for n in range(len(stages)))
        first: Run | None = (lambda runner, b: runner.run(stages[:ahead], b)) if ahead else None
        return self._in_chunks(chunks(item), first, lambda r, b: r.run(stages[ahead:], b), on_error)

    def _chunk_length(self, first: Record) -> int:
        """Functions that share the lane's generators must draw in turn, sample by sample."""
        if self._functions > 1:
            return 1
        length = chunk_length(first)
        return min(_FUNCTION_CHUNK, length) if self._functions else length

    def _in_chunks(
        self, chunks: Iterator[Chunk], ahead: Run | None, in_order: Run | None, on_error: OnError
    ) -> Iterator[Record]:
        def start(chunk: Chunk) -> tuple[Runner, list[Batch], Sequence[int]]:
            runner = Runner(self._executor, self._recipe.seed)
            parts = runner.start(*chunk)
            return runner, ahead(runner, parts) if ahead else parts, chunk[1]

        pool, wait = self._executor.pool, self._executor.result
        started = pool.map(start, chunks, 2 * pool.size, wait) if ahead else map(start, chunks)
        for runner, parts, items in started:
            found: dict[int, Any] = {}
            for part in in_order(runner, parts) if in_order else parts:
                found.update(zip(part.places, part.as_records(), strict=True))
            runner.tally.add_to(self._seconds, self._counts)
            self.dropped += runner.tally.skipped if self._charges else []
            for place, item in enumerate(items):
                if place in runner.errors:
                    on_error(runner.errors[place], item)
                elif place in found:
                    yield found[place]

    def _composed(self, step: GeneratorStage, records: Iterator[Record]) -> Iterator[Record]:
        name = name_of(getattr(step.function, "f", step.function))  # webdataset wraps its stages
        upstream = 0.0
        latest = Record.of(None)

        def inputs() -> Iterator[Any]:
            nonlocal upstream, latest
            started = perf_counter()
            for latest in records:
                upstream += perf_counter() - started
                yield latest.value()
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
                yield latest.changed_to(value)
                started = perf_counter()
        except (WdsloadError, CancelledError):
            raise
        except Exception as error:  # a generator that has raised is finished: nothing to skip to
            raise with_sample_context(error, f"compose({name})", True, latest) from error

    def _batched(self, step: Batched, records: Iterator[Record], key: int) -> Iterator[Record]:
        while samples := list(islice(records, step.size)):
            if step.drop_last and len(samples) < step.size:
                return
            key, runner = derive(key), Runner(self._executor, self._recipe.seed)
            batch = step.collate(merged(runner.start(samples, [0] * len(samples))), key, runner)
            runner.tally.add_to(self._seconds, self._counts)
            yield from batch.as_records()


def _never_a_batch(error: WdsloadError, _item: int) -> None:
    raise error
