"""How much a busy loader thread slows a training step that needs the GIL, against a process."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import islice
from time import perf_counter

import torch

from tools.bench import data
from tools.bench.contender import Contender, started
from tools.bench.harness import Row, Setup, at_most, compare, interleave
from tools.bench.loaders import ours

_BATCH = 250
_STEP = 0.04  # seconds; shorter than a batch takes, so that the loader never rests


def _plain_python(turns: int) -> None:
    total = 0
    for turn in range(turns):
        total += turn


def _small_torch_calls(turns: int) -> None:
    """Like launching kernels: each call lets go of the GIL, and must get it back."""
    tensor = torch.zeros(8)
    for _ in range(turns):
        tensor = tensor + 1


_STEPS = {"plain Python": _plain_python, "small torch calls": _small_torch_calls}


def run(setup: Setup) -> list[Row]:
    source, rows = data.warmed(data.photo_shards(setup)), []
    trainers = {
        name: Contender("tools.bench.step:trainer", source=source, workers=workers)
        for name, workers in {"thread": 0, "worker": 1}.items()
    }
    with started(trainers):
        for kind, step in _STEPS.items():
            order = {"kind": kind, "turns": _turns_in_a_step(step), "steps": setup.sized(12, 1)}
            turns = {name: partial(trainer, **order) for name, trainer in trainers.items()}
            times = interleave(turns, 2 * setup.rounds)
            name = f"Time of a step of {kind} beside a busy loader thread, against beside a worker"
            rows.append(compare(name, times["thread"], times["worker"], "ms", at_most(1.05)))
    return rows


def trainer(source: str, workers: int) -> Callable[[str, int, int], float]:
    def train(kind: str, turns: int, steps: int) -> float:
        """The mean time of a step, without the wait for its batch."""
        spent = 0.0
        with closing(ours.build(source, workers, threads=1 - workers, batch=_BATCH)) as loader:
            for _ in islice(loader, steps):
                began = perf_counter()
                _STEPS[kind](turns)
                spent += perf_counter() - began
        return 1000 * spent / steps

    return train


def _turns_in_a_step(step: Callable[[int], None]) -> int:
    step(1000)
    began = perf_counter()
    step(50_000)
    return round(50_000 * _STEP / (perf_counter() - began))
