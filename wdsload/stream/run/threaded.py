"""One process's batches, built in the caller or on threads that work ahead of it."""

import math
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial

from wdsload.stream.read.base import Assignment, RawBatch, Reader
from wdsload.stream.recipe import Recipe
from wdsload.stream.run.batch_builder import BatchBuilder, BuiltBatch
from wdsload.stream.work.context import Executor
from wdsload.stream.work.cores import stage_pool, thread_setup
from wdsload.stream.work.memory import Allocate
from wdsload.stream.work.watchdog import start_watchdog
from wdsload.threads import Pool, Resources

_VARYING_SIZE = 8  # what a batch of varying size is taken to have


def build_batches(
    reader: Reader,
    part: Assignment,
    allocate: Allocate,
    makes_floats: bool,
    stop: Resources | None = None,
) -> Generator[BuiltBatch, None, None]:
    """With threads, whoever takes them must do so through `reader.caller.serving`.

    Closing `stop` ends the wait of another thread that is taking one.
    """
    recipe = reader.recipe
    with ExitStack() as cleanup:
        resources = Resources()
        reading_thread = Pool(1, "reader", prepare=thread_setup())
        cleanup.callback(reader.caller.clear)
        cleanup.callback(reading_thread.close)
        cleanup.callback(resources.close)
        cleanup.callback(reading_thread.closing.set)
        if part.threads or recipe.has_user_code:
            cleanup.enter_context(start_watchdog())
        executor = Executor(
            cleanup.enter_context(stage_pool(part.threads)),
            reader.caller if part.threads else None,
            allocate,
            functions_on_threads=part.functions_on_threads,
        )
        if stop:
            stop.add(executor.pool)
        builder, raws = (
            BatchBuilder(recipe, executor, makes_floats),
            reader.batches(part, resources),
        )
        if part.threads:
            yield from _ahead(recipe, builder, raws, executor, reading_thread)
        else:
            yield from map(builder.build, raws)


def _ahead(
    recipe: Recipe,
    builder: BatchBuilder,
    raws: Iterator[RawBatch],
    executor: Executor,
    reading_thread: Pool,
) -> Iterator[BuiltBatch]:
    """One thread of the pool builds each batch, and those that are idle help it."""

    def start_next() -> "Future[BuiltBatch] | None":
        read = partial(next, raws, None)
        filters_in_caller = recipe.filters and not executor.functions_on_threads
        raw = executor.in_caller(read) if filters_in_caller else read()
        return None if raw is None else executor.pool.submit(builder.build, raw)

    # Small batches need more of them under way to keep every thread busy.
    threads = executor.pool.size
    size = (recipe.batched.size or _VARYING_SIZE) if recipe.batched else 1
    ahead = max(2 + threads // 4, math.ceil(2 * threads / size))
    started = deque([reading_thread.submit(start_next)])
    is_first = size >= threads  # until it is built, nothing else may take the cores
    while building := executor.result(started.popleft()):
        if is_first:
            executor.result(building)
            is_first = False
        started += [reading_thread.submit(start_next) for _ in range(ahead - len(started))]
        yield executor.result(building)
