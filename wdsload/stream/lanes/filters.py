"""The steps up to the last select() or compose(), run as a chain of generators within a lane."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from time import perf_counter
from typing import Any

from wdsload.errors import UsageError, WdsloadError
from wdsload.plan.hashing import derive
from wdsload.stream.lanes.reading import Group, chunk_length
from wdsload.stream.recipe import Recipe
from wdsload.stream.stages.base import Context, Stage
from wdsload.stream.stages.collate import Batched, Collator
from wdsload.stream.stages.deferred import resolve
from wdsload.stream.stages.functions import Compose, name_of
from wdsload.stream.stages.running import DROPPED, blame, run_own_stages, run_stages, working_copy
from wdsload.stream.stages.slots import private_memory
from wdsload.stream.stats import add_seconds
from wdsload.threads import Pool

Chunk = tuple[list[Any], Sequence[int]]  # records and their items


class Filters:
    def __init__(
        self, recipe: Recipe, pool: Pool, on_error: Callable[[WdsloadError, bool], None]
    ) -> None:
        """`on_error` raises, or notes a bad sample, which is then left out."""
        self._recipe = recipe
        self._pool = pool
        self._on_error = on_error
        self.seconds: dict[str, float] = {}

    def apply(self, values: Iterator[Any], key: int) -> Iterator[Any]:
        runs = groupby(self._recipe.filters, lambda step: isinstance(step, Stage) or step)
        skips = self._recipe.skips()
        for number, (_, steps) in enumerate(runs):
            run: list[Any] = list(steps)
            if isinstance(run[0], Stage):
                values = self._staged(run, values, derive(key, number) >> 2, skips)
                continue
            skips = self._recipe.skips() and isinstance(run[0], Compose)  # never a whole batch
            for step in run:
                apply = self._composed if isinstance(step, Compose) else self._batched
                values = apply(step, values)
        return values

    def through_own_stages(self, groups: Iterator[Group]) -> Iterator[Any]:
        """The samples of a mix, each through the stages of its source."""
        sources = self._recipe.sources
        stages = [source.stages for source in sources]
        if len(sources) == 1 and not stages[0]:
            return (record for group in groups for record in group.records)
        chunks = ((group.records, group.items) for group in groups)
        return self._in_threads(partial(run_own_stages, stages), chunks, [s.skips for s in sources])

    def _staged(
        self, stages: Sequence[Stage], values: Iterator[Any], item: int, skips: bool
    ) -> Iterator[Any]:
        def chunks(item: int) -> Iterator[Chunk]:
            for first in values:
                # Without threads, user code runs no sooner than it must, so its draws replay.
                more = chunk_length(first) - 1 if self._pool.size else 0
                chunk = [first, *islice(values, more)]
                yield chunk, range(item, item + len(chunk))
                item += len(chunk)

        return self._in_threads(partial(run_stages, stages), chunks(item), [skips])

    def _in_threads(
        self, run: Callable[..., None], chunks: Iterator[Chunk], skips_by_source: list[bool]
    ) -> Iterator[Any]:
        def run_chunk(chunk: Chunk) -> tuple[Chunk, dict[str, float]]:
            records, items = chunk
            values = list(map(working_copy, records))
            context = Context(self._recipe.seed, records, items, self._recipe.defers)
            run(values, range(len(records)), context)
            return (values, items), context.seconds

        for (results, items), seconds in self._pool.map(
            run_chunk, chunks, ahead=2 * self._pool.size
        ):
            add_seconds(self.seconds, seconds)
            for value, item in zip(results, items, strict=True):
                if isinstance(value, WdsloadError):
                    self._on_error(value, skips_by_source[item % len(skips_by_source)])
                elif value is not DROPPED:
                    yield value

    def _composed(self, step: Compose, values: Iterator[Any]) -> Iterator[Any]:
        name = name_of(getattr(step.function, "f", step.function))  # webdataset wraps its stages
        upstream = 0.0
        latest = None

        def inputs() -> Iterator[Any]:
            nonlocal upstream, latest
            started = perf_counter()
            for latest in values:
                upstream += perf_counter() - started
                yield resolve(latest) if self._recipe.defers else working_copy(latest)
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
                add_seconds(self.seconds, {name: perf_counter() - started - upstream})
                upstream = 0.0
                yield value
                started = perf_counter()
        except WdsloadError:
            raise
        except Exception as error:  # a generator that has raised is finished: nothing to skip to
            raise blame(error, f"compose({name})", True, latest) from error

    def _batched(self, step: Batched, values: Iterator[Any]) -> Iterator[Any]:
        while samples := list(islice(values, step.size)):
            if step.drop_last and len(samples) < step.size:
                return
            collator = Collator(samples, private_memory)
            yield step.collate(samples, collator, self._recipe.defers, self.seconds)
