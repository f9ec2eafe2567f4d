"""What a stage can ask of the runner: threads, users' functions, memory and statistics."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

import torch

from wdsload.errors import WdsloadError
from wdsload.stream.batch.batch import Batch
from wdsload.stream.work import watchdog
from wdsload.stream.work.blame import with_sample_context
from wdsload.stream.work.caller import Caller
from wdsload.stream.work.memory import Allocate, empty_batch, private_memory
from wdsload.stream.work.own_generator import call_with_own_generator
from wdsload.stream.work.seeding import borrowed_generators
from wdsload.threads import Pool
from wdsload.transforms.callables import Place
from wdsload.transforms.op import SeededCall

R = TypeVar("R")

_TASKS_FOR_A_THREAD = 4  # so that they end together


@dataclass(frozen=True)
class Executor:
    """Where the stages of one loop run."""

    pool: Pool
    caller: Caller | None = None  # None if there is no thread but the current one
    allocate: Allocate = private_memory
    stacks: bool = False  # the samples will be stacked, so a field should be written as one tensor
    functions_on_threads: bool = False  # the user has vouched for them
    seeds_all: bool = True  # Python's and NumPy's generators too, and not torch's alone

    def in_caller(self, function: Callable[[], R]) -> R:
        return self.caller.run(function, self.pool.closing) if self.caller else function()

    def result(self, future: "Future[R]") -> R:
        return self.caller.result(future) if self.caller else future.result()

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return empty_batch(self.allocate, shape, dtype)


class Tally:
    """The statistics of one step. Several threads may add to it at once."""

    def __init__(self) -> None:
        self.spent: list[tuple[str, float]] = []
        self.paths: list[tuple[str, int]] = []  # how many images were decoded or changed in a way
        self.skipped: list[WdsloadError] = []  # bad parts of a row, which a stage left out
        self._timers: dict[int, tuple[str | None, float]] = {}

    def time(self, name: str | None) -> str | None:
        """This thread's time now counts under `name`. Gives the name that it had."""
        thread = threading.get_ident()
        before, since = self._timers.get(thread, (None, 0.0))
        if name != before:
            now = perf_counter()
            self._timers[thread] = name, now
            if before:
                self.spent.append((before, now - since))
        return before

    def add_to(self, seconds: dict[str, float], counts: Counter[str]) -> None:
        for name, spent in self.spent:
            seconds[name] = seconds.get(name, 0.0) + spent
        for path, images in self.paths:
            counts[path] += images


def share(tasks: Sequence[Callable[[], object]], executor: Executor, tally: Tally) -> None:
    """Runs them all. This thread works too, and idle threads of the pool help it."""
    waiting, pool = deque(tasks), executor.pool

    def work() -> None:
        while waiting and not pool.closing.is_set():
            try:
                task = waiting.popleft()
            except IndexError:  # another thread was quicker
                return
            task()

    def help_out(timer: str | None) -> None:
        tally.time(timer)
        work()
        tally.time(None)

    if min(pool.size, len(tasks)) < 2:
        work()
    else:
        timer = tally.time(None)
        helpers = [pool.submit(help_out, timer) for _ in range(min(pool.size, len(tasks)) - 1)]
        try:
            help_out(timer)
        finally:
            waiting.clear()
            for helper in [helper for helper in helpers if not helper.cancel()]:
                executor.result(helper)
        tally.time(timer)
    if pool.closing.is_set():
        raise CancelledError


class Context:
    """For one stage's work on one batch. A row is a place in that batch."""

    def __init__(self, executor: Executor, tally: Tally, seed: int, batch: Batch, stage: str):
        self.executor, self.tally, self.seed = executor, tally, seed
        self.errors: dict[int, WdsloadError] = {}  # by row; the runner takes those rows out
        self._records, self._stage = batch.records, stage

    @property
    def threads(self) -> int:
        return max(1, self.executor.pool.size)

    @property
    def stacks(self) -> bool:
        return self.executor.stacks

    @property
    def failed(self) -> Collection[int]:
        return self.errors.keys()

    def fail(self, row: int, error: Exception, is_user_code: bool = False) -> None:
        if row not in self.errors:
            record = self._records[row]
            self.errors[row] = with_sample_context(error, self._stage, is_user_code, record)

    def count(self, path: str, images: int) -> None:
        if images:
            self.tally.paths.append((path, images))

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return self.executor.empty(shape, dtype)

    def share(self, tasks: Sequence[Callable[[], object]]) -> None:
        share(tasks, self.executor, self.tally)

    def attempt(self, row: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """The function's result. If it raises, that is the row's error, and the result is None."""
        results = [None]
        self._loop(lambda _: function(*arguments), [row], range(1), results, False)
        return results[0]

    def each(self, function: Callable[[int], Any], on_threads: bool = False) -> list[Any]:
        """As `attempt`, with the number of each row that is sound so far."""
        return self._each(function, range(len(self._records)), on_threads, False)

    def call(
        self,
        name: str,
        place: Place,
        function: Callable[[int, SeededCall], Any],
        rows: Sequence[int],
    ) -> list[Any]:
        """As `each`, for work that calls code which is not ours. Its time counts under `name`.

        `function` gets an index into `rows`, and the means to seed that code's draws.
        """
        executor, tally = self.executor, self.tally
        is_vouched_for = place is Place.AS_THE_USER_SAYS and executor.functions_on_threads

        def in_caller() -> list[Any]:
            seeds_all = executor.seeds_all and place is not Place.ANY_THREAD
            with borrowed_generators(seeds_all, place is Place.CALLER) as call:
                return timed(call, False)

        def timed(call: SeededCall, on_threads: bool) -> list[Any]:
            before = tally.time(name)
            results = self._each(lambda index: function(index, call), rows, on_threads, True)
            tally.time(before)
            return results

        if executor.pool.size and (place is Place.ANY_THREAD or is_vouched_for):
            return timed(call_with_own_generator, True)
        timer = tally.time(None)
        results = executor.in_caller(in_caller)
        tally.time(timer)
        return results

    def _each(
        self, function: Callable[[int], Any], rows: Sequence[int], on_threads: bool, is_user: bool
    ) -> list[Any]:
        results: list[Any] = [None] * len(rows)
        indices = range(len(rows))
        if not on_threads or self.threads == 1:
            self._loop(function, rows, indices, results, is_user)
            return results
        size = max(1, len(rows) // (_TASKS_FOR_A_THREAD * self.threads))
        parts = (indices[start : start + size] for start in indices[::size])
        self.share([partial(self._loop, function, rows, part, results, is_user) for part in parts])
        return results

    def _loop(
        self,
        function: Callable[[int], Any],
        rows: Sequence[int],
        indices: range,
        results: list[Any],
        is_user_code: bool,
    ) -> None:
        is_closing, errors = self.executor.pool.closing.is_set, self.errors
        with watchdog.Watched(self._stage, self._records) as watched:
            for index in indices:
                watched.row = row = rows[index]
                if is_closing():
                    raise CancelledError
                if row not in errors:
                    try:
                        results[index] = function(index)
                    except Exception as error:
                        self.fail(row, error, is_user_code)
