"""precompute(), against the same loop without writing. The step sleeps, as it would for a GPU."""

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch

import wdsload
from tools.bench import data
from tools.bench.harness import Row, Setup, at_least, compare, interleave, rate_of
from wdsload import transforms as T

_BATCH = 125
_STEP = 0.2  # seconds: 625 photos a second, which two cores can load
_RESULTS = {"embeddings of 3 kB": (768,), "latents of 66 kB": (4, 64, 64)}


def run(setup: Setup) -> list[Row]:
    photos = wdsload.Dataset(data.warmed(data.packed_photos(setup, "1000", shard_samples=1000)))
    photos = photos.subset(indices=range(setup.sized(2000, _BATCH)))
    photos = photos.transform("jpg", T.Resize(224), T.CenterCrop(224))
    loops = {"plain": rate_of(partial(_plain_loop, photos))}
    for name, shape in _RESULTS.items():
        loops[name] = rate_of(partial(_precompute, photos, shape, setup.scratch))
    _precompute(photos.subset(indices=range(_BATCH)), (1,), setup.scratch)  # imports
    rates = interleave(loops, setup.rounds, warm_ups=0)
    return [
        compare(
            f"precompute() of {name}, against the same loop without writing",
            rates[name],
            rates["plain"],
            "photos/s",
            at_least(0.95),
        )
        for name in _RESULTS
    ]


def _step(result: torch.Tensor, batch: dict[str, Any]) -> dict[str, Any]:
    rows = len(batch["jpg"])
    time.sleep(_STEP * rows / _BATCH)
    return {"result.npy": result[:rows], "score": result.flatten(1)[:rows, 0]}


def _plain_loop(photos: wdsload.Dataset) -> int:
    result = torch.rand(_BATCH, 1)
    with wdsload.Loader(photos, _BATCH) as loader, torch.inference_mode():
        return sum(len(_step(result, batch)["score"]) for batch in loader)


def _precompute(photos: wdsload.Dataset, shape: tuple[int, ...], scratch: Path) -> int:
    with tempfile.TemporaryDirectory(dir=scratch) as dest:
        wdsload.precompute(photos, partial(_step, torch.rand(_BATCH, *shape)), dest, _BATCH)
        return len(wdsload.Dataset(dest))
