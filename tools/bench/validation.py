"""Resize to 256 and centre crop to 224, in stored order, on all cores."""

from tools.bench import data
from tools.bench.harness import Row, Setup, at_least, compare
from tools.bench.race import OURS, PILLOW, RATE, Entrant, photo_loader, race, worker_counts


def run(setup: Setup) -> list[Row]:
    shards = data.photo_shards(setup)
    ours = photo_loader("ours:build", source=shards, validation=True)
    theirs = photo_loader("wds:with_pillow", urls=data.tars_in(shards), validation=True)
    entrants = {OURS: Entrant(ours, shards), PILLOW: Entrant(theirs, shards, worker_counts())}
    rates = race(setup, entrants).rates
    return [
        compare(f"Validation, against {PILLOW}", rates[OURS], rates[PILLOW], RATE, at_least(4.5))
    ]
