"""Schedules, keys_at(), exclude(), skip(), appends, and a mix that changes again and again."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import wdsload
from tests.stream.data import flip_bit, saved, write
from tests.stream.selection.running import on_rank
from wdsload import Dataset, Loader, WdsloadError, mix

SIZE = 300


def document(n):
    return {"npy": np.zeros(1 + n * 7919 % 40, np.uint8), "json": {"even": n % 2 == 0}}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folders = (write(tmp_path_factory.mktemp("set"), SIZE, 70, document, n) for n in (0, 1000))
    return [Dataset(folder) for folder in folders]


def is_second(key):
    return key >= "s01000"


def flat(keys):
    return [key for each in keys for key in (each if isinstance(each, list) else [each])]


def fresh_keys(loader, batch):
    rows = zip(batch["__key__"], loader.padding.tolist(), strict=True)
    return flat(key for key, is_repeat in rows if not is_repeat)


def steps_of(dataset, ranks=1, state=None, steps=None, **options):
    """The keys of each step over all ranks, and the state after them."""
    each = []
    for rank in range(ranks):
        with Loader(on_rank(dataset, rank, ranks), **{"threads": 0} | options) as loader:
            if state:
                loader.load_state_dict(state)
            each.append([fresh_keys(loader, batch) for batch in islice(loader, steps)])
    return [flat(step) for step in zip(*each, strict=True)], saved(loader)


KINDS = {
    "fixed": lambda d: d.batched(6, lists=True),
    "by length": lambda d: d.batched(max_total=150, by="length"),
    "packed": lambda d: d.packed("npy", 64).batched(2),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_schedule_holds_in_step_time_through_a_resume(pair, kind):
    blend = KINDS[kind](mix(pair, {0: [1, 0], 250: [0, 1], 330: [1, 1]}, epoch_size=200).shuffle())
    first, state = steps_of(blend, ranks=2)
    assert not any(map(is_second, flat(first)))
    early, state = steps_of(blend, 3, state, steps=1)
    late, _ = steps_of(blend, 2, state)
    seconds = [is_second(key) for key in flat(early + late)]
    assert not any(seconds[:50]) and all(seconds[50:130]) and sum(seconds[130:]) == 35


def test_a_schedule_counts_what_came_before_it_was_added(pair):
    _, state = steps_of(mix(pair, [1, 0], epoch_size=200).batched(10), steps=7)
    rest, _ = steps_of(mix(pair, {0: [3, 0], 100: [0, 1]}, epoch_size=200).batched(10), 1, state)
    assert [is_second(key) for key in flat(rest)] == [False] * 30 + [True] * 100


def test_many_changes_in_one_epoch_leave_a_small_state(pair):
    state, seen, sizes = None, [], []
    for change in range(90):
        blend = mix(pair, [1, 1 + change / 100], epoch_size=SIZE + 100).shuffle(50)
        keys, state = steps_of(blend.batched(2), 2, state, steps=1)
        seen += flat(keys)
        sizes.append(len(json.dumps(state)))
    assert max(sizes[60:]) < 1.2 * max(sizes[5:15]) < 4000
    for number, source in enumerate(pair):
        own = [key for key in seen if is_second(key) == number]
        rest = mix(pair, [1 - number, number], epoch_size=len(seen) + SIZE - len(own)).shuffle(50)
        own += flat(steps_of(rest.batched(50), 1, state)[0])
        assert sorted(own) == list(source.columns["key"])


def test_a_change_in_the_middle_of_every_epoch_leaves_a_small_state(pair):
    state, sizes = None, []
    for epoch in range(12):
        blend = mix(pair, [1, 1 + epoch % 2], epoch_size=40).shuffle(9).batched(4)
        _, state = steps_of(blend, 2, state)
        _, state = steps_of(blend, 2, state, steps=2)
        sizes.append(len(json.dumps(state)))
    assert sizes[-1] < 1.1 * sizes[2]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("batches_first", [False, True])
def test_batches_and_rows_go_on_with_new_weights(pair, kind, batches_first):
    def blend(weights, size):
        if batches_first:
            return mix(
                [KINDS[kind](each.shuffle()) for each in pair], weights, epoch_size=size // 8
            )
        return KINDS[kind](mix(pair, weights, epoch_size=size).shuffle())

    first, state = steps_of(blend([1, 1], 200), 2, steps=3)
    second, state = steps_of(blend([3, 1], 200), 3, state, steps=2)
    third, state = steps_of(blend([1, 0], 200), 2, state)
    assert state["epoch"] == 1 and not any(map(is_second, flat(third)))
    seen = flat(first + second + third)
    assert len(seen) == len(set(seen))
    assert batches_first or len(seen) == pytest.approx(200, abs=25)
    while len(own := [key for key in seen if not is_second(key)]) < 2 * SIZE:
        keys, state = steps_of(blend([1, 0], 200), 1, state)
        seen += flat(keys)
    counts = Counter(own)
    assert len(counts) == SIZE and max(counts.values()) <= 3


@pytest.mark.parametrize("kind", KINDS)
def test_keys_at_reads_no_sample(pair, kind, reads):
    dataset = on_rank(KINDS[kind](mix(pair, [2, 1], epoch_size=101).shuffle(20)), 2, 3)
    loader = Loader(dataset, num_workers=2)
    loader.set_epoch(1)
    told = [loader.keys_at(step) for step in range(len(loader))]
    assert not reads
    with loader:
        assert told == [batch["__key__"] for batch in loader]
    with pytest.raises(WdsloadError, match="no step"):
        loader.keys_at(len(loader))


def test_keys_at_knows_the_steps_of_an_earlier_layout(pair):
    before = Loader(on_rank(pair[0].shuffle(), 1, 2), 4, collate_fn=list)
    taken = [[sample["__key__"] for sample in batch] for batch in islice(before, 3)]
    after = Loader(on_rank(pair[0].shuffle(), 1, 3), 7)
    after.load_state_dict(saved(before))
    assert [after.keys_at(step) for step in range(3)] == taken
    assert len(after.keys_at(3)) == 7


@pytest.mark.parametrize("options", [{"threads": 2}, {"num_workers": 2}])
@pytest.mark.parametrize("kind", KINDS)
def test_exclude_and_skip_act_at_once_inside_a_loop(pair, kind, options):
    dataset = KINDS[kind](pair[0].shuffle())
    planned = [flat(batch["__key__"]) for batch in Loader(dataset, **options)]
    with Loader(dataset, **options) as loader:
        found, gone = [], {*planned[3], planned[4][0], planned[0][0]}
        for batch in loader:
            found.append(fresh_keys(loader, batch))
            if len(found) == 3:
                loader.exclude([loader.keys_at(3), planned[4][0], planned[0][0]])
            if len(found) == 6:
                loader.skip(4)
        rest = [[key for key in batch if key not in gone] for batch in planned[3:6] + planned[10:]]
        assert found == planned[:3] + rest
        assert loader.stats()["skipped"] == 0
    later, _ = steps_of(dataset, 3, saved(loader))
    assert sorted(flat(later)) == sorted(set(flat(planned)) - gone)


def test_an_excluded_sample_may_be_damaged_and_full_batches_stay_full(tmp_path):
    flip_bit(write(tmp_path, 40), "s00007.cls")
    loader = Loader(Dataset(tmp_path).shuffle(), 8, drop_last=True)
    earlier = loader.state_dict()
    loader.exclude("s00007")
    loader.load_state_dict(earlier)
    batches = [(len(batch["cls"]), fresh_keys(loader, batch)) for batch in loader]
    assert [size for size, _ in batches] == [8] * 5
    assert sorted(flat(keys for _, keys in batches)) == [f"s{n:05d}" for n in range(40) if n != 7]
    with pytest.raises(WdsloadError, match=r"not in the dataset.*'s7'"):
        loader.exclude(["s7"])


def test_skip_between_loops_reads_nothing_and_is_saved(pair, reads):
    planned = [batch["__key__"] for batch in Loader(pair[0].shuffle(), 10, collate_fn=keys_only)]
    loader = Loader(pair[0].shuffle(), 10, collate_fn=keys_only)
    reads.clear()
    loader.skip(27)
    loader.set_epoch(0)
    assert not reads and loader.state_dict()["legs"][0][-1] == 27
    assert [batch["__key__"] for batch in loader] == planned[27:]
    loader.skip(99)
    assert loader.state_dict()["epoch"] == 2


def keys_only(samples):
    return {"__key__": [sample["__key__"] for sample in samples]}


APPENDED = {
    "plain": lambda d: d.shuffle(9).batched(5, lists=True),
    "filtered": lambda d: d.where("even").shuffle().batched(max_total=99, by="length"),
    "parts": lambda d: d.parts("npy", 16).shuffle().batched(5, lists=True),
    "balanced": lambda d: d.balanced("even").shuffle().batched(5, lists=True),
}


def pack(folder, numbers, **options):
    samples = ({"__key__": f"s{n:05d}", **document(n)} for n in numbers)
    wdsload.pack(samples, folder, shard_samples=20, jobs=1, **options)


@pytest.mark.parametrize("kind", APPENDED)
def test_the_epoch_of_a_state_ends_before_an_append_counts(tmp_path, kind):
    pack(tmp_path, range(61))
    whole, _ = steps_of(APPENDED[kind](Dataset(tmp_path)))
    first, state = steps_of(APPENDED[kind](Dataset(tmp_path)), 2, steps=2)
    pack(tmp_path, range(61, 100), append=True)
    grown = APPENDED[kind](Dataset(tmp_path))
    second, state = steps_of(grown, 3, state, steps=1)
    loader, fresh = Loader(grown), Loader(grown)
    loader.load_state_dict(state)
    third = [fresh_keys(loader, batch) for batch in loader]
    assert sorted(flat(first + second + third)) == sorted(flat(whole))
    state = saved(loader)
    fresh.set_epoch(1)
    following = [batch["__key__"] for batch in fresh]
    assert len(loader) == len(fresh) and [batch["__key__"] for batch in loader] == following
    assert steps_of(grown, 1, state)[0] == following


@pytest.mark.parametrize("kind", ["fixed", "by length"])
def test_a_mix_takes_in_an_append_in_the_next_epoch(tmp_path, pair, kind):
    def blend():
        return KINDS[kind](mix([Dataset(tmp_path), pair[1]], [1, 1], epoch_size=100).shuffle())

    pack(tmp_path, range(50))
    first, state = steps_of(blend(), 2, steps=3)
    pack(tmp_path, range(50, 100), append=True)
    loader, seen = Loader(blend()), flat(first)
    loader.load_state_dict(state)
    for _ in range(2):
        seen += [key for batch in loader for key in batch["__key__"]]
    counts = Counter(seen + flat(steps_of(blend(), 3, saved(loader))[0]))
    assert [counts[f"s{n:05d}"] for n in range(100)] == [2] * 50 + [1] * 50
    assert [counts[key] for key in counts if is_second(key)] == [1] * 150
