"""Random resized crop to 224 and flip, on all cores, beside the fastest installed peers."""

from pathlib import Path
from typing import Any

from tools.bench import data, peers
from tools.bench.contender import Contender
from tools.bench.harness import Row, Setup, at_least, compare, skipped
from tools.bench.race import OURS, PILLOW, RATE, Entrant, photo_loader, race, worker_counts

NO_POINTS = "wdsload, no entry points"
NO_KERNEL = "wdsload, no C kernel"
WORKERS = "wdsload, num_workers=2"
FLOATS = "wdsload, with Normalize"
FLOATS_IN_WORKERS = "wdsload, with Normalize and num_workers=2"
DALI = "DALI (CPU)"
LITDATA = "litData + simplejpeg"
_PEER_NAMED = {DALI: "dali", LITDATA: "litdata"}
_CHARTED = (OURS, NO_POINTS, NO_KERNEL, PILLOW, DALI, LITDATA)
_INSTALL = "install it: python -m tools.bench.peers"


def run(setup: Setup) -> list[Row]:
    result = race(setup, _entrants(setup))
    rates = result.rates

    def ratio(name: str, ours: str, theirs: str, least: float | None = None) -> Row:
        target = at_least(least) if least else None
        if ours not in rates or theirs not in rates:
            return skipped(name, _INSTALL, target)
        return compare(name, rates[ours], rates[theirs], RATE, target)

    rows = [
        ratio(f"Photos, against {PILLOW}", OURS, PILLOW, 7.5),
        ratio(f"Photos, against {DALI}", OURS, DALI, 4),
        ratio(f"Photos, against {LITDATA}", OURS, LITDATA, 1.5),
        ratio(f"Photos with no entry points, against {PILLOW}", NO_POINTS, PILLOW, 4),
        ratio(f"Photos with no C kernel, against {LITDATA}", NO_KERNEL, LITDATA),
        ratio("Photos, num_workers=2 against threads", WORKERS, OURS, 0.95),
        ratio("The same with Normalize", FLOATS_IN_WORKERS, FLOATS, 0.95),
    ]
    for name in _CHARTED:
        if name in rates:
            count = result.workers[name]
            detail = f"{count} workers" if count else "threads"
            rows.append(Row(name, rates[name], RATE, detail=detail))
    return rows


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
        NO_KERNEL: ours(shards, "off"),
        WORKERS: ours(shards, workers=2),
        FLOATS: ours(shards, floats=True),
        FLOATS_IN_WORKERS: ours(shards, workers=2, floats=True),
        PILLOW: Entrant(photo_loader("wds:with_pillow", urls=urls), shards, counts),
    }
    for name, peer in _PEER_NAMED.items():
        if peers.version_of(peer, setup.scratch):
            entrants[name] = Entrant(*_peer(setup, peer, shards), counts)
    return entrants


def _peer(setup: Setup, peer: str, shards: Path) -> tuple[Contender, Path]:
    python = peers.python_of(peer, setup.scratch)
    if peer == "dali":
        return photo_loader("dali:Epochs", python, urls=data.tars_in(shards)), shards

    def convert(folder: Path) -> None:
        files = [(str(path), label) for path, label in data.labelled(data.photo_files(setup))]
        with Contender("tools.bench.loaders.lit:writer", python=python, dest=folder) as write:
            write(files=files)

    source = setup.cached(data.photo_name(setup, peer), convert)
    return photo_loader("lit:build", python, source=source), source
