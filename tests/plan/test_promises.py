"""Each sample once, equal steps, and resuming anywhere, over all sizes and layouts."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.plan.plans import flat, in_global_order, planned, population
from wdsload.plan.epoch import Position
from wdsload.plan.schedule import Layout

shard_counts = st.lists(st.integers(0, 60), min_size=1, max_size=6)


@st.composite
def planners(draw):
    counts = draw(shard_counts)
    sizes = draw(st.lists(st.integers(1, 5000), min_size=len(counts), max_size=len(counts)))
    people = population(counts, sizes, echo=draw(st.sampled_from([1, 1, 3])))
    order = draw(st.sampled_from(["stored", "shards", "blocks"]))
    capacity = draw(st.sampled_from([None, 1, 3000, 40_000, 10**9]))
    return planned(people, order, capacity, seed=draw(st.integers(0, 5)))


@st.composite
def layouts(draw, drop_last=False, even=True):
    ranks, workers = draw(st.integers(1, 5)), draw(st.integers(0, 4))
    lanes = ranks * max(1, workers)
    return Layout(ranks, lanes, draw(st.integers(1, 9)), drop_last, even, draw(st.booleans()))


@settings(max_examples=400)
@given(planners(), layouts(), st.integers(0, 2))
def test_each_sample_once_in_equal_steps(planner, layout, epoch):
    _, ranks = planner.batches(layout, Position(epoch))
    total, world, size = planner.total, layout.world_size, layout.batch_size
    assert sorted(flat(ranks)) == list(range(epoch * total, (epoch + 1) * total))
    assert {len(batches) for batches in ranks} == {-(-total // (world * size))}
    sizes = [len(batch) for batch in in_global_order(ranks)]
    assert sizes.count(0) == (-total % world if size == 1 or total < world else 0)
    assert all(length == size for length in sizes[: -1 if world == 1 else -2 * world])
    assert max(sizes, default=0) <= size


@given(planners(), layouts(drop_last=True))
def test_drop_last_leaves_out_less_than_one_step(planner, layout):
    _, ranks = planner.batches(layout, Position())
    step = layout.world_size * layout.batch_size
    assert {len(batches) for batches in ranks} == {planner.total // step}
    assert all(len(batch) == layout.batch_size for batch in in_global_order(ranks))
    assert len(set(flat(ranks))) == planner.total // step * step


@given(planners(), layouts(even=False))
def test_uneven_ranks_differ_by_a_step_and_repeat_nothing(planner, layout):
    _, ranks = planner.batches(layout, Position())
    assert sorted(flat(ranks)) == list(range(planner.total))
    assert max(map(len, ranks)) - min(map(len, ranks)) <= 1
    assert all(batch for batches in ranks for batch in batches)


@settings(max_examples=200)
@given(planners(), layouts(), st.data())
def test_the_same_layout_goes_on_batch_for_batch(planner, layout, data):
    start, whole = planner.batches(layout, Position())
    steps = data.draw(st.integers(0, len(whole[0])))
    _, rest = planner.batches(layout, start.after(steps))
    assert rest == [batches[steps:] for batches in whole]


@settings(max_examples=300)
@given(planners(), st.lists(layouts() | layouts(drop_last=True), max_size=4), layouts(), st.data())
def test_any_changes_of_layout_deliver_exactly_the_unseen(planner, earlier, last, data):
    position, seen = Position(), []
    for layout in earlier:
        position, ranks = planner.batches(layout, position)
        steps = data.draw(st.integers(0, len(ranks[0])))
        seen += flat([batches[:steps] for batches in ranks])
        position = position.after(steps)
    _, ranks = planner.batches(last, position)
    assert len(set(map(len, ranks))) == 1
    assert sorted(seen + flat(ranks)) == list(range(planner.total))


@given(planners(), st.lists(st.sampled_from([1, 2, 3, 6]), min_size=2, max_size=4), st.data())
def test_fixed_lanes_give_the_same_batches_on_any_world_size(planner, worlds, data):
    size = data.draw(st.integers(1, 4))
    _, [alone] = planner.batches(Layout(1, 6, size, fixed_lanes=True), Position())
    position, batches = Position(), []
    for number, world in enumerate(worlds, 1):
        position, ranks = planner.batches(Layout(world, 6, size, fixed_lanes=True), position)
        steps = len(ranks[0]) if number == len(worlds) else data.draw(st.integers(0, len(ranks[0])))
        batches += in_global_order(ranks)[: steps * world]
        position = position.after(steps)
    body = max(0, planner.total // (6 * size) - 1) * 6
    assert batches[:body] == alone[:body]
    assert sorted(flat([batches])) == list(range(planner.total))


def test_resuming_far_into_a_long_lane_with_skewed_sample_sizes():
    people = population([30_000, 500, 40_000], [100, 90_000, 300])
    layout = Layout(1, 1, 64)
    for order in ("shards", "blocks"):
        planner = planned(people, order, capacity=400_000)
        start, [whole] = planner.batches(layout, Position())
        for steps in (3, 470, 1000):
            assert planner.batches(layout, start.after(steps))[1] == [whole[steps:]]
