"""The Pipeline: runs a Reader and the stages, for a Dataset and a Loader alike.

`run(part)` yields the built batches of one loop, in order. Threads, worker processes and the
device only change how fast they come, never what is in them. Data flows one way:

    Reader -> RawBatch -> stages -> collation -> BuiltBatch -> device -> caller
    `------------ in this process, or in each worker -----------'
"""

import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from typing import Any

import torch
from torch.utils.data import get_worker_info

from wdsload.stream.bad_samples import BadSamples
from wdsload.stream.read.base import Assignment, Reader
from wdsload.stream.run.batch_builder import BuiltBatch
from wdsload.stream.run.device import Copier, copy_pool
from wdsload.stream.run.threaded import build_batches
from wdsload.stream.run.workers import Workers
from wdsload.stream.selection.labels import check_labels
from wdsload.stream.work.memory import ReusedMemory, private_memory, shared_memory
from wdsload.threads import Resources, close_generator

_IDLE_BUFFERS = 6


class Pipeline:
    def __init__(
        self, reader: Reader, workers: int = 0, device: torch.device | None = None
    ) -> None:
        self.reader = reader
        self.workers = workers
        self.device = device
        self._idle: list[Workers] = []  # left by an epoch that ran to its end
        self._memory = ReusedMemory(private_memory, _IDLE_BUFFERS)
        weakref.finalize(self, _stop, self._idle, reader)

    def run(
        self, part: Assignment, on_skip: Callable[[int], None] = lambda samples: None
    ) -> Generator[BuiltBatch, None, None]:
        """Some batches may be empty. Whoever stops early must close the generator."""
        check_labels(self.reader.recipe)
        with ExitStack() as cleanup:
            workers = self._take_workers(cleanup)
            bad_samples = BadSamples(self.reader.recipe)
            batches = self.reader.caller.serving(self._start(part, workers, cleanup))
            for batch in self.reader.without_replayed(batches, part):
                bad_samples.report(batch.lane, batch.skipped)
                on_skip(len(batch.skipped))
                yield batch
            if workers:
                self._idle.append(workers)

    def close(self) -> None:
        _stop(self._idle, self.reader)
        self._memory.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return Pipeline, (self.reader, self.workers, self.device)

    def _take_workers(self, cleanup: ExitStack) -> Workers | None:
        if not self.workers:
            return None
        workers = self._idle.pop() if self._idle else Workers(self.reader, self.workers)
        cleanup.callback(lambda: None if workers in self._idle else workers.close())
        return workers

    def _start(
        self, part: Assignment, workers: Workers | None, cleanup: ExitStack
    ) -> Iterator[BuiltBatch]:
        copier, stop = None, Resources()
        if self.device or (workers and self.reader.recipe.normalizes):
            copier = Copier(self.device, self._memory)
        if workers:
            batches = workers.run(part)
        elif copier:
            batches = build_batches(
                self.reader, part, copier.allocate, makes_floats=False, stop=stop
            )
        else:
            allocate = shared_memory if get_worker_info() else self._memory
            batches = build_batches(self.reader, part, allocate, makes_floats=True)
        cleanup.callback(close_generator, batches)
        if not copier:
            return batches
        pool = cleanup.enter_context(copy_pool(part.in_caller))
        cleanup.callback(stop.close)  # the copy thread may wait for a call that only we could make
        return cleanup.enter_context(
            closing(copier.copies(batches, pool, self.reader.caller.result))
        )


def with_last_marked(
    batches: Generator[BuiltBatch, None, None], steps: int | None
) -> Generator[tuple[BuiltBatch, bool], None, None]:
    """Each batch, and whether it ends the loop, which has `steps` steps if that is known.

    The pipeline has ended before the last is yielded: some trainers never ask for what follows it.
    """
    held = None
    with closing(batches):
        for batch in batches:
            if not batch.column:
                continue
            if held:
                yield held, False
            held = batch
            if steps is not None and (steps := steps - len(batch.column)) > 0:
                held = None
                yield batch, False
    if steps:
        raise AssertionError("The epoch did not have the steps that were planned.")
    if held:
        yield held, True


def _stop(idle: list[Workers], reader: Reader) -> None:
    reader.close()
    while idle:
        idle.pop().close()
