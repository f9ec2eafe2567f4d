"""Loaders of tiles and of timed segments: ours, and the leanest others that give such batches."""

import csv
import itertools
import math
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

import wdsload

TILE, RATE = 64, 16000
_TILES_A_BATCH, _SEGMENTS_A_BATCH = 8, 16


class Epochs:
    """A call times an epoch, or its first `seconds`. New `workers` are started before that."""

    def __init__(self, build: Callable[..., Any], amount: Callable[[Any], float]) -> None:
        self._build, self._amount, self._loader = build, amount, build()

    def __call__(self, workers: int | None = None, seconds: float = math.inf) -> dict[str, float]:
        if workers is not None:
            warnings.filterwarnings("ignore", "This DataLoader will create")  # more than the cores
            self._loader = self._build(num_workers=workers, persistent_workers=workers > 0)
            next(iter(self._loader))
        began, samples = perf_counter(), 0.0
        for batch in self._loader:
            samples += self._amount(batch)
            if perf_counter() - began > seconds:
                break
        return {"samples": samples, "seconds": perf_counter() - began}


def _tiles_in(tiles: torch.Tensor) -> int:
    if tiles.dtype != torch.int16 or tiles.shape[1:] != (TILE,) * 3 or not tiles.is_contiguous():
        raise ValueError(f"A batch is {tiles.dtype} {tuple(tiles.shape)}.")
    return len(tiles)


def our_tiles(shards: str) -> Epochs:
    tiles = wdsload.Dataset(shards).parts("npy", [TILE] * 3).shuffle().decode()
    return Epochs(partial(wdsload.Loader, tiles, _TILES_A_BATCH), lambda b: _tiles_in(b["npy"]))


class Tiles(Dataset[torch.Tensor]):
    """The last tile along each axis overlaps, as in parts()."""

    def __init__(self, paths: list[Path], mmap_mode: Any) -> None:
        self.mmap_mode = mmap_mode
        self.tiles: list[tuple[Path, tuple[slice, ...]]] = []
        for path in paths:
            shape = np.load(path, mmap_mode="r").shape
            starts = [[*range(0, size - TILE, TILE), size - TILE] for size in shape]
            for corner in itertools.product(*starts):
                self.tiles.append((path, tuple(slice(start, start + TILE) for start in corner)))

    def __len__(self) -> int:
        return len(self.tiles)

    def __getitem__(self, index: int) -> torch.Tensor:
        path, box = self.tiles[index]
        return torch.from_numpy(np.load(path, mmap_mode=self.mmap_mode)[box].copy())


def plain_tiles(files: str, copies: int, mmap_mode: str | None) -> Epochs:
    tiles = Tiles(sorted(Path(files).glob("*.npy")) * copies, mmap_mode)
    return Epochs(partial(DataLoader, tiles, _TILES_A_BATCH, shuffle=True), _tiles_in)


def _seconds_in(sound: torch.Tensor, lengths: torch.Tensor, texts: list[str]) -> float:
    """Without the padding."""
    if sound.dtype != torch.float32 or not len(sound) == len(lengths) == len(texts):
        raise ValueError(f"A batch is {sound.dtype} {tuple(sound.shape)}.")
    return int(lengths.sum()) / RATE


def our_segments(shards: str, table: str) -> Epochs:
    segments = wdsload.Dataset(shards).parts("flac", spans=table).shuffle()
    batches = segments.transform("flac").decode().batched(_SEGMENTS_A_BATCH, pad=True)
    return Epochs(
        partial(wdsload.Loader, batches),
        lambda batch: _seconds_in(batch["flac"], batch["flac.lengths"], batch["text"]),
    )


def lhotse_segments(table: str) -> Epochs:
    """No cuts, sampler or checks: only Lhotse's recordings, which seek with libsndfile."""
    from lhotse import Recording, set_current_audio_backend

    set_current_audio_backend("LibsndfileBackend")
    recordings = {
        path.stem: Recording.from_file(path) for path in Path(table).parent.glob("*.flac")
    }
    with Path(table).open(newline="", encoding="utf-8") as file:
        segments: Any = [
            (recordings[row["key"]], float(row["start"]), float(row["end"]), row["text"])
            for row in csv.DictReader(file)
        ]
    build = partial(DataLoader, segments, _SEGMENTS_A_BATCH, shuffle=True, collate_fn=_read_padded)
    return Epochs(build, lambda batch: _seconds_in(*batch))


def _read_padded(segments: list[Any]) -> tuple[torch.Tensor, torch.Tensor, list[str]]:
    sounds = [
        torch.from_numpy(recording.load_audio(offset=start, duration=end - start)[0])
        for recording, start, end, _ in segments
    ]
    lengths = torch.tensor([len(sound) for sound in sounds])
    return pad_sequence(sounds, batch_first=True), lengths, [text for *_, text in segments]
