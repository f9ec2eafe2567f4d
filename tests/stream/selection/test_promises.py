"""Each sample once, equal steps, a true length and resume on any layout, in every combination."""

import shutil
from collections import Counter
from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.columns.data import key
from tests.stream.data import flip_bit
from tests.stream.selection.running import numbers, run
from wdsload import Dataset, mix
from wdsload.storage import Storage

BAD = 47
VIEWS = count()

recipes = st.fixed_dictionaries(
    {
        "verbs": st.lists(st.sampled_from(["where", "table", "dataset", "save"]), unique=True),
        "weights": st.sampled_from([None, "weighted", "balanced"]),
        "shuffle": st.sampled_from([None, 6, 500]),
        "echo": st.integers(1, 2),
        "mixed": st.booleans(),
        "skips": st.booleans(),
    }
)
layouts = st.lists(
    st.tuples(st.integers(1, 4), st.sampled_from([3, 8]), st.integers(1, 4)), min_size=1, max_size=2
)


@pytest.fixture(scope="module")
def folder(data, latents, tmp_path_factory):
    root = tmp_path_factory.mktemp("promises")
    for name, source in {"data": data, "damaged": data, "latents": latents}.items():
        shutil.copytree(source, root / name)
    flip_bit(root / "damaged", f"{key(BAD)}.txt")
    return root


@pytest.fixture(scope="module")
def bucket(folder, new_place):
    place = new_place("minio")
    storage = Storage(place.bucket.options)
    for file in [path for path in folder.rglob("*") if path.is_file() and "view" not in str(path)]:
        with storage.create(f"{place.url}/{file.relative_to(folder).as_posix()}") as writer:
            writer.write(file.read_bytes())
    return place.url, place.bucket.options


def build(root, options, recipe, captions):
    """The dataset, and how often each sample of it is expected in an epoch."""
    settings = {"storage_options": options, "on_error": "skip" if recipe["skips"] else "raise"}
    dataset = Dataset(f"{root}/{'damaged' if recipe['skips'] else 'data'}", **settings)
    kept = np.ones(120, bool)
    for verb in recipe["verbs"]:
        if verb == "where":
            dataset = dataset.where(lambda c: c["score"] > 0.25)
            kept &= np.arange(120) % 10 > 2
        elif verb == "table":
            dataset = dataset.join({n: v[:100] for n, v in captions.items()}, missing="drop")
            kept &= np.isin(list(map(key, range(120))), captions["key"][:100])
        elif verb == "dataset":
            dataset = dataset.join(f"{root}/latents")
        else:
            dataset.save(path := f"{root}/view-{next(VIEWS)}")
            dataset = Dataset(path, **settings)
    weights = kept * 1.0
    if recipe["weights"] == "weighted":
        dataset, weights = dataset.weighted(lambda c: c["cls"] % 7), weights * (np.arange(120) % 7)
    elif recipe["weights"] == "balanced":
        groups = np.array([0, 1, 1, 2, 2, 2] * 20)
        dataset, weights = dataset.balanced("group"), weights / np.bincount(groups, kept)[groups]
    dataset = dataset.echo(recipe["echo"]).decode()
    if recipe["mixed"]:
        other = Dataset(f"{root}/latents", **settings).map(lambda s: s | {"__key__": "s120"})
        dataset = mix([dataset, other], [1, 1], epoch_size=2 * len(dataset))
    dataset = dataset.shuffle(recipe["shuffle"]) if recipe["shuffle"] else dataset
    return dataset, weights / weights.sum() * kept.sum()


def check(root, options, recipe, history, captions):
    dataset, expected = build(root, options, recipe, captions)
    whole, _ = run(dataset, ranks=history[0][0], batch_size=history[0][1])
    counts = np.bincount(numbers(whole), minlength=121)[:120] / recipe["echo"]
    expected[BAD] *= not recipe["skips"]
    assert (np.floor(expected + 1e-9) <= counts).all() and (
        counts <= np.ceil(expected - 1e-9)
    ).all()
    for number, sample in zip(numbers(whole), whole, strict=True):
        if number < 120:
            assert sample["cls"] == number
            assert "table" not in recipe["verbs"] or sample["caption"] == f"new {number}"
            assert "dataset" not in recipe["verbs"] or sample["latent.npy"][0] == number

    resumed, state = [], None
    for ranks, batch_size, steps in [*history, (3, 5, None)]:
        if not state or state["epoch"] == 0:
            samples, state = run(dataset, ranks, batch_size, state, steps)
            resumed += samples
    assert Counter(numbers(resumed)) == Counter(numbers(whole))


@settings(max_examples=25)
@given(recipe=recipes, history=layouts)
def test_on_a_disk(folder, captions, recipe, history):
    check(folder, None, recipe, history, captions)


@settings(max_examples=4)
@given(recipe=recipes.filter(lambda recipe: len(recipe["verbs"]) > 1), history=layouts)
def test_in_a_bucket(bucket, captions, recipe, history):
    check(*bucket, recipe, history, captions)
