"""An upper bound on what `loader.stats()` costs.

Statistics cannot be turned off, and their cost is far below the noise of a race. So this counts
an epoch's clock reads, and charges each with all the bookkeeping that any one of them can bring.
"""

import sys
from contextlib import ExitStack, closing
from itertools import count
from time import perf_counter, process_time
from unittest import mock

from tools.bench import data
from tools.bench.harness import Row, Setup, at_most
from tools.bench.loaders import BATCH, BUFFER, ours
from wdsload import Dataset, Loader
from wdsload.stream.stats import Stats, add_seconds

_TRIALS = 50_000


def run(setup: Setup) -> list[Row]:
    small = Dataset(data.small_shards(setup)).shuffle(BUFFER)
    loaders = {
        "photos": ours.build(str(data.photo_shards(setup)), first=setup.sized(600, 100)),
        "1 kB samples": Loader(small.to_tuple("bin", "cls"), BATCH),
    }
    rows = []
    for name, loader in loaders.items():
        with closing(loader):
            reads = _clock_reads(loader)
            costs = [
                100 * reads * _cost_of_a_read() / _cpu_seconds(loader) for _ in range(setup.rounds)
            ]
        detail = f"of CPU time, at most; {reads:,} clock reads in {len(loader)} batches"
        rows.append(Row(f"Cost of statistics, {name}", costs, "%", at_most(2), detail))
    return rows


def _clock_reads(loader: Loader) -> int:
    reads = count()

    def counting() -> float:
        next(reads)
        return perf_counter()

    with ExitStack() as patches:
        for name, module in list(sys.modules.items()):
            if name.startswith("wdsload.") and hasattr(module, "perf_counter"):
                patches.enter_context(mock.patch.object(module, "perf_counter", counting))
        _cpu_seconds(loader)
    if not (total := next(reads)):
        raise RuntimeError("The loader no longer times itself with perf_counter.")
    return total


def _cost_of_a_read() -> float:
    stats, began = Stats(0, 0), process_time()
    for _ in range(_TRIALS):
        add_seconds(stats.work, {"account": perf_counter() - began})
        stats.note_wait(0.0, is_first=False)
    return (process_time() - began) / _TRIALS


def _cpu_seconds(loader: Loader) -> float:
    began = process_time()
    for _ in loader:
        pass
    return process_time() - began
