"""The runs whose states and batches `fixtures/v1/runs.json` holds, as release 0.1 gave them.

Only public names are used here, so that this file also runs against that release.
"""

import json
import shutil
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_hexdigest

import wdsload
from wdsload import Loader, mix
from wdsload import transforms as T


def make_data(root):
    """The same samples always give the same shards, so these need not be stored."""
    root = Path(root)
    samples = [{"__key__": f"s{n:03d}", "cls": n, "bin": bytes(n * n % 3000)} for n in range(300)]
    with wdsload.ShardWriter(root / "sorted", shard_samples=70) as writer:
        for sample in samples:
            writer.write(sample)
    wdsload.pack(samples, root / "packed", shard_samples=70, seed=3)
    for name, pattern in (("plain", "*.tar"), ("counted", "*.tar"), ("counted", "sizes.json")):
        (root / name).mkdir(exist_ok=True)
        for file in (root / "sorted").glob(pattern):
            shutil.copy(file, root / name)
    return root


def describe(sample, rng):
    return f"{sample['__key__']}{'*' * sample['__padding__']}:{rng.integers(100)}"


def is_kept(sample, rng):
    return int(sample["cls"]) % 3 or rng.random() < 0.5


def pairs_swapped(samples):
    for first, second in zip(samples, samples, strict=False):
        yield from (second, first)


def mixed(data):
    sources = [data("packed").shuffle(20), data("sorted").subset(indices=range(9)).shuffle()]
    return mix([*sources, data("counted").echo(2)], [5, 1, 2], epoch_size=170, seed=4)


# Each dataset, from a function that opens a folder on the rank at hand.
DATASETS = {
    "packed": lambda data: data("packed", seed=5).shuffle(buffer="60kB"),
    "sorted": lambda data: data("sorted").shuffle(buffer="60kB"),
    "counted": lambda data: data("counted").shuffle(25),
    "mix": mixed,
    "echo": lambda data: data("packed").echo(3).shuffle(12),
    "subset": lambda data: data("sorted").subset(indices=[*range(5, 290, 3), 8, 8]).shuffle(9),
    "short epochs": lambda data: data("packed", epoch_size=110).shuffle(30),
    "long epochs": lambda data: data("sorted", epoch_size=420).shuffle(),
    "fixed lanes": lambda data: data("packed", lanes=6).shuffle(10),
    "no index": lambda data: data("plain").shuffle(buffer="40kB"),
    "no index, echo": lambda data: data("plain", lanes=6).echo(2).shuffle(7),
    "no index, epoch_size": lambda data: data("plain", epoch_size=200).shuffle(buffer="40kB"),
    "select": lambda data: data("packed").shuffle(15).select(is_kept),
    "compose, epoch_size": lambda data: data("sorted", epoch_size=190).compose(pairs_swapped),
    "mix, select": lambda data: mixed(data).select(is_kept),
}
_UNCOUNTED = [name for name in DATASETS if any(w in name for w in ("index", "select", "compose"))]
_COUNTED = [name for name in DATASETS if name not in _UNCOUNTED]

# A run is a dataset, the layouts that each take a few steps, and the layout that finishes.
_TWO, _UNEVEN = {"ranks": 2, "batch_size": 7}, {"ranks": 2, "batch_size": 7, "even": False}
_THREE, _ONE = {"ranks": 3, "batch_size": 1}, {"ranks": 1, "batch_size": 8}
_WORKERS, _DROPPING = _ONE | {"num_workers": 2}, _TWO | {"drop_last": True}
RUNS = {
    **{name: (name, [_TWO], _TWO) for name in _COUNTED},
    **{f"{name}, changed layout": (name, [_TWO, _ONE], _THREE) for name in _COUNTED},
    **{name: (name, [_UNEVEN], _UNEVEN) for name in _UNCOUNTED},
    "fixed lanes, more ranks": ("fixed lanes", [_TWO], _TWO | {"ranks": 3}),
    "short epochs, drop_last": ("short epochs", [_DROPPING], _DROPPING),
    "mix, drop_last": ("mix", [_DROPPING], _DROPPING),
    "workers": ("packed", [_WORKERS], _WORKERS),
    "no index, workers": ("no index", [_WORKERS], _WORKERS),
}


def loaders(root, dataset, layout, state):
    options = dict(layout)
    ranks = options.pop("ranks")
    for rank in range(ranks):

        def data(name, rank=rank, **more):
            return wdsload.Dataset(root / name, rank=rank, world_size=ranks, **more)

        with Loader(DATASETS[dataset](data).map(describe), **options) as loader:
            if state:  # ranks that are not in step each have their own
                loader.load_state_dict(state[rank] if isinstance(state, list) else state)
            else:
                loader.set_epoch(1)
            yield loader


def state_of(root, name):
    dataset, layouts, _ = RUNS[name]
    state = None
    for layout in layouts:
        states = []
        for loader in loaders(root, dataset, layout, state):
            list(zip(range(3), loader, strict=False))
            states.append(json.loads(json.dumps(loader.state_dict())))
            if layout.get("even", True):
                break
        state = states[0] if len(states) == 1 else states
    return state


def what_follows(root, name, state):
    """For each rank: its next batches, and a digest of the rest of this epoch and of the next."""
    dataset, _, layout = RUNS[name]
    ranks = []
    for loader in loaders(root, dataset, layout, state):
        epochs = [[" ".join(batch) for batch in loader] for _ in range(2)]
        digests = [xxh3_64_hexdigest(repr(epoch).encode()) for epoch in epochs]
        ranks.append({"next": epochs[0][:2], "steps": list(map(len, epochs)), "digests": digests})
    return ranks


def crops(root):
    """The source pixel under each pixel of random crops, which shows every draw exactly."""
    positions = np.arange(60 * 80, dtype=np.int32).reshape(60, 80)
    wdsload.pack([{"npy": positions}] * 12, root, shuffle=False)
    chains = [
        [T.RandomResizedCrop(3, interpolation="nearest"), T.RandomHorizontalFlip()],
        [T.RandomShortestSize([30, 45], interpolation="nearest"), T.RandomCrop(3, padding=2)],
        [T.RandomVerticalFlip(), T.RandomCrop((2, 3))],
    ]
    dataset = wdsload.Dataset(root, seed=9)
    return [[s["npy"].tolist() for s in dataset.transform("npy", *ops)] for ops in chains]
