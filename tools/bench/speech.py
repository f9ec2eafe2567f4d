"""Padded batches of FLAC speech by duration, against Lhotse's dynamic bucketing on its Shar."""

import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import soundfile
import torch
from scipy.signal import lfilter
from torch.utils.data import DataLoader

import wdsload
from tools.bench import peers
from tools.bench.contender import Contender, started
from tools.bench.harness import Row, Setup, at_least, compare, interleave, rate, skipped
from tools.bench.usage import cores

RATE, BUDGET, BUCKETS = 16000, 200, 30  # the last two as in Lhotse's own recipes
_DISTINCT = 400
_NAME = "Seconds of speech in duration buckets, against Lhotse"


def run(setup: Setup) -> list[Row]:
    if not peers.version_of("lhotse", setup.scratch):
        return [skipped(_NAME, "run python -m tools.bench.peers lhotse", at_least(1.5))]
    per_shard = setup.sized(400, 40)
    shards = setup.cached(
        "utterances",
        lambda to: wdsload.pack(_utterances(2 * cores() * per_shard), to, shard_samples=per_shard),
    )
    python = peers.python_of("lhotse", setup.scratch)

    def write_shar(folder: Path) -> None:
        with Contender(f"{__name__}:shar_writer", python=python, shards=shards) as writer:
            writer(folder=str(folder), per_shard=per_shard)

    shar = setup.cached("utterances-shar", write_shar)
    contenders = {
        "ours": Contender(f"{__name__}:ours", shards=shards),
        "theirs": Contender(f"{__name__}:theirs", python=python, shar=shar),
    }
    with started(contenders):
        epochs = interleave(contenders, setup.rounds)
    if len({round(epoch["samples"]) for each in epochs.values() for epoch in each}) > 1:
        raise RuntimeError(f"The loaders gave different amounts of speech: {epochs}")
    rates = [list(map(rate, epochs[name])) for name in contenders]
    return [compare(_NAME, rates[0], rates[1], "s/s", at_least(1.5))]


def _utterances(count: int) -> Iterator[dict[str, Any]]:
    """Shaped noise, which FLAC packs to 60% as it does LibriSpeech. Log-normal, median 6 s."""
    rng = np.random.default_rng(0)
    files = []
    for seconds in rng.lognormal(np.log(6), 0.6, min(count, _DISTINCT)).clip(1, 30):
        noise = rng.normal(0, 0.008, int(seconds * RATE))
        loudness = 0.2 + abs(np.sin(np.arange(len(noise)) / 3000))
        soundfile.write(
            file := io.BytesIO(),
            lfilter([1], [1, -1.6, 0.8], noise) * loudness,
            RATE,
            format="FLAC",
        )
        files.append((file.getvalue(), "word " * round(2.5 * seconds)))
    for number in range(count):
        yield dict(zip(("flac", "txt"), files[number % len(files)], strict=True))


def ours(shards: str) -> Callable[[], dict[str, float]]:
    dataset = wdsload.Dataset(shards).shuffle().transform("flac").decode()
    loader = wdsload.Loader(dataset.batched(max_total=BUDGET, by="duration", pad=True))

    def batches() -> Iterator[tuple[Any, ...]]:
        return ((batch["flac"], batch["flac.lengths"], batch["txt"]) for batch in loader)

    return lambda: _epoch(batches())


def shar_writer(shards: str) -> Callable[..., None]:
    from lhotse import Recording, SupervisionSegment
    from lhotse.shar import SharWriter

    def write(folder: str, per_shard: int) -> None:
        with SharWriter(folder, {"recording": "flac"}, per_shard) as writer:
            for sample in wdsload.Dataset(shards).decode():
                key = sample["__key__"]
                cut = Recording.from_bytes(sample["flac"], key).to_cut()
                cut.supervisions = [
                    SupervisionSegment(key, key, 0, cut.duration, text=sample["txt"])
                ]
                writer.write(cut)

    return write


class _Collate(torch.utils.data.Dataset[Any]):
    """The least that gives the same batch: none of K2SpeechRecognitionDataset's checks."""

    def __getitem__(self, cuts: Any) -> tuple[Any, ...]:
        from lhotse.dataset.collation import collate_audio

        return *collate_audio(cuts), [cut.supervisions[0].text for cut in cuts]


def theirs(shar: str) -> Callable[[], dict[str, float]]:
    from lhotse import CutSet
    from lhotse.dataset import DynamicBucketingSampler, IterableDatasetWrapper
    from lhotse.dataset.sampling.dynamic_bucketing import estimate_duration_buckets

    bins = estimate_duration_buckets(CutSet.from_shar(in_dir=shar), BUCKETS)  # once, untimed
    cuts = CutSet.from_shar(in_dir=shar, split_for_dataloading=True, shuffle_shards=True)
    sampler = DynamicBucketingSampler(
        cuts, max_duration=BUDGET, duration_bins=bins, shuffle=True, rank=0, world_size=1
    )
    dataset = IterableDatasetWrapper(_Collate(), sampler, reset_on_iter=True)
    return partial(_epoch, DataLoader(dataset, None, num_workers=cores(), persistent_workers=True))


def _epoch(batches: Iterable[Any]) -> dict[str, float]:
    """Counts seconds of sound, without the padding."""
    began, samples = perf_counter(), 0
    for sound, lengths, texts in batches:
        if sound.dtype != torch.float32 or not len(sound) == len(lengths) == len(texts):
            raise ValueError(f"A batch is {sound.dtype} {tuple(sound.shape)}.")
        samples += int(lengths.sum())
    return {"samples": samples / RATE, "seconds": perf_counter() - began}
