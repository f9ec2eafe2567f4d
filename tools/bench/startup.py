"""From making the dataset to its first shuffled batch of photos, imports aside."""

from functools import partial
from statistics import median

from tools.bench import data
from tools.bench.contender import Contender, started
from tools.bench.harness import Row, Setup, at_least, compare, interleave
from tools.bench.loaders import BATCH
from tools.bench.race import OURS, PILLOW, photo_loader
from tools.bench.usage import cores


def run(setup: Setup) -> list[Row]:
    shards = data.warmed(data.photo_shards(setup))
    ours = photo_loader("ours:build", source=shards)
    theirs = photo_loader("wds:with_pillow", urls=data.tars_in(shards))
    with started({OURS: ours, PILLOW: theirs}):
        rivals = {f"{n} workers": partial(_first_batch, theirs, n) for n in (0, cores())}
        turns = {OURS: partial(_first_batch, ours, 0), **rivals}
        waits = interleave(turns, setup.rounds * setup.sized(2, 1))
    best = min(rivals, key=lambda name: median(waits[name]))
    name = f"First batch, against {PILLOW} with {best}"
    return [compare(name, waits[OURS], waits[best], "ms", at_least(3), lower_is_better=True)]


def _first_batch(contender: Contender, workers: int) -> float:
    return 1000 * float(contender(workers=workers, limit=BATCH)["first"])
