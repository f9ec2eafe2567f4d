"""The datasets that the benchmarks share. Each is made once, and kept in the scratch folder."""

import os
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

import wdsload
from tools.bench.harness import Setup
from tools.bench.usage import cores
from tools.photos import jpegs_in, write_corpus
from wdsload.format import Catalog, open_catalog
from wdsload.format.index_writing import IndexFile
from wdsload.format.shard import Shard, SidecarRef
from wdsload.storage import Storage


def photo_count(setup: Setup) -> int:
    return setup.sized(6000, 600)


def photo_name(setup: Setup, kind: str) -> str:
    if not setup.images:
        return f"generated-{kind}"
    files = [(str(path), path.stat().st_size) for path in jpegs_in(setup.images)]
    return f"real-{xxh3_64_hexdigest(ascii(files).encode())[:8]}-{kind}"


def photo_files(setup: Setup) -> Path:
    return setup.cached(
        photo_name(setup, "files"),
        lambda folder: write_corpus(folder, photo_count(setup), images=setup.images),
    )


def labelled(folder: Path) -> list[tuple[Path, int]]:
    """The files in class folders, shuffled, with their labels."""
    classes = sorted(folder.iterdir())
    files = [(path, n) for n, each in enumerate(classes) for path in sorted(each.iterdir())]
    random.Random(0).shuffle(files)
    return files


def packed_photos(setup: Setup, kind: str, **options: Any) -> Path:
    return setup.cached(
        photo_name(setup, kind), lambda folder: wdsload.pack(photo_files(setup), folder, **options)
    )


def photo_shards(setup: Setup, entry_points: bool = True) -> Path:
    """In as many shards as split evenly over each worker count that webdataset is tried with."""
    shards = min(60, 2 * cores() * (cores() + 1))
    kind = f"{shards}-{'with' if entry_points else 'no'}-points"
    samples = -(-photo_count(setup) // shards)
    return packed_photos(setup, kind, shard_samples=samples, entry_points=entry_points)


def tenfold(setup: Setup, source: Path) -> Path:
    """Ten hard links to each shard: ten times the data, in the same disk space and page cache."""

    def make(folder: Path) -> None:
        def link(url: str, copy: int) -> str:
            path = (folder / Path(url).relative_to(source)).with_name(f"{copy}-{Path(url).name}")
            path.parent.mkdir(exist_ok=True)
            os.link(url, path)
            return str(path)

        catalog, shards = open_catalog(source, Storage()), []
        for copy in range(10):
            for shard in catalog.shards:
                assert shard.sidecar
                sidecar = shard.sidecar._replace(url=link(shard.sidecar.url, copy))
                for attachment in shard.attachments:
                    if attachment.size:  # an empty one has no file
                        link(attachment.url, copy)
                shards.append(replace(shard, url=link(shard.url, copy), sidecar=sidecar))
        facts: dict[str, Any] = {"fields": catalog.fields, "classes": catalog.classes}
        write_index(folder, shards, shuffled=catalog.shuffled, **facts)

    return setup.cached(f"{source.name}-tenfold", make)


def small_count(setup: Setup) -> int:
    return setup.sized(20_000, 1000)


def small_shards(setup: Setup) -> Path:
    """Samples of 1 kB and a label."""
    count = small_count(setup)
    return setup.cached(
        "1kB",
        lambda folder: wdsload.pack(_small_samples(count), folder, shard_samples=count // 2),
    )


def _small_samples(count: int) -> Iterator[dict[str, Any]]:
    rng = random.Random(0)
    for number in range(count):
        yield {"__key__": f"{number:08}", "bin": rng.randbytes(1000), "cls": number % 1000}


def synthetic_index(setup: Setup, samples: int, shards: int, shuffled: bool) -> Path:
    """A real index of imaginary shards, of 110 kB samples."""

    def shard(folder: Path, number: int) -> Shard:
        count = (number + 1) * samples // shards - number * samples // shards
        url = str(folder / f"{number:06}.tar")
        return Shard(
            url, count, count * 112_000, SidecarRef(f"{url}.idx", 999, 99, f"{number:016x}")
        )

    def make(folder: Path) -> None:
        entries = (shard(folder, number) for number in range(shards))
        write_index(folder, entries, fields=None, classes=None, shuffled=shuffled)

    return setup.cached(f"index-{samples}-{shards}-{'shuffled' if shuffled else 'sorted'}", make)


def tars_in(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("*.tar")))


def warmed(folder: Path) -> Path:
    """Reads every file, so that no contender is the one to fetch them from the disk."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb", buffering=0) as file:
                while file.read(1 << 20):
                    pass
    return folder


def write_index(folder: Path, shards: Iterable[Shard], **facts: Any) -> None:
    IndexFile(Storage(), str(folder)).replace_by(Catalog.of(list(shards), **facts))
