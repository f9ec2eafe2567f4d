"""Random resized crop to 224 and flip, on all cores, beside every installed peer."""

import shutil
from pathlib import Path
from statistics import median

from tools.bench import data, peers
from tools.bench.contender import Contender
from tools.bench.harness import Row, Setup, at_least, compare, skipped
from tools.bench.race import OURS, PILLOW, RATE, Entrant, photo_loader, race, worker_counts

TILED = "wdsload, --tile"
WORKERS = "wdsload, num_workers=2"
BY_HAND = "webdataset + simplejpeg"
CEILING = "Decoding and resizing alone"
_PEER_NAMED = {
    "DALI (CPU)": "dali",
    "litData + simplejpeg": "litdata",
    "MosaicML + simplejpeg": "mosaic",
}


def run(setup: Setup) -> list[Row]:
    shards, counts = data.photo_shards(setup), worker_counts()
    urls = data.tars_in(shards)
    entrants = {
        OURS: Entrant(photo_loader("ours:build", source=shards), shards),
        WORKERS: Entrant(photo_loader("ours:build", source=shards), shards, [2]),
        PILLOW: Entrant(photo_loader("wds:with_pillow", urls=urls), shards, counts),
        BY_HAND: Entrant(photo_loader("wds:with_simplejpeg", urls=urls), shards, counts),
        CEILING: Entrant(photo_loader("ceiling:Epochs", source=shards), shards),
    }
    if shutil.which("jpegtran"):
        tiled = data.photo_shards(setup, tile=True)
        entrants[TILED] = Entrant(photo_loader("ours:build", source=tiled), tiled)
    for name, peer in _PEER_NAMED.items():
        if peers.version_of(peer, setup.scratch):
            entrants[name] = Entrant(*_peer(setup, peer, shards), counts)

    result = race(setup, entrants)
    rates = result.rates
    rivals = [name for name in (BY_HAND, *_PEER_NAMED) if name in rates]
    best = max(rivals, key=lambda name: median(rates[name]))
    tiled_row = skipped("Photos with --tile", "jpegtran is not installed", at_least(1.8))
    if TILED in rates:
        name = f"{tiled_row.name}, against {best}"
        tiled_row = compare(name, rates[TILED], rates[best], RATE, tiled_row.target)
    rows = [
        compare(f"Photos, against {PILLOW}", rates[OURS], rates[PILLOW], RATE, at_least(2.5)),
        compare(
            f"Photos, against the fastest peer, {best}",
            rates[OURS],
            rates[best],
            RATE,
            at_least(1.5),
        ),
        tiled_row,
        compare(
            "Photos, num_workers=2 against threads",
            rates[WORKERS],
            rates[OURS],
            RATE,
            at_least(0.9),
        ),
        compare(f"{CEILING}, against {PILLOW}", rates[CEILING], rates[PILLOW], RATE),
        compare(f"{CEILING}, against {best}", rates[CEILING], rates[best], RATE),
    ]
    del rates[CEILING]  # it is no loader
    for name, values in rates.items():
        count = result.workers[name]
        rows.append(Row(name, values, RATE, detail=f"{count} workers" if count else "threads"))
    missing = [name for name in _PEER_NAMED if name not in rates]
    return rows + [skipped(name, "install it: python -m tools.bench.peers") for name in missing]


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
