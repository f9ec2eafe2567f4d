"""Saved states are followed by the batches that their fixtures pin."""

import json
from pathlib import Path

import numpy as np
import pytest
from xxhash import xxh3_64_hexdigest

from tests.stream.data import saved, write
from wdsload import Dataset, Loader, mix

FIXTURES = Path(__file__).parents[2] / "fixtures"
RUNS = {
    "by length": lambda data: data().shuffle(buffer="300kB").batched(max_total=200, by="length"),
    "bucketed": lambda data: data().shuffle(buffer="300kB").bucketed("ppm", [(2, 2), (2, 4)], 5),
    "packed": lambda data: data().shuffle(buffer="300kB").packed("npy", 150).batched(2),
    "short epochs": lambda data: data(epoch_size=33).shuffle(9).batched(4, drop_last=True),
    "mixed rows": lambda data: mix(
        [data().shuffle().packed("npy", 150), data(seed=1).shuffle().packed("npy", 150)],
        [3, 1],
        epoch_size=70,
    ).batched(2),
}
LATER_RUNS = {
    "weighted by length": lambda data: (
        data().weighted("length").shuffle().batched(max_total=200, by="length")
    ),
    "mixed buckets": lambda data: (
        mix([data(), data(seed=1).echo(2)], [3, 1], epoch_size=300)
        .shuffle()
        .bucketed("ppm", [(2, 2), (2, 4)], 5)
    ),
    "mixed batches": lambda data: mix(
        [data().batched(4, by="width", lists=True), data().batched(7, lists=True)],
        {0: [3, 1], 50: [1, 4]},
        epoch_size=40,
    ).shuffle(),
    "parts": lambda data: data().parts("npy", 16, step=9).shuffle(30).batched(8),
    "split rows": lambda data: data().shuffle().packed("npy", 32, too_long="split").batched(4),
}


def make_data(folder):
    def sample(n):
        width = 2 + n * n % 3 * 2
        image = b"P6 %d 2 255\n" % width + bytes(6 * width)
        return {"npy": np.zeros(1 + n * 7919 % 61, np.uint8), "ppm": image}

    return write(folder, 400, 150, sample)


def loader(folder, name, rank, ranks):
    build = (RUNS | LATER_RUNS)[name]
    return Loader(build(lambda **more: Dataset(folder, rank=rank, world_size=ranks, **more)))


def state_of(folder, name):
    first = loader(folder, name, 0, 2)
    list(first)
    list(zip(range(2), first, strict=False))
    return saved(first)


def what_follows(folder, name, state, epochs=2):
    digests = []
    for rank in range(3):
        resumed = loader(folder, name, rank, 3)
        resumed.load_state_dict(state)
        keys = [[batch["__key__"] for batch in resumed] for _ in range(epochs)]
        digests.append(xxh3_64_hexdigest(repr(keys).encode()))
    return digests


def pinned(file, name):
    return json.loads((FIXTURES / file).read_text("utf-8"))[name]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_data(tmp_path_factory.mktemp("pinned"))


def test_the_order_of_samples_never_changes(folder):
    name = "short epochs"
    old = pinned("v2/batches.json", name)
    assert what_follows(folder, name, old["state"]) == old["ranks"]
    assert what_follows(folder, name, state_of(folder, name)) == old["ranks"]


@pytest.mark.parametrize("name", [name for name in RUNS if name != "short epochs"])
def test_a_state_of_plan_1_ends_its_epoch_in_that_order(name, folder):
    old = pinned("v2/rest_of_epoch.json", name)
    assert old["state"]["plan"] == 1
    assert what_follows(folder, name, old["state"], epochs=1) == old["ranks"]
    assert what_follows(folder, name, state_of(folder, name), epochs=1) != old["ranks"]
    again = loader(folder, name, 0, 2)
    again.load_state_dict(old["state"])
    assert what_follows(folder, name, saved(again), epochs=1) == old["ranks"]


@pytest.mark.parametrize("name", ["by length", "bucketed", "packed"])
def test_the_epoch_after_a_state_of_plan_1_has_the_new_order(name, folder):
    resumed, fresh = loader(folder, name, 0, 2), loader(folder, name, 0, 2)
    resumed.load_state_dict(pinned("v2/batches.json", name)["state"])
    list(resumed)
    fresh.set_epoch(2)
    assert [batch["__key__"] for batch in resumed] == [batch["__key__"] for batch in fresh]


@pytest.mark.parametrize("name", RUNS | LATER_RUNS)
def test_the_orders_of_plan_2_never_change(name, folder):
    old = pinned("v3/orders.json", name)
    assert what_follows(folder, name, old["state"]) == old["ranks"]
    assert saved(loader(folder, name, 0, 2)).keys() == old["state"].keys()
