"""Columns, views, states and orders that users have stored keep their meaning."""

import json

import numpy as np

from tests.stream.selection.running import numbers, run
from tests.stream.selection.stored import FOLDER, changed_mix, weighted_orders
from wdsload import Dataset

PINNED = json.loads((FOLDER / "pinned.json").read_bytes())


def test_columns():
    columns = Dataset(FOLDER / "data").columns
    assert "".join(columns["group"]) == "abbccc" * 2
    np.testing.assert_equal(columns["clip"], [np.nan, *np.arange(1, 12) / 4])


def test_a_view():
    found = [
        (s["cls"], s["caption"], s["latent.npy"][0]) for s in Dataset(FOLDER / "view").decode()
    ]
    assert found == [(n, f"new {n}", n) for n in range(12) if n % 3]


def test_the_state_of_a_changed_mix():
    samples, _ = run(changed_mix(FOLDER, [1, 3]), state=PINNED["state"], epochs=2)
    assert numbers(samples) == PINNED["following"]


def test_weighted_orders():
    assert weighted_orders(FOLDER) == PINNED["weighted"]
