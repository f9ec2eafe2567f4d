"""Photo loaders side by side: each at its best worker count, in whole epochs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.bench import data
from tools.bench.contender import Contender, started
from tools.bench.harness import Setup, rate
from tools.bench.loaders import BATCH
from tools.bench.slices import in_slices
from tools.bench.usage import cores

OURS = "wdsload"
PILLOW = "webdataset + Pillow"
RATE = "images/s"


def photo_loader(builder: str, python: Path | None = None, **arguments: Any) -> Contender:
    return Contender("tools.bench.epochs:Epochs", python=python, builder=builder, **arguments)


def worker_counts() -> list[int]:
    return sorted({cores(), cores() + 1, 2 * cores()})


def warm_up(contender: Contender, workers: int = 0) -> None:
    contender(workers=workers, limit=max(3, workers) * BATCH)


def check_whole(setup: Setup, name: str, epoch: Mapping[str, float]) -> None:
    if epoch["samples"] != data.photo_count(setup):
        raise RuntimeError(f"{name} gave {epoch['samples']} of {data.photo_count(setup)} samples.")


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
    contenders = {name: entrant.contender for name, entrant in entrants.items()}
    seconds = dict.fromkeys(entrants, 1.0)
    workers: dict[str, int] = {}

    def use(counts: Mapping[str, int]) -> None:
        for name, count in counts.items():
            if workers.get(name) != count:
                warm_up(contenders[name], count)
                workers[name] = count

    def one_round(names: Iterable[str]) -> dict[str, float]:
        for folder in {entrant.folder for entrant in entrants.values()}:
            data.warmed(folder)  # each time, since some systems drop idle pages within a minute
        racing = {name: contenders[name] for name in names}
        epochs = in_slices(racing, {name: seconds[name] for name in racing})
        for name, epoch in epochs.items():
            check_whole(setup, name, epoch)
            seconds[name] = epoch["seconds"]
        return {name: rate(epoch) for name, epoch in epochs.items()}

    with started(contenders):
        use({name: entrant.counts[0] for name, entrant in entrants.items()})
        trials: dict[str, list[tuple[float, int]]] = {
            name: [] for name, entrant in entrants.items() if len(entrant.counts) > 1
        }
        for turn in range(setup.sized(max(len(e.counts) for e in entrants.values()), 1)):
            use({name: e.counts[turn % len(e.counts)] for name, e in entrants.items()})
            rates = one_round([OURS, *trials])
            for name in trials:  # beside ours, so that drift between the trials cancels
                trials[name].append((rates[name] / rates[OURS], workers[name]))
        use({name: max(tried)[1] for name, tried in trials.items()})
        seconds |= dict.fromkeys(entrants.keys() - trials.keys(), seconds[OURS])
        rounds = [one_round(entrants) for _ in range(setup.rounds)]
    return Race({name: [rates[name] for rates in rounds] for name in entrants}, workers)
