"""Windows of episodes, tiles of volumes and segments of recordings, as parts of stored samples."""

import csv
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import soundfile
from scipy.signal import lfilter

import wdsload
from tools.bench import data, peers
from tools.bench.bucket import holding
from tools.bench.contender import Contender, started
from tools.bench.harness import (
    Row,
    Setup,
    at_least,
    at_most,
    compare,
    interleave,
    number,
    rate,
    skipped,
)
from tools.bench.loaders.cutting import RATE, TILE
from tools.bench.race import worker_counts
from tools.bench.reads import bytes_in, recorded
from tools.bench.usage import MB, PeakMemory, resident_bytes
from tools.proxy import Proxy
from wdsload import Dataset, Loader

_RANKS, _BATCH, _WINDOW = 4, 64, 16
_LOADERS = "tools.bench.loaders.cutting"
_EPISODE_FIELDS = ["camera.npy", "action.npy"]


def run(setup: Setup) -> list[Row]:
    return [
        *_bytes_rows(setup),
        _episodes_row(setup),
        *_first_batch_rows(setup),
        *_tile_rows(setup),
        _segments_row(setup),
    ]


def _episodes(setup: Setup) -> Path:
    def write(folder: Path) -> None:
        with wdsload.ShardWriter(folder, shard_samples=100) as writer:
            for steps in np.random.default_rng(0).integers(100, 300, setup.sized(500, 20)):
                arrays = np.zeros((steps, 24, 24, 3), np.uint8), np.zeros((steps, 7), np.float32)
                writer.write(dict(zip(_EPISODE_FIELDS, arrays, strict=True)))

    return setup.cached("episodes", write)


def _volume_files(setup: Setup) -> Path:
    def write(folder: Path) -> None:
        rng, shape = np.random.default_rng(0), setup.sized((256, 256, 229), (TILE, TILE, 100))
        for volume in range(5):
            np.save(folder / f"{volume}.npy", rng.integers(-1000, 3000, shape, np.int16))

    return setup.cached("volumes", write)


def _recording_files(setup: Setup) -> Path:
    """Shaped noise, which FLAC packs to 60% as it does speech, and a table of utterances."""
    minutes, rng = setup.sized(60, 1), np.random.default_rng(0)

    def utterances() -> Iterator[tuple[float, float]]:
        start = 0.0
        while (end := start + np.clip(rng.lognormal(np.log(6), 0.6), 1, 30)) < 60 * minutes:
            yield round(start, 2), round(end, 2)
            start = end + rng.exponential(1)

    def write(folder: Path) -> None:
        noise = rng.normal(0, 0.008, 60 * RATE)
        loudness = 0.2 + abs(np.sin(np.arange(len(noise)) / 3000))
        minute = (lfilter([1], [1, -1.6, 0.8], noise) * loudness).astype(np.float32)
        soundfile.write(flac := io.BytesIO(), np.tile(minute, minutes), RATE, format="FLAC")
        with (folder / "segments.csv").open("w", newline="", encoding="utf-8") as file:
            table = csv.writer(file)
            table.writerow(["key", "start", "end", "text"])
            for key in (f"talk{n}" for n in range(setup.sized(5, 2))):  # more than a buffer holds
                (folder / f"{key}.flac").write_bytes(flac.getvalue())
                table.writerows((key, *span, "some words") for span in utterances())

    return setup.cached("recordings", write)


def _packed(setup: Setup, files: Path, extension: str) -> Path:
    pattern = f"{files}/{{key}}.{extension}"
    return setup.cached(f"{files.name}-shards", lambda folder: wdsload.pack(pattern, folder))


def _bytes_rows(setup: Setup) -> list[Row]:
    """Each dataset is listed several times, so that a rank's share is more than its buffer."""
    volumes = _packed(setup, _volume_files(setup), "npy")
    recordings = _packed(setup, _recording_files(setup), "flac")
    kinds: dict[str, tuple[Path, int, Callable[[Dataset], Dataset]]] = {
        "windows": (_episodes(setup), 7, lambda d: d.parts(_EPISODE_FIELDS, _WINDOW, step=8)),
        "tiles": (volumes, 10, lambda d: d.parts("npy", [TILE] * 3)),
        "segments": (recordings, 6, lambda d: d.parts("flac", seconds=10)),
    }
    ratios: dict[str, dict[str, float]] = {"a disk": {}, "a bucket": {}}
    for kind, (folder, copies, cut) in kinds.items():
        copies = setup.sized(copies, 1)
        stored = copies * sum(path.stat().st_size for path in folder.glob("*.tar"))
        with recorded() as reads:
            _read_epoch([folder] * copies, cut)
        ratios["a disk"][kind] = bytes_in(reads) / stored
        if setup.small and ratios["a bucket"]:
            continue
        with holding(folder) as bucket, Proxy(bucket.endpoint) as proxy:
            options = bucket.options_via(proxy.endpoint)
            _read_epoch([bucket.url] * copies, cut, storage_options=options)
            ratios["a bucket"][kind] = proxy.bytes_sent() / stored
    if min(ratio for each in ratios.values() for ratio in each.values()) < 0.95:
        raise RuntimeError(f"An epoch read less than the data, so some reads were missed: {ratios}")
    return [
        Row(
            f"Bytes read in an epoch of parts from {place}, against the data",
            [max(each.values())],
            "x",
            at_most(1.2),
            "; ".join(f"{kind}: {number(ratio)}" for kind, ratio in each.items()),
        )
        for place, each in ratios.items()
    ]


