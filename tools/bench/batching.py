"""Batches by length and packed rows, on log-normal lengths: how much of each is padding."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import wdsload
from tools.bench.harness import Row, Setup, at_least, at_most
from wdsload import Dataset, Loader

_SECONDS, _TOKENS = 200, 8192  # the budgets
_CLIP_BYTES_A_SECOND = 8000  # speech in MP3 at 64 kbit/s
_RANKS = 4


def durations(count: int) -> NDArray[Any]:
    return np.random.default_rng(0).lognormal(np.log(8), 0.6, count).clip(0.5, 35)


def token_counts(count: int) -> NDArray[Any]:
    return np.random.default_rng(1).lognormal(np.log(550), 1.0, count).clip(1, _TOKENS).astype(int)


def run(setup: Setup) -> list[Row]:
    clips, documents = setup.sized((40_000, 50_000), (1500, 1500))
    seconds = durations(clips)

    def write_clips(folder: Path) -> None:
        audio = [bytes(int(each * _CLIP_BYTES_A_SECOND)) for each in np.arange(0, 35.1, 0.1)]
        with wdsload.ShardWriter(folder) as writer:
            for each in seconds.tolist():
                writer.write({"bin": audio[round(each * 10)], "json": {"duration": each}})

    def write_documents(folder: Path) -> None:
        with wdsload.ShardWriter(folder) as writer:
            for length in token_counts(documents).tolist():
                writer.write({"npy": np.zeros(length, np.uint16)})

    speech, text = setup.cached("durations", write_clips), setup.cached("tokens", write_documents)

    def by_duration(**options: Any) -> Dataset:
        dataset = Dataset(speech, **options).shuffle().decode().to_tuple("json")
        return dataset.map(lambda s: s[0]["duration"]).batched(max_total=_SECONDS, by="duration")

    def rows(**options: Any) -> Dataset:
        return Dataset(text, **options).shuffle().packed("npy", _TOKENS).to_tuple("cu_seqlens")

    padded = sum(len(batch) * float(batch.max()) for batch in _epoch(by_duration))
    fixed = seconds[: clips // 16 * 16].reshape(-1, 16)
    detail = f"in fixed batches of 16: {1 - fixed.mean() / fixed.max(1).mean():.0%}"
    padding = 100 * (1 - seconds.sum() / padded)
    fill = 100 * float(np.mean([bounds[-1] for (bounds,) in _epoch(rows)])) / _TOKENS
    return [
        Row("Padding in duration buckets", [padding], "%", at_most(4), detail),
        Row(f"Fill of rows of {_TOKENS:,} tokens", [fill], "%", at_least(99)),
    ]


def _epoch(make: Callable[..., Dataset]) -> list[Any]:
    """The steps of all ranks."""
    loaders = (Loader(make(rank=rank, world_size=_RANKS), threads=0) for rank in range(_RANKS))
    return [step for loader in loaders for step in loader]
