"""precompute(), against the same loop without writing. The step sleeps, as it would for a GPU."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import wdsload
from tools.bench import data
from tools.bench.harness import Row, Setup, at_least, compare, interleave, rate_of
from wdsload import transforms as T

_BATCH = 125
_STEP = 0.2  # seconds: 625 photos a second, which two cores can load
_LATENT = (4, 64, 64)


def run(setup: Setup) -> list[Row]:
    photos = wdsload.Dataset(data.warmed(data.packed_photos(setup, "1000", shard_samples=1000)))
    photos = photos.subset(indices=range(setup.sized(3250, _BATCH)))
    photos = photos.transform("jpg", T.Resize(224), T.CenterCrop(224))
    step = partial(_step, torch.rand(_BATCH, *_LATENT))
    with tempfile.TemporaryDirectory(dir=setup.scratch) as scratch:
        _precompute(photos.subset(indices=range(_BATCH)), step, scratch)  # imports
        loops = {
            "plain": rate_of(partial(_plain_loop, photos, step)),
            "ours": rate_of(partial(_precompute, photos, step, scratch)),
        }
        rates = interleave(loops, setup.rounds, warm_ups=0)
    name = "precompute() of latents of 66 kB, against the same loop without writing"
    return [compare(name, rates["ours"], rates["plain"], "photos/s", at_least(0.95))]


def _step(latents: torch.Tensor, batch: dict[str, Any]) -> dict[str, Any]:
    rows = len(batch["jpg"])
    time.sleep(_STEP * rows / _BATCH)
    return {"latent.npy": latents[:rows], "score": latents[:rows, 0, 0, 0]}


def _plain_loop(photos: wdsload.Dataset, step: Callable[[Any], Any]) -> int:
    with wdsload.Loader(photos, _BATCH) as loader, torch.inference_mode():
        return sum(len(step(batch)["score"]) for batch in loader)


def _precompute(photos: wdsload.Dataset, step: Callable[[Any], Any], scratch: str) -> int:
    wdsload.precompute(photos, step, dest := tempfile.mkdtemp(dir=scratch), _BATCH)
    return len(wdsload.Dataset(dest))
