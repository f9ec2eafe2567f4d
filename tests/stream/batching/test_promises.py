"""Batches by length, buckets and packed rows: each sample once, equal steps, and any resume."""

import json
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.stream.batching.conftest import LENGTHS, document
from tests.stream.data import flip_bit, saved, write
from wdsload import Dataset, Loader, mix

SIZES = [(8, 8), (8, 12), (12, 8)]
KINDS = {
    "by length": ("documents", lambda d: d.decode().batched(max_total=300, by="length", pad=True)),
    "bucketed": ("shapes", lambda d: d.bucketed("jpg", SIZES, 6)),
    "packed": ("documents", lambda d: d.packed("npy", 256).batched(2)),
}


def new_keys(loader, batch):
    rows = zip(batch["__key__"], loader.padding.tolist(), strict=True)
    fresh = [keys for keys, is_repeat in rows if not is_repeat]
    return [key for keys in fresh for key in (keys if isinstance(keys, list) else [keys])]


def run(make, ranks, state=None, steps=None, **options):
    """Each rank's batches of keys, in one loop or its first steps; and the state after them."""
    results = []
    for rank in range(ranks):
        with Loader(make(rank=rank, world_size=ranks), **options) as loader:
            if state:
                loader.load_state_dict(state)
            pairs = zip(range(10**6 if steps is None else steps), loader, strict=False)
            results.append([new_keys(loader, batch) for _, batch in pairs])
            assert state or steps is not None or len(results[-1]) == len(loader)
    assert len(set(map(len, results))) == 1
    return results, saved(loader)


def flat(results):
    return [key for batches in results for batch in batches for key in batch]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=12)
@given(data=st.data())
def test_each_sample_comes_once_through_two_changes_of_layout(kind, documents, shapes, data):
    name, verb = KINDS[kind]
    folder, total = (documents, 700) if name == "documents" else (shapes, 230)
    count = data.draw(st.sampled_from([total, total // 2, 9, 2]))
    buffer = data.draw(st.sampled_from([None, "150kB", "256MB"]))
    lanes = data.draw(st.sampled_from([None, None, 12]))

    def make(**place):
        dataset = Dataset(folder, lanes=lanes, **place).subset(indices=range(count))
        return verb(dataset.shuffle(buffer=buffer) if buffer else dataset)

    keys, state = [], None
    for last in (False, False, True):
        ranks = data.draw(st.sampled_from([1, 2, 3, 4] if lanes else [1, 2, 3, 5]))
        steps = None if last else data.draw(st.integers(0, 14))
        results, state = run(make, ranks, state, steps, threads=0)
        keys += flat(results)
        assert len(json.dumps(state)) < 700
        if state["epoch"]:
            break
    assert sorted(keys) == [f"s{n:05d}" for n in range(count)]


@pytest.mark.parametrize("options", [{"threads": 3}, {"num_workers": 2}])
@pytest.mark.parametrize("kind", KINDS)
def test_the_same_layout_goes_on_batch_for_batch(kind, options, request):
    name, verb = KINDS[kind]

    def make(**place):
        return verb(Dataset(request.getfixturevalue(name), **place).shuffle(buffer="200kB"))

    (whole,), _ = run(make, 1, **options)
    (first,), state = run(make, 1, steps=13, **options)
    assert first + run(make, 1, state, **options)[0][0] == whole
    assert sorted(flat([first]) + flat(run(make, 3, state, threads=0)[0])) == sorted(flat([whole]))


@pytest.mark.parametrize("kind", KINDS)
def test_batch_mates_change_and_the_length_does_not(kind, request):
    name, verb = KINDS[kind]
    loader = Loader(verb(Dataset(request.getfixturevalue(name)).shuffle()))
    epochs = [[new_keys(loader, batch) for batch in loader] for _ in range(2)]
    assert len(epochs[0]) == len(epochs[1]) == len(loader)
    first, second = ({p for keys in e for p in combinations(sorted(keys), 2)} for e in epochs)
    assert len(first & second) < 0.7 * len(first)


@pytest.mark.parametrize("ranks", [3, 7, 16])
def test_the_tail_splits_batches_and_repeats_none(documents, ranks):
    for rank in range(ranks):
        dataset = Dataset(documents, rank=rank, world_size=ranks).subset(indices=range(150))
        loader = Loader(dataset.shuffle().batched(max_total=300, by="length"), threads=0)
        assert not any(loader.padding.any() for _ in loader)


@pytest.mark.parametrize("kind", ["by length", "packed"])
def test_bad_samples_keep_the_steps_equal_and_lose_no_other(kind, tmp_path):
    folder = write(tmp_path, 120, 50, document)
    bad = np.argsort(LENGTHS[:120])[-9:]  # the longest, and so all of some batches
    for number in bad:
        flip_bit(folder, f"s{number:05d}.npy")

    def make(**place):
        return KINDS[kind][1](Dataset(folder, on_error="skip", **place).shuffle())

    keys = flat(run(make, 3)[0])
    assert sorted(keys) == [f"s{n:05d}" for n in range(120) if n not in bad]
    loader = Loader(make())
    assert len(list(loader)) == len(loader) and loader.stats()["skipped"] == 9


def test_a_bucket_of_bad_images_keeps_its_step(shapes):
    def fail_on_wide(sample):
        assert int(sample["cls"]) % 7 == 0  # these are square
        return sample

    dataset = Dataset(shapes, on_error="skip", max_errors=999).map(fail_on_wide)
    loader = Loader(dataset.bucketed("jpg", SIZES, 6))
    batches = [new_keys(loader, batch) for batch in loader]
    assert len(batches) == len(loader)
    assert sorted(flat([batches])) == [f"s{n:05d}" for n in range(0, 230, 7)]


def test_mixed_rows_are_weighted_by_tokens_and_resume_on_other_ranks(documents):
    def make(**place):
        data = Dataset(documents, **place).shuffle()
        short, long = (data.where(lambda c, f=f: f(c["length"], 20)) for f in (np.less, np.greater))
        rows = [short.packed("npy", 256), long.packed("npy", 256)]
        return mix(rows, [1, 3], epoch_size=40).batched(2)

    whole = flat(run(make, 2)[0])
    lengths = LENGTHS[[int(key[1:]) for key in whole]]
    assert lengths[lengths < 20].sum() / lengths.sum() == pytest.approx(0.25, abs=0.03)
    first, state = run(make, 2, steps=4)
    assert sorted(flat(first) + flat(run(make, 3, state)[0])) == sorted(set(whole))


def test_the_ranks_of_a_step_get_like_lengths(documents):
    def make(**place):
        return Dataset(documents, **place).shuffle().batched(max_total=130, by="length")

    ranks = run(make, 4, threads=0)[0]
    longest = np.array([[LENGTHS[[int(k[1:]) for k in b]].max() for b in rank] for rank in ranks])
    assert (longest.max(axis=0) / longest.mean(axis=0)).mean() < 1.15  # about 1.7 by chance
