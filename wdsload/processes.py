"""Runs one function over many shards: on threads, in processes or on Ray. Also counts the cores."""

import math
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count, islice
from pathlib import Path
from typing import Any, Literal, TypeVar

from wdsload.errors import UsageError, WdsloadError
from wdsload.threads import Pool

T = TypeVar("T")
R = TypeVar("R")
H = TypeVar("H")

# True while pack() draws samples from a Python object, which must not be one rank's share.
IS_PACKING = ContextVar("is_packing", default=False)

Backend = Literal["threads", "processes", "ray"]
Tick = Callable[[int], None]

_WORTH_PROCESSES = 200_000_000  # bytes; for less, starting them takes longer than the work
_MOST_PROCESSES_ON_WINDOWS = 61

_stop: Any = None  # in a worker process: the event by which its parent stops it


def usable_cores() -> int:
    """The cores that this process is bound to, or its container's quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text("ascii").split()
        return min(cores or 1, math.ceil(int(quota) / int(period)))
    return cores or 1


def backend_for_parsing(size: int, jobs: int) -> Backend:
    """Parsing a tar holds the GIL, so many bytes of it are worth starting processes for."""
    return "processes" if jobs > 1 and size >= _WORTH_PROCESSES else "threads"


def connect_to_ray() -> int:
    """Joins the running cluster, and returns its number of cores."""
    ray = _import_ray()
    if not ray.is_initialized():
        try:
            ray.init(address=os.environ.get("RAY_ADDRESS") or "auto")
        except ConnectionError:
            raise UsageError(
                "No Ray cluster was found. Start one with `ray start --head`, set RAY_ADDRESS, or "
                "call ray.init() first."
            ) from None
    return max(1, int(ray.cluster_resources().get("CPU", 1)))


def run_tasks(
    work: Callable[[T, Tick], R],
    tasks: Iterable[T],
    backend: Backend,
    jobs: int,
    advance: Tick = lambda amount: None,
) -> Generator[tuple[int, R], None, None]:
    """Yields each task's number and `work(task, tick)` as it ends. At most `jobs` run at once.

    A task is drawn only when there is room for it. `work` should call `tick(amount)` often: that
    reports progress to `advance`, and raises once this generator is closed. Close it, so that no
    task goes on writing after an error. For Ray, call `connect_to_ray` first.
    """
    run = {"threads": _on_threads, "processes": _in_processes, "ray": _on_ray}[backend]
    return run(work, iter(tasks), jobs, advance)


def _on_threads(
    work: Callable[[T, Tick], R], tasks: Iterator[T], jobs: int, advance: Tick
) -> Generator[tuple[int, R], None, None]:
    with Pool(jobs if jobs > 1 else 0, "task", join_timeout=30) as pool:

        def tick(amount: int) -> None:
            if pool.closing.is_set():
                raise CancelledError
            advance(amount)

        ended = _as_they_end(tasks, jobs, lambda task: pool.submit(work, task, tick), _first_done)
        for number, future in ended:
            yield number, future.result()


def _in_processes(
    work: Callable[[T, Tick], R], tasks: Iterator[T], jobs: int, advance: Tick
) -> Generator[tuple[int, R], None, None]:
    try:
        pickle.dumps(work)
    except Exception as error:
        raise UsageError(
            f"A function cannot be sent to another process ({error}). Define it at the top level "
            "of a file, or name it as 'file.py:function'."
        ) from None
    if sys.platform == "win32":
        jobs = min(jobs, _MOST_PROCESSES_ON_WINDOWS)
    context = multiprocessing.get_context("spawn")  # a fork would copy this process's locks
    stop = context.Event()
    pool = ProcessPoolExecutor(jobs, context, _start_worker, (stop,))

    def submit(task: T) -> "Future[tuple[R, int]]":
        with _ctrl_c_deferred():
            return pool.submit(_run_in_worker, work, task)

    try:
        for number, future in _as_they_end(tasks, jobs, submit, _first_done):
            result, amount = future.result()
            yield number, result
            advance(amount)
    except BrokenProcessPool:
        raise WdsloadError(
            "A worker process died. It may have run out of memory (use fewer jobs), or a script "
            'starts this work outside `if __name__ == "__main__":`. Run again to go on.'
        ) from None
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def _on_ray(
    work: Callable[[T, Tick], R], tasks: Iterator[T], jobs: int, advance: Tick
) -> Generator[tuple[int, R], None, None]:
    ray = _import_ray()
    remote, shared = ray.remote(_run_in_worker), ray.put(work)
    running: set[Any] = set()

    def submit(task: T) -> Any:
        running.add(reference := remote.remote(shared, task))
        return reference

    try:
        for number, reference in _as_they_end(tasks, jobs, submit, lambda refs: ray.wait(refs)[0]):
            running.remove(reference)
            result, amount = ray.get(reference)
            yield number, result
            advance(amount)
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), WdsloadError):
            raise cause from None
        raise WdsloadError(
            f"A task failed on Ray. Every node needs wdsload and the source's files. {error}"
        ) from error
    finally:
        for reference in running:
            ray.cancel(reference)
        if running:
            ray.wait(list(running), num_returns=len(running), timeout=30)


def _import_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise UsageError('Running on Ray needs: pip install "wdsload[ray]"') from None
    return ray


def _as_they_end(
    tasks: Iterator[T], jobs: int, submit: Callable[[T], H], first: Callable[[list[H]], Iterable[H]]
) -> Iterator[tuple[int, H]]:
    running: dict[H, int] = {}
    numbers = count()
    while True:
        for task in islice(tasks, jobs - len(running)):
            running[submit(task)] = next(numbers)
            del task  # it may hold a whole shard's bytes
        if not running:
            return
        for handle in first(list(running)):
            yield running.pop(handle), handle


def _first_done(futures: list["Future[R]"]) -> list["Future[R]"]:
    """Those that succeeded come first, so that their work is recorded before an error stops all."""
    done = wait(futures, 1, FIRST_COMPLETED).done  # Windows cannot interrupt an endless wait
    return sorted(done, key=lambda future: future.exception() is not None)


def _run_in_worker(work: Callable[[T, Tick], R], task: T) -> tuple[R, int]:
    done = 0

    def tick(amount: int) -> None:
        nonlocal done
        done += amount
        if _stop is not None and _stop.is_set():
            raise CancelledError

    return work(task, tick), done


def _start_worker(stop: Any) -> None:
    """A worker leaves Ctrl-C to its parent, and ends if that is killed."""
    global _stop
    _stop = stop
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _block_ctrl_c(False)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """A worker that is interrupted while it starts, or is left half started, prints a traceback."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pressed = []
    handler = signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
    _block_ctrl_c(True)  # workers inherit this, but not the handler
    try:
        yield
    finally:
        _block_ctrl_c(False)
        signal.signal(signal.SIGINT, handler)
        if pressed:
            signal.raise_signal(signal.SIGINT)


def _block_ctrl_c(block: bool) -> None:
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK if block else signal.SIG_UNBLOCK, [signal.SIGINT])
