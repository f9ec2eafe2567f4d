"""How much a loader slows a training step that needs the GIL. A core is left for the loader."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import islice
from time import perf_counter

import torch

from tools.bench import data
from tools.bench.contender import Contender, started
from tools.bench.harness import Row, Setup, compare
from tools.bench.loaders import ours
from tools.bench.slices import rates_in_slices

_BATCH = 32
_STEP = 0.1  # seconds
_UNTIMED = 4  # steps, to use up what was fetched ahead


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
    loaders = {"no loader": None, "threads": 0, "num_workers=2": 2}
    trainers = {
        name: Contender("tools.bench.step:trainer", source=source, workers=workers)
        for name, workers in loaders.items()
    }
    with started(trainers):
        for kind, step in _STEPS.items():
            order = {"kind": kind, "turns": _turns_in_a_step(step), "steps": setup.sized(30, 2)}
            rates = rates_in_slices(trainers, setup.rounds, **order)
            alone = rates.pop("no loader")
            for name, values in rates.items():
                row = compare(f"Time of a step of {kind}, with {name}", alone, values, "")
                detail = f"step and wait, against the step alone; {_BATCH} photos in {_STEP} s"
                rows.append(replace(row, detail=detail))
    return rows


def trainer(source: str, workers: int | None) -> Callable[[str, int, int], dict[str, float]]:
    def train(kind: str, turns: int, steps: int) -> dict[str, float]:
        with closing(ours.build(source, workers or 0, batch=_BATCH)) as loader:
            batches = iter(range(_UNTIMED + steps) if workers is None else loader)
            for _ in islice(batches, _UNTIMED):
                _STEPS[kind](turns)
            began = perf_counter()
            for _ in islice(batches, steps):
                _STEPS[kind](turns)
            return {"samples": steps * _BATCH, "began": began, "seconds": perf_counter() - began}

    return train


def _turns_in_a_step(step: Callable[[int], None]) -> int:
    step(1000)
    began = perf_counter()
    step(50_000)
    return round(50_000 * _STEP / (perf_counter() - began))