def _read_epoch(sources: list[Any], cut: Callable[[Dataset], Dataset], **options: Any) -> None:
    for rank in range(_RANKS):
        dataset = cut(Dataset(sources, rank=rank, world_size=_RANKS, **options)).shuffle()
        with Loader(dataset, _BATCH, collate_fn=len, threads=0) as loader:
            sum(loader)


def _episodes_row(setup: Setup) -> Row:
    folder = _episodes(setup)
    buffer = sum(path.stat().st_size for path in folder.glob("*.tar")) // 5

    def distinct(samples: list[dict[str, Any]]) -> int:
        return len({sample["__key__"].partition("#")[0] for sample in samples})

    means = {}
    for ranks in 1, _RANKS:
        counts: list[int] = []
        for rank in range(ranks):
            episodes = Dataset(folder, rank=rank, world_size=ranks)
            windows = episodes.parts(_EPISODE_FIELDS, _WINDOW, step=1).shuffle(buffer=buffer)
            counts += Loader(windows, _BATCH, collate_fn=distinct, threads=0)
        means[ranks] = float(np.mean(counts))
    name = f"Distinct episodes in a batch of {_BATCH}, when the buffer holds 100 of 500"
    detail = f"one rank: {means[1]:.1f}; {_RANKS} ranks: {means[_RANKS]:.1f}"
    return Row(name, [min(means.values())], "", at_least(35), detail)


def _first_batch_rows(setup: Setup) -> list[Row]:
    def write(folder: Path) -> None:
        with wdsload.ShardWriter(folder) as writer:
            for _ in range(setup.sized(10_000, 10)):
                writer.write({"npy": np.zeros((_WINDOW + 99, 32), np.float32)})

    shard = data.warmed(setup.cached("trajectories", write))
    source, times, peaks = data.tenfold(setup, data.tenfold(setup, shard)), [], []
    for _ in range(setup.rounds):
        with Contender(f"{__name__}:first_batch", source=source) as process:
            process.await_start()
            before = resident_bytes(process.pid)
            with PeakMemory(process.pid) as peak:
                times.append(process())
        peaks.append((peak.bytes - before) / MB)
    name, above = "A million samples of 100 parts each", f"above {before / MB:.0f} MB of imports"
    return [
        Row(f"{name}: to the first batch", times, "s", at_most(3)),
        Row(f"{name}: peak memory", peaks, "MB", at_most(400), above),
    ]


def first_batch(source: str) -> Callable[[], float]:
    def timed() -> float:
        began = perf_counter()
        dataset = Dataset(source, rank=_RANKS - 1, world_size=_RANKS).parts("npy", _WINDOW, step=1)
        with Loader(dataset.shuffle().decode(), _BATCH) as loader:
            next(iter(loader))
            return perf_counter() - began

    return timed


def _tile_rows(setup: Setup) -> list[Row]:
    files = data.warmed(_volume_files(setup))
    shards = data.tenfold(setup, data.warmed(_packed(setup, files, "npy")))
    others = {
        "loaded": Contender(f"{_LOADERS}:plain_tiles", files=files, copies=1, mmap_mode=None),
        "mapped": Contender(f"{_LOADERS}:plain_tiles", files=files, copies=4, mmap_mode="r"),
    }
    rates = _race(setup, Contender(f"{_LOADERS}:our_tiles", shards=shards), others)
    name = f"Tiles of {TILE}^3 from 30 MB volumes, against a plain Dataset that"
    return [
        compare(
            f"{name} loads the volume", rates["ours"], rates["loaded"], "tiles/s", at_least(10)
        ),
        compare(f"{name} maps it into memory", rates["ours"], rates["mapped"], "tiles/s"),
    ]


def _segments_row(setup: Setup) -> Row:
    name = "Timed segments of hour-long FLAC files, against Lhotse"
    if not peers.version_of("lhotse", setup.scratch):
        return skipped(name, "run python -m tools.bench.peers lhotse", at_least(1.2))
    files = data.warmed(_recording_files(setup))
    shards, table = data.warmed(_packed(setup, files, "flac")), files / "segments.csv"
    python = peers.python_of("lhotse", setup.scratch)
    ours = Contender(f"{_LOADERS}:our_segments", shards=shards, table=table)
    theirs = Contender(f"{_LOADERS}:lhotse_segments", python=python, table=table)
    rates = _race(setup, ours, {"lhotse": theirs})
    return compare(name, rates["ours"], rates["lhotse"], "s/s", at_least(1.2))


def _race(setup: Setup, ours: Contender, others: dict[str, Contender]) -> dict[str, list[float]]:
    """The rates of whole epochs, with each of the others at its best number of workers."""
    contenders = {"ours": ours, **others}
    with started(contenders):
        for other in setup.sized(list(others.values()), []):
            rates = {n: rate(other(workers=n, seconds=0.6)) for n in worker_counts()}
            other(workers=max(rates, key=rates.__getitem__), seconds=0)
        ours(seconds=0)
        epochs = interleave(contenders, setup.rounds, warm_ups=0)
    return {name: list(map(rate, each)) for name, each in epochs.items()}
