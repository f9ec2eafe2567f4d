"""What wrote tests/fixtures/curation-v1, which is never written again, and what reads it."""

import json
from pathlib import Path

import numpy as np

from tests.cli.commands import run as command
from tests.columns.data import key, write
from tests.stream.selection.running import numbers, run
from wdsload import Dataset, mix

FOLDER = Path(__file__).parents[2] / "fixtures" / "curation-v1"


def changed_mix(folder, weights):
    sources = [Dataset(folder / "data").balanced("group"), Dataset(folder / "view")]
    return mix(sources, weights, epoch_size=20).shuffle(3)


def weighted_orders(folder):
    datasets = [Dataset(folder / "data", epoch_size=size).weighted("score") for size in (None, 30)]
    shuffled = [dataset.shuffle(buffer) for dataset in datasets for buffer in (2, 100)]
    return [numbers(run(dataset, epochs=2)[0]) for dataset in [*datasets, *shuffled]]


def store(folder):
    write(folder / "data", 12, shard_samples=7)
    write(folder / "latents", [{"latent.npy": np.full(2, n)} for n in range(12)])
    table = folder / "added.csv"
    table.write_text("key,clip\n" + "".join(f"{key(n)},{n / 4}\n" for n in range(1, 12)), "utf-8")
    command("columns", folder / "data", "--add", table)
    table.unlink()
    captions = {"key": list(map(key, range(12))), "caption": [f"new {n}" for n in range(12)]}
    kept = Dataset(folder / "data").where(lambda c: c["cls"] % 3 > 0)
    kept.join(captions).join(folder / "latents").save(folder / "view")
    _, state = run(changed_mix(folder, [1, 1]), ranks=2, batch_size=2, steps=2)
    _, state = run(changed_mix(folder, [1, 3]), batch_size=2, state=state, steps=1)
    following = numbers(run(changed_mix(folder, [1, 3]), state=state, epochs=2)[0])
    pinned = {"state": state, "following": following, "weighted": weighted_orders(folder)}
    (folder / "pinned.json").write_text(json.dumps(pinned) + "\n", "utf-8")
