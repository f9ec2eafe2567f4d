"""Filters, weights, mixes and views to their first batch, and what a join costs.

The large datasets are hard links to one shard of 1 kB samples, with its sidecar and columns. Each
start is timed in a new process, from opening the data, with a buffer of the default size.
"""

import os
import random
import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import wdsload
from tools.bench import data
from tools.bench.contender import Contender
from tools.bench.data import write_index
from tools.bench.harness import Row, Setup, at_least, at_most, compare, interleave, rate_of
from tools.bench.loaders import BATCH, SIDE
from tools.bench.usage import MB, PeakMemory, resident_bytes
from tools.bucket import Bucket
from tools.proxy import Proxy
from wdsload import Dataset, Loader, mix
from wdsload import transforms as T
from wdsload.format import open_catalog
from wdsload.storage import Storage

_CLASSES, _RANKS = 1000, 1024


def run(setup: Setup) -> list[Row]:
    huge, large = setup.sized((1000, 128), (4, 2))
    sources = _sources(setup, setup.sized(1000, 20))
    return [
        *_start(setup, "where, 10 million samples", "where", _linked(setup, huge), 3, 400),
        *_start(setup, "balanced, 1,000 classes", "balanced", _linked(setup, large), 1),
        *_start(setup, "A mix of 1,000 sources", "many", sources, 3, 500),
        *_start(setup, "A mix with a weight of 1 in 100,000", "rare", _linked(setup, large)),
        _view_row(setup, 10_000),
        _view_row(setup, 1000),
        *_join_rows(setup),
    ]


def _start(
    setup: Setup, name: str, case: str, source: Path, seconds: float = 0, memory: float = 0
) -> list[Row]:
    times, peaks = [], []
    for _ in range(setup.rounds):
        with Contender("tools.bench.curation:first_batch", case=case, source=source) as process:
            process.await_start()
            before = resident_bytes(process.pid)
            with PeakMemory(process.pid) as peak:
                times.append(process())
            peaks.append((peak.bytes - before) / MB)
    above = f"above {before / MB:.0f} MB of imports"
    return [
        Row(f"{name}: to the first batch", times, "s", at_most(seconds) if seconds else None),
        Row(f"{name}: peak memory", peaks, "MB", at_most(memory) if memory else None, above),
    ]


def first_batch(case: str, source: str) -> Callable[[], float]:
    def build() -> Dataset:
        if case == "where":
            return Dataset(source).where(lambda c: (c["score"] > 0.3) & (c["side"] >= 256))
        if case == "balanced":
            return Dataset(source).balanced("cls")
        if case == "rare":
            return mix([Dataset(source), Dataset(source, seed=1)], [1, 1e-5], epoch_size=10**7)
        parts = [Dataset(folder) for folder in sorted(Path(source).iterdir())]
        return mix(parts, [1 + n % 7 for n in range(len(parts))], epoch_size=100 * len(parts))

    def timed() -> float:
        began = perf_counter()
        with Loader(build().shuffle().decode(), BATCH) as loader:
            next(iter(loader))
            return perf_counter() - began

    return timed


def _one_shard(setup: Setup, count: int) -> Path:
    rng = random.Random(0)
    labels = rng.choices(range(_CLASSES), [1 / (n + 10) for n in range(_CLASSES)], k=count)
    samples = (
        {
            "bin": rng.randbytes(1000),
            "cls": n if n < _CLASSES else label,
            "json": {"score": rng.random(), "side": rng.randrange(64, 1024), "url": f"/{n}.jpg"},
        }
        for n, label in enumerate(labels)
    )
    return setup.cached(f"scored-{count}", lambda folder: wdsload.pack(samples, folder))


