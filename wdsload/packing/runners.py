"""Running shard tasks in threads, in processes or on Ray.

A runner draws tasks only as it has room for them, and yields each one's URL and outcome as it ends.
"""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from wdsload.errors import UsageError, WdsloadError
from wdsload.packing.records import Outcome
from wdsload.packing.tasks import ShardTask, TaskOptions, run_task
from wdsload.threads import Pool

Outcomes = Generator[tuple[str, Outcome], None, None]
Advance = Callable[[int], None]
H = TypeVar("H")

_stop: Any = None  # in a worker process: the event by which its parent stops it


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_threads(
    options: TaskOptions, tasks: Iterator[ShardTask], jobs: int, advance: Advance
) -> Outcomes:
    with Pool(jobs if jobs > 1 else 0, "pack", patience=30) as pool:

        def tick() -> None:
            if pool.closing.is_set():
                raise CancelledError
            advance(1)

        for url, _, future in _as_they_end(
            tasks, jobs, lambda task: pool.submit(run_task, options, task, tick), _first_futures
        ):
            yield url, future.result()


def in_processes(
    options: TaskOptions, tasks: Iterator[ShardTask], jobs: int, advance: Advance
) -> Outcomes:
    try:
        pickle.dumps(options)
    except Exception as error:
        raise UsageError(
            f"The map function cannot be sent to a process ({error}). Define it at the top level "
            "of a file, or name it as 'file.py:function'."
        ) from None
    context = multiprocessing.get_context("spawn")  # a fork would copy this process's locks
    stop = context.Event()
    pool = ProcessPoolExecutor(jobs, context, _start_worker, (stop,))
    try:
        run = partial(_run_in_worker, options)
        for url, records, future in _as_they_end(
            tasks, jobs, lambda task: pool.submit(run, task), _first_futures
        ):
            yield url, future.result()
            advance(records)
    except BrokenProcessPool:
        raise WdsloadError(
            "A packing process died. It may have run out of memory (use fewer jobs), or a script "
            'calls pack() outside `if __name__ == "__main__":`. Run again to go on.'
        ) from None
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def on_ray(
    options: TaskOptions, tasks: Iterator[ShardTask], jobs: int, advance: Advance
) -> Outcomes:
    ray = _import_ray()
    remote, shared = ray.remote(run_task), ray.put(options)
    running: set[Any] = set()

    def submit(task: ShardTask) -> Any:
        running.add(reference := remote.remote(shared, task))
        return reference

    try:
        for url, records, reference in _as_they_end(
            tasks, jobs, submit, lambda references: ray.wait(references)[0]
        ):
            running.remove(reference)
            yield url, ray.get(reference)
            advance(records)
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), WdsloadError):
            raise cause from None
        raise WdsloadError(
            f"A task failed on Ray. Every node needs wdsload and the source's files. {error}"
        ) from error
    finally:
        for reference in running:
            ray.cancel(reference)
        if running:  # none may go on writing once the caller has its error
            ray.wait(list(running), num_returns=len(running), timeout=30)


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


def _import_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise UsageError('Packing on Ray needs: pip install "wdsload[ray]"') from None
    return ray


def _as_they_end(
    tasks: Iterator[ShardTask],
    jobs: int,
    submit: Callable[[ShardTask], H],
    first: Callable[[list[H]], Iterable[H]],
) -> Iterator[tuple[str, int, H]]:
    running: dict[H, tuple[str, int]] = {}
    while True:
        for task in islice(tasks, jobs - len(running)):
            running[submit(task)] = task.url, len(task.records)
            del task  # its records may be a whole shard's bytes
        if not running:
            return
        for handle in first(list(running)):
            yield *running.pop(handle), handle


def _first_futures(futures: list["Future[Outcome]"]) -> Iterable["Future[Outcome]"]:
    # Windows does not interrupt a wait that has no timeout.
    done = wait(futures, timeout=1, return_when=FIRST_COMPLETED).done
    return sorted(done, key=lambda future: future.exception() is not None)


def _start_worker(stop: Any) -> None:
    global _stop
    _stop = stop
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_in_worker(options: TaskOptions, task: ShardTask) -> Outcome:
    def tick() -> None:
        if _stop.is_set():
            raise CancelledError

    return run_task(options, task, tick)
