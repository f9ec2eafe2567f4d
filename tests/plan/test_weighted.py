"""The line of a weighted source."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from wdsload.plan.lines import Population
from wdsload.plan.weighted import WeightedPasses, Weights


def line(weights, draws=None, order="blocks", classes=None, echo=1, size=1000, seed=0):
    population = Population(np.array([0, len(weights)]), np.array([size]), echo)
    chosen = Weights(np.array(weights, float), classes)
    return WeightedPasses(population, chosen, draws or len(weights), order, seed), population


def samples(weights, number=0, draws=None, **options):
    passes, population = line(weights, draws, **options)
    draws = draws or len(weights)
    return population.sample_of(passes.take(number * draws, (number + 1) * draws))


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from([0, 1e-9, 0.1, 1, 2, 3, 50]), min_size=1, max_size=200).filter(any),
    st.integers(1, 700),
    st.sampled_from(["stored", "blocks", "samples"]),
    st.integers(1, 3),
    st.integers(0, 9),
)
def test_each_sample_comes_its_expected_number_of_times(weights, draws, order, echo, number):
    passes, population = line(weights, draws, order, echo=echo)
    start, stop = number * draws * echo, (number + 1) * draws * echo
    items = passes.take(start, stop)
    counts = np.bincount(population.sample_of(items), minlength=len(weights)) / echo
    expected = np.array(weights) / sum(weights) * draws
    assert (np.floor(expected + 1e-7) <= counts).all() and (
        counts <= np.ceil(expected - 1e-12)
    ).all()
    assert len(set(items.tolist())) == len(items)  # so each repeat has its own random draws
    cut = (start + stop) // 2
    fresh = line(weights, draws, order, echo=echo)[0]
    assert [*fresh.take(cut, stop + 5)[:-5]] == [*items[cut - start :]]


def test_rounding_is_fresh_and_fair():
    weights = np.tile([1.0, 3.0], 50)
    counts = np.array([np.bincount(samples(weights, n), minlength=100) for n in range(200)])
    assert len({row.tobytes() for row in counts}) == 200
    assert np.abs(counts.mean(axis=0) - weights / 2).max() < 0.15
    assert set(counts[:, ::2].sum(axis=1)) == {25}


def test_classes_get_equal_totals():
    classes = np.random.default_rng(0).permutation(
        np.repeat(np.arange(7), [5, 5, 9, 40, 40, 300, 301])
    )
    weights = 1 / np.bincount(classes)[classes]
    for number in range(5):
        assert set(np.bincount(classes[samples(weights, number, classes=classes)])) == {100}


def test_repeats_lie_apart_and_seldom_meet_in_one_step_of_several_ranks():
    weights = np.where(np.arange(8000) % 20, 1.0, 4.0)
    order = samples(weights)
    places = [np.flatnonzero(order == sample) for sample in range(0, 8000, 20)]
    assert min(np.diff(each).min() for each in places) > 800
    for ranks in (2, 4):  # each reads its own part of the pass, all at the same time
        steps = [each % (8000 // ranks) // 32 for each in places]
        assert sum(len(set(each)) < len(each) for each in steps) < 0.03 * len(places)


def test_rare_classes_are_spread_over_the_pass():
    classes = np.repeat([0, 1], [9900, 100])
    order = samples(1 / np.bincount(classes)[classes], classes=classes)
    assert all(400 < part.sum() < 600 for part in np.split(classes[order], 10))


def test_reading_goes_forward_in_long_runs():
    order = samples(np.random.default_rng(0).random(100_000), size=100_000)
    steps = np.diff(order)
    assert ((steps < 0) | (steps > 100)).mean() < 0.03


def test_a_far_place_in_a_huge_pass_costs_no_more():
    passes, population = line([1, 2, 5], draws=10**13)
    found = population.sample_of(passes.take(10**12, 10**12 + 300))
    assert np.abs(np.bincount(found) - [37.5, 75, 187.5]).max() < 25
