"""States that a release saved load, and are followed by the batches that followed them then."""

import json
from pathlib import Path

import pytest

from tests.stream import released

PINNED = json.loads((Path(__file__).parents[1] / "fixtures/v1/runs.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return released.make_data(tmp_path_factory.mktemp("released"))


@pytest.mark.parametrize("name", released.RUNS)
def test_a_released_state_is_followed_by_the_released_batches(root, name):
    assert released.what_follows(root, name, PINNED[name]["state"]) == PINNED[name]["ranks"]


@pytest.mark.parametrize("name", released.RUNS)
def test_a_run_from_the_start_reaches_the_released_batches(root, name):
    state = released.state_of(root, name)
    assert released.what_follows(root, name, state) == PINNED[name]["ranks"]


def test_the_same_seed_gives_the_pinned_crops(tmp_path):
    """They are not those of 0.1, as the changelog says."""
    old, new = (Path(__file__).parents[1] / f"fixtures/{v}/crops.json" for v in ("v1", "v3"))
    assert (
        released.crops(tmp_path)
        == json.loads(new.read_text("utf-8"))
        != json.loads(old.read_text("utf-8"))
    )
