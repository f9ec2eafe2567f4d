"""States of version 2 load, and are followed by the batches that their fixture pins."""

import json
from pathlib import Path

import numpy as np
import pytest
from xxhash import xxh3_64_hexdigest

from tests.stream.data import saved, write
from wdsload import Dataset, Loader

FIXTURE = Path(__file__).parents[2] / "fixtures/v2/batches.json"
RUNS = {
    "by length": lambda data: data().shuffle(buffer="300kB").batched(max_total=200, by="length"),
    "bucketed": lambda data: data().shuffle(buffer="300kB").bucketed("ppm", [(2, 2), (2, 4)], 5),
    "packed": lambda data: data().shuffle(buffer="300kB").packed("npy", 150).batched(2),
    "short epochs": lambda data: data(epoch_size=33).shuffle(9).batched(4, drop_last=True),
}


def make_data(folder):
    def sample(n):
        width = 2 + n * n % 3 * 2
        image = b"P6 %d 2 255\n" % width + bytes(6 * width)
        return {"npy": np.zeros(1 + n * 7919 % 61, np.uint8), "ppm": image}

    return write(folder, 400, 150, sample)


def loader(folder, name, rank, ranks):
    return Loader(RUNS[name](lambda **more: Dataset(folder, rank=rank, world_size=ranks, **more)))


def state_of(folder, name):
    first = loader(folder, name, 0, 2)
    list(first)
    list(zip(range(2), first, strict=False))
    return saved(first)


def what_follows(folder, name, state):
    digests = []
    for rank in range(3):
        resumed = loader(folder, name, rank, 3)
        resumed.load_state_dict(state)
        keys = [[batch["__key__"] for batch in resumed] for _ in range(2)]
        digests.append(xxh3_64_hexdigest(repr(keys).encode()))
    return digests


@pytest.mark.parametrize("name", RUNS)
def test_the_order_never_changes(name, tmp_path):
    pinned, folder = json.loads(FIXTURE.read_text("utf-8"))[name], make_data(tmp_path)
    assert pinned["state"]["version"] == 2
    assert what_follows(folder, name, pinned["state"]) == pinned["ranks"]
    assert what_follows(folder, name, state_of(folder, name)) == pinned["ranks"]
