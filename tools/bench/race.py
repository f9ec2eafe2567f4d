"""Photo loaders side by side: each at its best worker count, in whole epochs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tools.bench import data
from tools.bench.contender import Contender, started
from tools.bench.harness import Setup, interleave
from tools.bench.loaders import BATCH
from tools.bench.usage import cores

OURS = "wdsload"
PILLOW = "webdataset + Pillow"
RATE = "images/s"


def photo_loader(builder: str, python: Path | None = None, **arguments: Any) -> Contender:
    return Contender("tools.bench.epochs:Epochs", python=python, builder=builder, **arguments)


def worker_counts() -> list[int]:
    return sorted({cores(), cores() + 1, 2 * cores()})


def tune(setup: Setup, contender: Contender, counts: Sequence[int]) -> int:
    """Leaves the contender warm, with whichever worker count is fastest in a short trial."""
    best = counts[0]
    if len(counts) > 1:
        trial = setup.sized(2 * cores() * (cores() + 1), 1) * BATCH
        contender(workers=best, limit=BATCH)  # or the first trial would pay for lazy imports
        best = max(counts, key=lambda count: rate(contender(workers=count, limit=trial)))
    contender(workers=best, limit=max(3, best) * BATCH)
    return best


def rate(epoch: Mapping[str, float]) -> float:
    return epoch["samples"] / epoch["seconds"]


def whole_epoch(setup: Setup, name: str, contender: Contender, folder: Path) -> dict[str, float]:
    data.warmed(folder)  # each time, since some systems drop idle pages within a minute
    epoch: dict[str, float] = contender()
    if epoch["samples"] != data.photo_count(setup):
        raise RuntimeError(f"{name} gave {epoch['samples']} of {data.photo_count(setup)} samples.")
    return epoch


@dataclass(frozen=True)
class Entrant:
    contender: Contender
    folder: Path  # what it reads
    counts: Sequence[int] = (0,)  # of workers, to try


@dataclass(frozen=True)
class Race:
    rates: dict[str, list[float]]
    workers: dict[str, int]


def race(setup: Setup, entrants: Mapping[str, Entrant]) -> Race:
    workers, turns = {}, {}
    with started({name: entrant.contender for name, entrant in entrants.items()}):
        for name, entrant in entrants.items():
            data.warmed(entrant.folder)
            workers[name] = tune(setup, entrant.contender, entrant.counts)
            turns[name] = partial(whole_epoch, setup, name, entrant.contender, entrant.folder)
        epochs = interleave(turns, setup.rounds, warm_ups=0)
    return Race({name: list(map(rate, each)) for name, each in epochs.items()}, workers)
