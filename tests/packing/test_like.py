"""Datasets that follow another: `like`, and views made real."""

import json
import random

import pytest

from tests.packing.files import classes, index, samples, tree, wds_pack
from wdsload import Dataset, WdsloadError, pack
from wdsload.packing import listing


@pytest.fixture
def data(pets, tmp_path):
    pack(tree(pets, {"cat/v1.2.jpg": "x"}), tmp_path / "data", shard_samples=7)
    return tmp_path / "data"


def counts(folder):
    return [entry["nsamples"] for entry in index(folder)["shardlist"]]


def texts(keys):
    return [{"__key__": key, "txt": key} for key in keys]


@pytest.mark.parametrize("jobs", [1, 3])
def test_samples_in_any_order_take_the_datasets_order_and_shards(data, out, monkeypatch, jobs):
    monkeypatch.setattr(listing, "RUN_SIZE", 900)  # several runs on disk, and shards in pieces
    monkeypatch.setattr(listing, "PIECE_SIZE", 200)
    keys = list(samples(data))
    pack(texts(random.Random(0).sample(keys, len(keys))), out, like=data, jobs=jobs)
    assert list(samples(out).items()) == [(key, {"txt": key.encode()}) for key in keys]
    assert counts(out) == counts(data) and index(out)["wdsload"]["shuffled"]


def test_the_command_takes_a_table_of_keys(data, out, tmp_path):
    rows = "".join(f"{key},hi\n" for key in sorted(samples(data)))
    table = tree(tmp_path, {"m.csv": f"key,caption\n{rows}"}) / "m.csv"
    assert wds_pack(table, out, "--like", data).exit_code == 0
    assert list(samples(out)) == list(samples(data))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda keys: [key for key in keys if key != "dog/001"],
            "missing .*: 1, such as 'dog/001'",
        ),
        (lambda keys: [*keys, "owl"], "'owl' is extra"),
        (lambda keys: [*keys, "dog/001"], "'dog/001' is repeated"),
    ],
)
def test_keys_that_do_not_match_are_refused_or_listed(data, out, change, message):
    keys = change(list(samples(data)))
    with pytest.raises(WdsloadError, match=message):
        pack(texts(keys), out, like=data)
    assert not out.exists()
    assert pack(texts(keys), out, like=data, skip_bad=True).skipped == 1
    assert list(samples(out)) == [key for key in samples(data) if key in keys]
    assert len(counts(out)) == len(counts(data))


def test_a_map_function_must_keep_the_keys(data, out):
    with pytest.raises(WdsloadError, match="one sample of the same key"):
        pack(data, out, like=data, map=lambda sample: None)
    pack(data, out, like=data, map=lambda s: {"count": len(s["jpg"])}, overwrite=True)
    assert list(samples(out)) == list(samples(data))


def test_the_dataset_that_is_followed_is_never_replaced(data):
    with pytest.raises(WdsloadError, match="never changed"):
        pack(texts(samples(data)), data, like=data, overwrite=True)


def test_a_view_is_made_real(data, out, tmp_path):
    stored = samples(data)
    rows = "".join(f"{key},about {key},{n}.5\n" for n, key in enumerate(stored))
    table = tree(tmp_path, {"t.csv": f"key,Caption,score\n{rows}"}) / "t.csv"
    Dataset(data).join(table).where(lambda c: c["cls"] == 1).save(tmp_path / "view")
    assert wds_pack(tmp_path / "view", out).exit_code == 0
    assert samples(out) == {
        key: fields
        | {"caption.txt": f"about {key}".encode(), "score.json": json.dumps(n + 0.5).encode()}
        for n, (key, fields) in enumerate(stored.items())
        if key.startswith("dog")
    }
    assert classes(out) == ["cat", "dog"]
    pack(out, tmp_path / "again", like=tmp_path / "view")
    assert list(samples(tmp_path / "again")) == [key for key in stored if key.startswith("dog")]
