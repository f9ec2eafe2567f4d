"""Random resized crop to 224 and flip, on all cores, beside every installed peer."""

from pathlib import Path
from statistics import median
from typing import Any

from tools.bench import data, peers
from tools.bench.contender import Contender
from tools.bench.harness import Row, Setup, at_least, at_most, compare, skipped
from tools.bench.race import OURS, PILLOW, RATE, Entrant, photo_loader, race, worker_counts

NO_POINTS = "wdsload, no entry points"
PORTABLE = "wdsload, portable C"
NO_KERNEL = "wdsload, no C kernel"
WORKERS = "wdsload, num_workers=2"
FLOATS = "wdsload, with Normalize"
FLOATS_IN_WORKERS = "wdsload, with Normalize and num_workers=2"
BY_HAND = "webdataset + simplejpeg"
DALI = "DALI (CPU)"
_PEER_NAMED = {DALI: "dali", "litData + simplejpeg": "litdata", "MosaicML + simplejpeg": "mosaic"}
_INSTALL = "install it: python -m tools.bench.peers"


def run(setup: Setup) -> list[Row]:
    result = race(setup, _entrants(setup))
    rates = result.rates
    rivals = [name for name in (BY_HAND, *_PEER_NAMED) if name in rates]
    best = max(rivals, key=lambda name: median(rates[name]))

    def ratio(name: str, ours: str, theirs: str, least: float | None = None) -> Row:
        target = at_least(least) if least else None
        if ours not in rates or theirs not in rates:
            return skipped(name, _INSTALL, target)
        return compare(name, rates[ours], rates[theirs], RATE, target)

    rows = [
        ratio(f"Photos, against {PILLOW}", OURS, PILLOW, 7.5),
        ratio(f"Photos, against {DALI}", OURS, DALI, 4),
        ratio(f"Photos, against the fastest peer, {best}", OURS, best, 1.5),
        ratio(f"Photos with no entry points, against {PILLOW}", NO_POINTS, PILLOW, 4),
        ratio("Photos, portable C against no C kernel", PORTABLE, NO_KERNEL, 1),
        ratio("Photos, num_workers=2 against threads", WORKERS, OURS, 0.95),
        ratio("The same with Normalize", FLOATS_IN_WORKERS, FLOATS, 0.95),
        _size_of_entry_points(setup),
    ]
    for name, values in rates.items():
        count = result.workers[name]
        rows.append(Row(name, values, RATE, detail=f"{count} workers" if count else "threads"))
    return rows + [skipped(name, _INSTALL) for name in _PEER_NAMED if name not in rates]


def _entrants(setup: Setup) -> dict[str, Entrant]:
    shards, counts = data.photo_shards(setup), worker_counts()
    urls = data.tars_in(shards)

    def ours(source: Path, kernel: str = "on", workers: int = 0, **options: Any) -> Entrant:
        options["environment"] = {"WDSLOAD_KERNEL": kernel}
        loader = photo_loader("ours:build", source=source, **options)
        return Entrant(loader, source, [workers])

    entrants = {
        OURS: ours(shards),
        NO_POINTS: ours(data.photo_shards(setup, entry_points=False)),
        PORTABLE: ours(shards, "portable"),
        NO_KERNEL: ours(shards, "off"),
        WORKERS: ours(shards, workers=2),
        FLOATS: ours(shards, floats=True),
        FLOATS_IN_WORKERS: ours(shards, workers=2, floats=True),
        PILLOW: Entrant(photo_loader("wds:with_pillow", urls=urls), shards, counts),
        BY_HAND: Entrant(photo_loader("wds:with_simplejpeg", urls=urls), shards, counts),
    }
    for name, peer in _PEER_NAMED.items():
        if peers.version_of(peer, setup.scratch):
            entrants[name] = Entrant(*_peer(setup, peer, shards), counts)
    return entrants


def _size_of_entry_points(setup: Setup) -> Row:
    """All that they add to the dataset's folder."""

    def size(folder: Path) -> int:
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    added = size(data.photo_shards(setup)) - size(data.photo_shards(setup, entry_points=False))
    share = 100 * added / size(data.photo_files(setup))
    return Row("Entry points, of the JPEGs' bytes", [share], "%", at_most(2))


def _peer(setup: Setup, peer: str, shards: Path) -> tuple[Contender, Path]:
    python = peers.python_of(peer, setup.scratch)
    if peer == "dali":
        return photo_loader("dali:Epochs", python, urls=data.tars_in(shards)), shards
    module = {"litdata": "lit", "mosaic": "mosaic"}[peer]

    def convert(folder: Path) -> None:
        files = [(str(path), label) for path, label in data.labelled(data.photo_files(setup))]
        with Contender(f"tools.bench.loaders.{module}:writer", python=python, dest=folder) as write:
            write(files=files)

    source = setup.cached(data.photo_name(setup, peer), convert)
    return photo_loader(f"{module}:build", python, source=source), source
