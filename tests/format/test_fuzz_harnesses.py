"""A short, seeded run of each harness, which needs no atheris."""

import importlib
import random

import pytest

from tools.fuzz.__main__ import HARNESSES


@pytest.mark.parametrize("name", HARNESSES)
def test_seeds_and_mutations_pass(name):
    harness = importlib.import_module(f"tools.fuzz.{name}")
    rng = random.Random(0)
    seeds = harness.seeds()
    for seed in seeds:
        harness.check(seed)
    for _ in range(400):
        data = bytearray(rng.choice(seeds))
        data[rng.randrange(len(data))] = rng.choice([0, 1, 0x30, 0xFF, rng.randrange(256)])
        harness.check(bytes(data))
