"""Distinct labels in a batch of 256, over a whole epoch of data the size of ImageNet."""

import random
from collections.abc import Iterable

import numpy as np

from tools.bench import data
from tools.bench.harness import Row, Setup, at_least
from wdsload import Dataset
from wdsload.plan.epoch import Leg, Position
from wdsload.plan.hashing import Ints
from wdsload.plan.schedule import Layout

_CLASSES, _BATCH, _BUFFER, _LANES = 1000, 256, 5000, 64
_SHARD_SAMPLES = 2285  # 256 MB


def run(setup: Setup) -> list[Row]:
    samples = setup.sized(1_281_167, 40_000)
    shards = -(-samples // _SHARD_SAMPLES)
    by_class = np.arange(samples) * _CLASSES // samples
    mixed = np.random.default_rng(0).permutation(by_class)
    seeds = range(setup.rounds)
    rows = [Row("Labels, a true shuffle", [distinct_labels([mixed])], "")]
    for name, labels, bound in (
        ("shuffled when packed", mixed, 224),
        ("class-sorted", by_class, 105),
    ):
        index = data.synthetic_index(setup, samples, shards, shuffled=labels is mixed)
        datasets = (Dataset(index, seed=seed) for seed in seeds)
        values = [distinct_labels(labels[n] for n in _ours(d, _LANES)) for d in datasets]
        rows.append(Row(f"Labels, {name}, {_LANES} lanes", values, "", at_least(bound)))
    values = [distinct_labels([by_class[_webdataset(samples, shards, seed)]]) for seed in seeds]
    return [*rows, Row("Labels, class-sorted, webdataset", values, "")]


def distinct_labels(lanes: Iterable[Ints], batch: int = _BATCH) -> float:
    """The mean over all full batches, each cut from one lane's labels."""
    batches = np.concatenate([lane[: len(lane) // batch * batch] for lane in lanes])
    steps = np.diff(np.sort(batches.reshape(-1, batch), axis=1), axis=1)
    return float(1 + np.count_nonzero(steps, axis=1).mean())


def _ours(dataset: Dataset, lanes: int) -> list[Ints]:
    recipe = dataset.shuffle(_BUFFER).batched(_BATCH)._recipe
    position = Position(0, (Leg(Layout(lanes, lanes, _BATCH)),))
    plan, population = recipe.planner.plan(position), recipe.leaves[0].population
    items = (np.concatenate([items for _, items in plan.departures(lane)]) for lane in range(lanes))
    return list(map(population.sample_of, items))


def _webdataset(samples: int, shards: int, seed: int) -> Ints:
    """Its own shuffle stage, run on sample numbers from fully shuffled shards."""
    import webdataset

    pieces = np.array_split(np.arange(samples), shards)
    random.Random(seed).shuffle(pieces)
    stream = iter(np.concatenate(pieces).tolist())
    return np.fromiter(webdataset.shuffle(_BUFFER, initial=_BUFFER, seed=seed)(stream), np.int64)
