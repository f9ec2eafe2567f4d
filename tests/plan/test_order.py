"""How well the plan shuffles, and that its orders never change."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from xxhash import xxh3_64_hexdigest

from tests.plan.plans import Epochs, flat, planned, population, source
from wdsload.plan.epoch import Position
from wdsload.plan.hashing import permute
from wdsload.plan.lines import Blend, Passes
from wdsload.plan.planner import Planner, Shuffle, SourceSpec
from wdsload.plan.schedule import Layout


def order_of(planner, layout=None, epoch=0):
    return flat(planner.batches(layout or Layout(1, 1, 8), Position(epoch))[1])


@given(st.integers(1, 500), st.integers(0, 2**64 - 1))
def test_permute_is_a_permutation(size, key):
    values = permute(np.arange(size), size, np.full(size, key, np.uint64))
    assert sorted(values.tolist()) == list(range(size))


def test_one_lane_without_shuffle_keeps_the_stored_order():
    planner = planned(population([7, 0, 30]), "stored")
    assert order_of(planner) == list(range(37))
    assert order_of(planner, Layout(1, 1, 8, fixed_lanes=True)) == list(range(37))


def test_seed_and_epoch_are_not_interchangeable():
    people = population([100])
    first = order_of(planned(people, capacity=20_000, seed=1), epoch=0)
    second = order_of(planned(people, capacity=20_000, seed=0), epoch=1)
    assert first != [item % 100 for item in second]


@pytest.mark.parametrize("order", ["shards", "blocks"])
def test_drop_last_leaves_out_other_samples_in_each_pass(order):
    planner, layout = planned(population([103]), order, 9000), Layout(2, 2, 5, drop_last=True)
    seen = [{item % 103 for item in order_of(planner, layout, epoch)} for epoch in range(3)]
    assert len({frozenset(epoch) for epoch in seen}) == 3


@pytest.mark.parametrize("order", ["stored", "shards", "blocks"])
def test_short_epochs_go_on_where_the_last_stopped(order):
    planner = planned(population([50, 13, 37]), order, 5000, epoch_size=10)
    items = [i for epoch in range(10) for i in order_of(planner, Layout(2, 4, 2), epoch)]
    assert sorted(items) == list(range(100))


@pytest.mark.parametrize("echo", [1, 4, 16])
@pytest.mark.parametrize("order", ["shards", "blocks"])
def test_the_buffer_holds_about_its_size_on_skewed_data(order, echo):
    people = population([4000, 1500, 4000], [1000, 20_000, 3000], echo)
    capacity = 4_000_000
    _, plan = planned(people, order, capacity).plan(Layout(1, 1, 1), Position())
    positions, items = map(np.concatenate, zip(*plan.departures(0), strict=True))
    read_to = np.maximum.accumulate(positions)
    samples, sizes = people.sample_of(items), people.bytes_of(items)
    held = []
    for moment in range(0, len(items), len(items) // 100):
        waiting = moment + np.flatnonzero(positions[moment:] <= read_to[moment])
        _, distinct = np.unique(samples[waiting], return_index=True)
        held.append(sizes[waiting[distinct]].sum())
    assert 0.8 * capacity < max(held) < 1.3 * capacity


@pytest.mark.parametrize("lanes", [1, 64])
def test_class_sorted_data_is_mixed_from_the_first_batch(lanes):
    people = population([2330] * 550, 110_000)
    _, plan = planned(people, "blocks", 5000 * 110_000).plan(Layout(1, lanes, 256), Position())
    items = np.concatenate([items for _, items in plan.departures(0)])[: 256 * 60]
    distinct = [len(set(batch)) for batch in (items // 1282).reshape(-1, 256).tolist()]
    assert min(distinct) > 50
    assert np.mean(distinct) > 100


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=5), st.integers(0, 10**13))
def test_a_blend_keeps_its_shares_and_each_lines_order(shares, start):
    blend = Blend([Passes(population([10]), "stored", 0)] * len(shares), shares, seed=1)
    items = blend.take(start, start + 500)
    assert items[200:300].tolist() == blend.take(start + 200, start + 300).tolist()
    for number, share in enumerate(shares):
        own = items[items % len(shares) == number] // len(shares)
        assert (np.diff(own) == 1).all()
        assert abs(len(own) - 500 * share / sum(shares)) < 3


SHARDS = [900, 40, 2500], [90_000, 700_000, 200_000]
SCANNED = SourceSpec(population(*SHARDS), 7, Shuffle(300, True), seekable=False, shuffled=False)
MIXED = [
    source(population(*SHARDS), "shards", 10**8, 7, weight=0.7),
    source(population([630], 100_000), "stored", seed=7, weight=0.3),
]


@pytest.mark.parametrize(
    ("sources", "epoch_size", "digest"),
    [
        ([source(population(*SHARDS), "shards", 10**8, 7)], None, "0b8b347f1a0c010a"),
        ([source(population(*SHARDS, 2), "blocks", 10**8, 7)], None, "3616a8ca8ff209b6"),
        ([SCANNED], None, "2eb4edb4ff14e726"),
        ([source(population([600], 100_000), "blocks", 64 * 10**6, 7)], 3000, "a16c21a0ba368a03"),
        (MIXED, 3000, "95d892e5b7d0c08e"),
    ],
)
def test_released_orders_never_change(sources, epoch_size, digest):
    """At sizes where the planner's constants matter. The digests are those of release 0.1."""
    epochs, position, lanes = Epochs(Planner(tuple(sources), 7, epoch_size)), Position(3), []
    for layout in (Layout(2, 4, 16), Layout(3, 6, 5, fixed_lanes=True)):
        position, plan = epochs.plan(layout, position)
        pieces = map(plan.departures, range(layout.lanes))
        lanes.append([[item for _, items in lane for item in items.tolist()] for lane in pieces])
        position = position.after(40)
    assert xxh3_64_hexdigest(repr(lanes).encode()) == digest
