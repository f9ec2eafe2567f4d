"""Runs a rank's epochs with the threads, workers and device that a Loader was given."""

import weakref
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from typing import Any

import torch

from wdsload.plan.epoch import Position
from wdsload.stream import engine
from wdsload.stream.budget import Budget
from wdsload.stream.dealing import Assignment
from wdsload.stream.jobs import Delivery
from wdsload.stream.lanes.reading import Carried
from wdsload.stream.recipe import Recipe
from wdsload.stream.run.device import Copier, copy_pool
from wdsload.stream.seeding import Seeding
from wdsload.stream.stages.slots import private_memory
from wdsload.stream.workers import Workers
from wdsload.threads import close_generator


class Runner:
    def __init__(
        self, recipe: Recipe, workers: int, threads: int, device: torch.device | None
    ) -> None:
        self._recipe = recipe
        self._worker_count = workers
        self._threads = threads
        self.device = device
        self._carried = Carried()
        self._idle: list[Workers] = []  # left by an epoch that ran to its end
        weakref.finalize(self, _stop, self._idle, self._carried)

    def run(
        self, start: Position, rank: int, steps: int | None
    ) -> Generator[tuple[Delivery, bool], None, None]:
        """Each delivery, and whether it is the last.

        All is put away before the last, because some trainers never ask for what follows it.
        """
        if steps == 0:
            return
        with ExitStack() as cleanup:
            workers = self._workers(cleanup)
            deliveries = self._checked(self._start(start, rank, workers, cleanup), start)
            if steps is None:
                last = next(deliveries, None)
                for following in deliveries:
                    assert last is not None
                    yield last, False
                    last = following
            else:
                for last in deliveries:
                    steps -= len(last.values)
                    if not steps:
                        break
                    yield last, False
                if steps or next(deliveries, None):
                    raise AssertionError("The epoch did not have the steps that were planned.")
            if workers:
                self._idle.append(workers)
        if last:
            yield last, True

    def close(self) -> None:
        _stop(self._idle, self._carried)

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self._recipe, self._worker_count, self._threads, self.device)

    def _workers(self, cleanup: ExitStack) -> Workers | None:
        if not self._worker_count:
            return None
        if self._idle:
            workers = self._idle.pop()
        else:
            workers = Workers(self._recipe, self._worker_count, self.device is not None)
        cleanup.callback(lambda: None if workers in self._idle else workers.close())
        return workers

    def _start(
        self, start: Position, rank: int, workers: Workers | None, cleanup: ExitStack
    ) -> Iterator[Delivery]:
        in_caller = not (workers or self._threads)
        # Workers take turns step by step, and user code in the caller is seeded step by step.
        single_steps = bool(workers) or (in_caller and self._recipe.has_user_code)
        seeding: Seeding = "own" if workers else "borrow"
        part = Assignment(start, rank, 0, 1, self._threads, in_caller, single_steps, seeding)
        copier = Copier(self.device) if self.device else None
        if workers:
            deliveries = workers.run(part)
        else:
            allocate = copier.allocate if copier else private_memory
            deliveries = engine.run(
                self._recipe, part, self._carried, allocate, leave_deferred=bool(copier)
            )
        cleanup.callback(close_generator, deliveries)
        if not copier:
            return deliveries
        pool = cleanup.enter_context(copy_pool(in_caller))
        return cleanup.enter_context(closing(copier.copies(deliveries, pool)))

    def _checked(self, deliveries: Iterator[Delivery], start: Position) -> Iterator[Delivery]:
        """Charges the error budget, and leaves out what has nothing new to hand over."""
        budget = Budget(self._recipe.max_errors)
        leg = start.legs[-1]
        to_replay = 0 if self._recipe.epoch_items is not None else leg.done // leg.layout.world_size
        skipped = []
        for delivery in deliveries:
            budget.charge(delivery.lane, delivery.skipped)
            skipped += delivery.skipped
            to_replay = max(0, to_replay - delivery.replayed)
            if to_replay:
                old = min(to_replay, len(delivery.values))
                to_replay -= old
                del delivery.values[:old]
            if delivery.values:
                delivery.skipped, skipped = skipped, []
                yield delivery


def _stop(idle: list[Workers], carried: Carried) -> None:
    carried.close()
    while idle:
        idle.pop().close()
