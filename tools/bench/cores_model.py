"""A model of 16 cores: the loader with 16 threads, and a sleep in place of the kernel's crops.

Each photo sleeps as long as the kernel takes for it here. Reading, checksums and all the Python
are real, and run on this machine's cores. The ideal is 16 times the rate of one core.
"""

import math
import threading
from collections.abc import Callable
from time import perf_counter, process_time, sleep, thread_time
from typing import Any
from unittest import mock

import wdsload
from tools.bench import data
from tools.bench.contender import Contender
from tools.bench.gil import BATCH, batches_of
from tools.bench.harness import Row, Setup, at_least
from wdsload import kernel

_CORES = 16


def run(setup: Setup) -> list[Row]:
    source = data.warmed(data.photo_shards(setup))
    with Contender("tools.bench.cores_model:worker", source=source) as contender:
        rounds = [contender(passes=setup.sized(10, 1)) for _ in range(setup.rounds)]
    middle = sorted(rounds, key=lambda each: each["model"] / each["ideal"])[len(rounds) // 2]
    detail = f"of the ideal rate; {middle['model']:,.0f} of {middle['ideal']:,.0f} photos/s"
    shares = [100 * each["model"] / each["ideal"] for each in rounds]
    return [Row(f"A model of {_CORES} cores, crop and flip", shares, "%", at_least(85), detail)]


def worker(source: str) -> Callable[[int], dict[str, float]]:
    def epoch(passes: int, threads: int) -> tuple[float, float]:
        """The seconds and the CPU seconds for a photo."""
        dataset = wdsload.Dataset([source] * passes)
        with wdsload.Loader(batches_of("crop and flip", dataset), threads=threads) as loader:
            began, cpu = perf_counter(), process_time()
            photos = sum(len(labels) for _, labels in loader)
            return (perf_counter() - began) / photos, (process_time() - cpu) / photos

    def measure(passes: int) -> dict[str, float]:
        in_kernel, real, lock = [], kernel.Jobs.run, threading.Lock()

        def timed(jobs: kernel.Jobs) -> None:
            began = thread_time()
            real(jobs)
            in_kernel.append((thread_time() - began) / len(jobs.outcomes()))

        def sleeping(jobs: Any) -> None:
            progress, share = jobs._progress, math.ceil(BATCH / _CORES / 2)
            while True:
                with lock:
                    taken = min(share, len(progress) - 1 - int(progress[0]))
                    progress[0] += taken
                if not taken:
                    return
                sleep(taken * each)

        with mock.patch.object(kernel.Jobs, "run", timed):
            _, cpu = epoch(1, threads=1)
        each = sum(in_kernel) / len(in_kernel)
        with mock.patch.object(kernel.Jobs, "run", sleeping):
            seconds, _ = epoch(passes, _CORES)
        return {"model": 1 / seconds, "ideal": _CORES / cpu}

    return measure