def _linked(setup: Setup, copies: int) -> Path:
    original = _one_shard(setup, 10_000)

    def make(folder: Path) -> None:
        (folder / ".wdsload").mkdir()

        def link(url: str, copy: int) -> str:
            path = Path(url).relative_to(original)
            target = folder / path.parent / f"{copy}-{path.name}"
            os.link(url, target)
            return str(target)

        catalog = open_catalog(original, Storage())
        (shard,) = catalog.shards
        assert shard.sidecar
        shards = [
            replace(
                shard,
                url=link(shard.url, copy),
                sidecar=shard.sidecar._replace(url=link(shard.sidecar.url, copy)),
                attachments=tuple(
                    a._replace(url=link(a.url, copy)) for a in shard.attachments if a.size
                ),
            )
            for copy in range(copies)
        ]
        write_index(folder, shards, fields=catalog.fields, classes=None, shuffled=True)

    return setup.cached(f"scored-{copies}-links", make)


def _sources(setup: Setup, count: int) -> Path:
    def make(folder: Path) -> None:
        for number in range(count):
            shutil.copytree(_one_shard(setup, 1000), folder / f"{number:04}", copy_function=os.link)

    return setup.cached(f"sources-{count}", make)


def _view_row(setup: Setup, shard_samples: int) -> Row:
    """Every entry of the index names the same shard, so that the bucket holds only one."""
    shards = setup.sized(100_000, 2000)

    def make(folder: Path) -> None:
        shutil.copytree(_one_shard(setup, shard_samples), folder / "data")
        catalog = open_catalog(folder / "data", Storage())
        entries = [catalog.shards[0]] * shards
        write_index(folder / "data", entries, fields=None, classes=None, shuffled=True)
        kept = np.tile(np.random.default_rng(0).random(shards * shard_samples // 100) < 0.2, 100)
        Dataset(folder / "data").where(kept).save(folder / "view")

    folder = setup.cached(f"view-{shards}-{shard_samples}", make)
    with Bucket() as bucket, Proxy(bucket.endpoint) as proxy:
        storage = Storage(bucket.options)
        for file in filter(Path.is_file, folder.rglob("*")):
            with storage.create(f"{bucket.url}/{file.relative_to(folder).as_posix()}") as writer:
                writer.write(file.read_bytes())
        options = bucket.options_via(proxy.endpoint)
        view = Dataset(f"{bucket.url}/view", storage_options=options, rank=700, world_size=_RANKS)
        with Loader(view.shuffle(), BATCH) as loader:
            next(iter(loader))
        others = proxy.requests() - proxy.requests(".tar") - proxy.requests(".wdsidx")
        read = sum(size for path, size in proxy.counters()["bytes"].items() if "/view/" in path)
    whole = sum(file.stat().st_size for file in folder.glob("view/.wdsload/*"))
    detail = (
        f"beside shards and sidecars; it read {read / MB:.2f} of the view's {whole / MB:.1f} MB"
    )
    name = f"A view of a fifth of {shards:,} shards of {shard_samples:,} samples, one rank of"
    return Row(f"{name} {_RANKS:,}: requests to the first batch", [others], "", at_most(10), detail)


def _join_rows(setup: Setup) -> list[Row]:
    photos = Dataset(data.warmed(data.photo_shards(setup)))
    keys = photos.columns["key"].tolist()
    noise = np.random.default_rng(0).standard_normal((4, 32, 32)).astype(np.float16)
    latents = setup.cached(
        data.photo_name(setup, "latents"),
        lambda folder: wdsload.pack(
            ({"__key__": key, "latent.npy": noise} for key in keys), folder, shuffle=False
        ),
    )
    captions = {"key": keys, "caption": [f"a photograph of {key}, " * 4 for key in keys]}
    datasets = {"plain": photos, "latents": photos.join(latents), "captions": photos.join(captions)}
    turns = {name: rate_of(partial(_epoch, dataset)) for name, dataset in datasets.items()}
    rates = interleave(turns, setup.rounds * setup.sized(3, 1))  # short, and so noisy
    return [
        compare(
            f"Photos joined with {name}", rates[name], rates["plain"], "images/s", at_least(0.9)
        )
        for name in ("latents", "captions")
    ]


def _epoch(dataset: Dataset) -> int:
    """Every field is decoded and batched, the joined ones too."""
    ops: list[Any] = [T.RandomResizedCrop(SIDE), T.RandomHorizontalFlip()]
    with closing(Loader(dataset.shuffle().transform("jpg", *ops).decode(), BATCH)) as loader:
        return sum(len(batch["jpg"]) for batch in loader)
