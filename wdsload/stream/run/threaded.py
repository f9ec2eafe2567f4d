"""One process's batches, built in the caller or on threads that work ahead of it."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack
from itertools import count

from wdsload.plan.hashing import derive
from wdsload.stream.read.base import Assignment, RawBatch, Reader
from wdsload.stream.run.batch_builder import BatchBuilder, BuiltBatch, PendingBatch
from wdsload.stream.run.cores import stage_pool, thread_setup
from wdsload.stream.run.seeding import seeded
from wdsload.stream.run.watchdog import start_watchdog
from wdsload.stream.stages.slots import Allocate
from wdsload.threads import Pool, Resources

_BATCHES_AHEAD = 2
_VARYING_SIZE = 8  # what a batch of varying size is taken to have


def build_batches(
    reader: Reader, part: Assignment, allocate: Allocate, leave_deferred: bool
) -> Generator[BuiltBatch, None, None]:
    recipe = reader.recipe
    with ExitStack() as cleanup:
        resources = Resources()
        reading_thread = Pool(1, "reader", prepare=thread_setup())
        cleanup.callback(reading_thread.close)
        cleanup.callback(resources.close)
        cleanup.callback(reading_thread.closing.set)
        if part.threads or recipe.has_user_code:
            cleanup.enter_context(start_watchdog())
        pool = cleanup.enter_context(stage_pool(part.threads))
        builder = BatchBuilder(recipe, pool, allocate, leave_deferred)
        raws = reader.batches(part, resources)
        if part.threads:
            yield from _ahead(builder, raws, reading_thread)
        elif part.seeding == "leave" or not recipe.has_user_code:
            for raw in raws:
                yield PendingBatch(builder, raw).result()
        else:
            for raw in raws:
                key = derive("globals", recipe.seed, *raw.items[:1])
                with seeded(key, restore=part.seeding == "borrow"):
                    built = PendingBatch(builder, raw).result()
                yield built


def _ahead(builder: BatchBuilder, raws: Iterator[RawBatch], thread: Pool) -> Iterator[BuiltBatch]:
    first: list[PendingBatch] = []

    def start_next(number: int) -> PendingBatch | None:
        if first:  # until the first batch is made, nothing else may take the cores
            first.pop().wait()
        if (raw := next(raws, None)) is None:
            return None
        pending = PendingBatch(builder, raw)
        if number == 0 and len(raw.records) >= builder.pool.size:
            first.append(pending)
        return pending

    # Small batches need more of them under way to keep every thread busy.
    size = (builder.recipe.batched.size or _VARYING_SIZE) if builder.recipe.batched else 1
    ahead = max(_BATCHES_AHEAD, -(-2 * builder.pool.size // size))
    for pending in thread.map(start_next, count(), ahead):
        if pending is None:
            return
        yield pending.result()
