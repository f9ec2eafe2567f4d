"""where(), weighted() and balanced()"""

import warnings
from collections import Counter

import numpy as np
import pytest

from tests.columns.data import key, write
from tests.stream.data import with_counts_only
from tests.stream.selection.running import numbers, run
from wdsload import Dataset, Loader, WdsloadError, mix
from wdsload import transforms as T


@pytest.fixture(scope="module")
def gappy(tmp_path_factory):
    entries = [
        {"x": 1, "t": "a", "ok": True},
        {"t": "bb"},
        {"x": 3, "ok": False},
        {"x": 4, "t": "c"},
    ]
    return Dataset(write(tmp_path_factory.mktemp("gappy"), [{"json": e} for e in entries], 2))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    samples = [{"bin": bytes(50_000), "cls": n} for n in range(200)]
    return write(tmp_path_factory.mktemp("large"), samples, 100)


def test_where_narrows_the_samples_and_the_columns(data):
    good = Dataset(data).decode().where(lambda c: (c["score"] > 0.65) & (c["group"] != "a"))
    wanted = [n for n in range(120) if n % 10 > 6 and n % 6]
    assert [sample["cls"] for sample in good] == good.columns["cls"].tolist() == wanted
    assert len(good) == good.num_samples == len(wanted)
    top = good.where(lambda c: c["cls"] > np.median(c["cls"])).subset(indices=[0, -1])
    assert numbers(top) == [wanted[len(wanted) // 2], wanted[-1]]


def test_a_sample_that_subset_lists_twice_stays_twice(data):
    twice = Dataset(data).subset(indices=[0, 0, 1])
    assert numbers(twice.subset(keys=[key(0)])) == [0, 0]
    assert numbers(twice.where(lambda c: c["cls"] == 0)) == [0, 0]


def test_nulls_in_where(gappy):
    with pytest.raises(WdsloadError, match=r"1 of the 4 samples have a null in 'x'\. Pass"):
        gappy.where(lambda c: c["x"] > 2)
    with pytest.raises(WdsloadError, match="2 of the 4"):
        gappy.where("ok")
    assert numbers(gappy.where(np.isnan(gappy.columns["x"]))) == [1]

    def short(c):
        return (c["x"] < 4) & np.array([len(text) == 1 for text in c["t"]])

    with pytest.raises(WdsloadError, match=r"TypeError.*has nulls"):
        gappy.where(short)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert numbers(gappy.where(short, nulls="drop")) == [0]
        assert numbers(gappy.where(short, nulls="keep")) == [0, 1, 2]
        assert numbers(gappy.where(lambda c: ~c["ok"], nulls="drop")) == [2]


def test_nulls_in_weights(gappy):
    for verb in gappy.weighted, gappy.balanced:
        with pytest.raises(WdsloadError, match="1 of the 4 samples have a null in 'x'"):
            verb("x")
        assert len(found := numbers(verb("x", nulls="drop"))) == 4 and 1 not in found


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda d: d.where(lambda c: c["scroe"] > 0), "Did you mean 'score'"),
        (lambda d: d.where(lambda c: c["score"]), "True or False"),
        (lambda d: d.where(lambda c: c["score"] > 0 and c["cls"] > 0), "with & and"),
        (lambda d: d.where(lambda c: c["score"] > 0.3 & c["cls"] > 0), "in brackets"),
        (lambda d: d.where(lambda c: c["group"] > 0), "'group' holds str"),
        (lambda d: d.where(lambda c: True), "each of the 120 samples"),
        (lambda d: d.where("score", nulls=None), "nulls must be one of"),
        (lambda d: d.weighted("group"), "needs numbers"),
        (lambda d: d.weighted(lambda c: c["score"] - 0.5), "0 or more"),
        (lambda d: d.weighted(np.zeros(120)), "nothing to draw"),
        (lambda d: d.weighted("score").where(lambda c: c["score"] == 0), "nothing to draw"),
        (lambda d: mix([d, d], [1, 1], epoch_size=9).balanced("cls"), r"before mix\(\)"),
    ],
)
def test_mistakes_are_named(data, build, message):
    with pytest.raises(WdsloadError, match=message):
        build(Dataset(data))


def test_shards_with_no_index_are_refused_with_the_remedy(data, tmp_path):
    counted = Dataset(with_counts_only(data, tmp_path / "counted"))
    for build in (counted.where, counted.weighted, counted.join):
        with pytest.raises(WdsloadError, match="wdsload index"):
            build({"key": ["a"], "x": [1]} if build == counted.join else "score")


@pytest.mark.parametrize("epoch_size", [None, 50, 1000])
@pytest.mark.parametrize("drop_last", [False, True])
def test_weighted_counts_hold_in_every_epoch(data, epoch_size, drop_last):
    dataset = Dataset(data, epoch_size=epoch_size).weighted(lambda c: c["score"] ** 2).shuffle()
    weights, size = (np.arange(120) % 10) ** 2, epoch_size or 120
    expected, loader, seen = (
        weights / weights.sum() * size,
        Loader(dataset, 7, drop_last=drop_last),
        [],
    )
    for _ in range(4):
        found = [int(k[1:]) for batch in loader for k in batch["__key__"]]
        counts = np.bincount(found, minlength=120)
        assert len(found) == size - size % 7 * drop_last and (counts <= np.ceil(expected)).all()
        assert drop_last or (counts >= np.floor(expected)).all()
        seen.append(counts.tobytes())
    assert len(set(seen)) == 4


def test_balanced_gives_each_class_the_same_share(data):
    dataset = Dataset(data).decode()
    for each in dataset, dataset.weighted("score"), dataset.where(lambda c: c["cls"] < 90):
        groups = Counter(sample["json"]["group"] for sample in each.balanced("group").shuffle())
        assert groups == dict.fromkeys("abc", len(each) // 3)


def test_repeats_lie_apart_and_get_their_own_draws(tmp_path):
    samples = [{"npy": np.arange(10_000, dtype=np.int16), "cls": int(n < 40)} for n in range(400)]
    dataset = Dataset(write(tmp_path, samples)).balanced("cls").shuffle()
    found = list(dataset.transform("npy", T.RandomCrop((1,))))
    for rare in range(40):
        places = np.flatnonzero(np.array(numbers(found)) == rare)
        assert len(places) == 5 and np.diff(places).min() > 16
        assert len({int(found[place]["npy"][0]) for place in places}) > 3


@pytest.mark.parametrize("verb", ["where", "weighted"])
def test_only_what_is_kept_is_read(large, reads, verb):
    chosen = getattr(Dataset(large), verb)(lambda c: c["cls"] % 10 == 3).shuffle()
    assert set(numbers(chosen)) == set(range(3, 200, 10))
    assert sum(stop - start for _, start, stop in reads) < 1.1 * 20 * 50_000


def test_a_state_names_the_filter_or_weights_that_differ(data):
    dataset = Dataset(data)
    _, state = run(dataset.where(lambda c: c["cls"] < 60), steps=2)
    assert numbers(run(dataset.subset(indices=range(60)), state=state)[0]) == list(range(8, 60))
    with pytest.raises(WdsloadError, match=r"filter \(where or subset\) was"):
        run(dataset.where(lambda c: c["cls"] >= 60), state=state)
    with pytest.raises(WdsloadError, match="sample weights was"):
        run(dataset.weighted("cls"), state=run(dataset.weighted("score"), steps=2)[1])
