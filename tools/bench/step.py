"""How much a loader slows a training step that needs the GIL. A core is left for the loader."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import islice
from time import perf_counter

import torch

from tools.bench import data
from tools.bench.contender import Contender
from tools.bench.harness import Row, Setup, interleave
from tools.bench.loaders import ours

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
    with Contender("tools.bench.step:trainer", source=source) as train:
        for kind in _STEPS:
            step = partial(train, kind=kind, steps=setup.sized(10, 2))
            turns = {name: partial(step, workers=workers) for name, workers in loaders.items()}
            times = interleave(turns, setup.rounds, warm_ups=0)
            alone = times.pop("no loader")
            for name, values in times.items():
                ratios = [value / base for value, base in zip(values, alone, strict=True)]
                detail = f"step and wait, against the step alone; {_BATCH} photos in {_STEP} s"
                rows.append(Row(f"Time of a step of {kind}, with {name}", ratios, detail=detail))
    return rows


def trainer(source: str) -> Callable[[str, int | None, int], float]:
    steps_of = {kind: partial(step, _turns_in_a_step(step)) for kind, step in _STEPS.items()}

    def seconds_a_step(kind: str, workers: int | None, steps: int) -> float:
        with closing(ours.build(source, workers or 0, batch=_BATCH)) as loader:
            batches = iter(range(_UNTIMED + steps) if workers is None else loader)
            for _ in islice(batches, _UNTIMED if workers is not None else 0):
                steps_of[kind]()
            began = perf_counter()
            for _ in islice(batches, steps):
                steps_of[kind]()
            return (perf_counter() - began) / steps

    return seconds_a_step


def _turns_in_a_step(step: Callable[[int], None]) -> int:
    step(1000)
    began = perf_counter()
    step(50_000)
    return round(50_000 * _STEP / (perf_counter() - began))
