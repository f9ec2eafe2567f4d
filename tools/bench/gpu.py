"""The photo workload with every batch delivered to the GPU, on all cores, beside GPU decoders.

Nothing trains meanwhile, so a GPU decoder has the whole GPU. Contenders take turns by whole
epochs, because a stopped process's GPU would go on working.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

import wdsload
from tools.bench import data, peers
from tools.bench.contender import Contender, started
from tools.bench.harness import Row, Setup, compare, interleave, rate, skipped
from tools.bench.race import OURS, PILLOW, RATE, photo_loader, warm_up
from tools.bench.usage import cores
from tools.photos import write_corpus

DALI = "DALI (GPU)"
_SHARD = 500  # samples, in four shards for each core


def run(setup: Setup) -> list[Row]:
    if not torch.cuda.is_available():
        return [skipped("Photos on a GPU", "there is no CUDA device")]
    count = 4 * cores() * setup.sized(_SHARD, 100)
    shards = data.warmed(_shards(setup, count))
    urls, few = data.tars_in(shards), [max(1, cores() // 4), max(1, cores() // 2)]
    many = [cores(), 2 * cores()]
    entrants: dict[str, tuple[Contender, Sequence[int]]] = {
        OURS: (photo_loader("on_gpu:wdsload", source=shards), [0]),
        PILLOW: (photo_loader("on_gpu:Copied", decoder="pillow", urls=urls), many),
        "webdataset + simplejpeg": (
            photo_loader("on_gpu:Copied", decoder="simplejpeg", urls=urls),
            many,
        ),
        "webdataset + torchvision's nvJPEG": (photo_loader("on_gpu:NvJpeg", urls=urls), few),
    }
    if peers.version_of("dali", setup.scratch):
        python = peers.python_of("dali", setup.scratch)
        entrants[DALI] = (photo_loader("dali_gpu:Epochs", python, urls=urls), [few[0], cores()])

    def epoch(contender: Contender) -> float:
        result = contender()
        if result["samples"] != count:
            raise RuntimeError(f"A loader gave {result['samples']} of {count} samples.")
        return rate(result)

    def trial(contender: Contender, workers: int) -> float:
        warm_up(contender, workers)
        return epoch(contender)

    contenders, workers = {name: each for name, (each, _) in entrants.items()}, {}
    with started(contenders):
        for name, (contender, counts) in entrants.items():
            workers[name] = max(counts, key=partial(trial, contender))
            warm_up(contender, workers[name])
        turns = {name: partial(epoch, contender) for name, contender in contenders.items()}
        rates = interleave(turns, setup.rounds, warm_ups=0)

    gpu = torch.cuda.get_device_name()
    rows = [
        compare(f"Photos on a GPU, against {name}", rates[OURS], rates[name], RATE)
        for name in rates
        if name != OURS
    ]
    for name, values in rates.items():
        how = f"{workers[name]} workers" if workers[name] else "threads"
        rows.append(Row(f"{name}, to the GPU", values, RATE, detail=f"{how}; {gpu}"))
    if DALI not in rates:
        rows.append(skipped(DALI, "install it: python -m tools.bench.peers dali"))
    return rows + [_with_threads(setup, shards, n) for n in (1, 2, 4, 8, 16) if n < cores()]


def _with_threads(setup: Setup, shards: Path, threads: int) -> Row:
    with photo_loader("on_gpu:wdsload", source=shards, threads=threads) as contender:
        warm_up(contender)
        limit = threads * 4 * setup.sized(_SHARD, 100)
        rates = [rate(contender(limit=limit)) for _ in range(setup.rounds)]
    return Row(f"{OURS}, to the GPU, threads={threads}", rates, RATE)


def _shards(setup: Setup, count: int) -> Path:
    """More than the other photo benchmarks use, so that an epoch lasts seconds on many cores."""
    name = data.photo_name(setup, f"gpu-{count}")
    files = setup.cached(f"{name}-files", partial(write_corpus, count=count, images=setup.images))
    per_shard = setup.sized(_SHARD, 100)
    return setup.cached(name, partial(wdsload.pack, files, shard_samples=per_shard))
