"""Columns outlast a repack, an append and `wdsload index`, and are never stale."""

import datetime
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cli.commands import run
from tests.format.shards import flip, write_tar
from wdsload import Dataset, Loader, WdsloadError, pack
from wdsload.columns.adding import add_columns
from wdsload.storage import Storage

KEYS = [f"k{n}" for n in range(8)]


def add(folder, **columns):
    add_columns(str(folder), Storage(), {"key": KEYS, **columns}, replace=True)


def by_key(folder, name):
    columns = Dataset(folder).columns
    return dict(zip(columns["key"], columns[name].tolist(), strict=True))


@pytest.fixture
def data(tmp_path):
    samples = ({"__key__": key, "json": {"nsfw": 0.0}} for key in KEYS)
    pack(samples, tmp_path / "data", shard_samples=4, shuffle=False)
    add(tmp_path / "data", nsfw=[0.5] * 8, day=[datetime.date(2020, 1, n + 1) for n in range(8)])
    add(tmp_path / "data", nsfw=[0.9] * 8, score=list(range(8)))
    return tmp_path / "data"


def test_an_append_an_index_and_repacks_keep_them(data, tmp_path):
    pack([{"__key__": "new", "json": {"nsfw": 0.1}}], data, append=True)
    run("index", data, "--force")
    pack(data, tmp_path / "once", shard_samples=5)
    pack(tmp_path / "once", tmp_path / "twice", seed=1)
    run("index", tmp_path / "twice", "--force")
    for folder in (data, tmp_path / "once", tmp_path / "twice"):
        assert by_key(folder, "nsfw") == dict.fromkeys(KEYS, 0.9) | {"new": 0.1}
        assert [by_key(folder, "score")[key] for key in KEYS] == list(range(8))
        assert by_key(folder, "day")["k2"] == datetime.date(2020, 1, 3)


def test_a_repack_keeps_the_columns_of_img2dataset(tmp_path):
    write_tar(tmp_path / "old/00000.tar", [(key, {"txt": b"x"}) for key in KEYS])
    pq.write_table(pa.table({"key": KEYS, "similarity": range(8)}), tmp_path / "old/00000.parquet")
    run("index", tmp_path / "old")
    pack(tmp_path / "old", tmp_path / "new")
    assert by_key(tmp_path / "new", "similarity") == dict(zip(KEYS, range(8), strict=True))


def test_a_lost_file_never_brings_back_older_values(data):
    os.remove(data / ".wdsload/shard-000001.added-2.parquet")
    assert "added columns are missing" in run("index", data, status=1)
    with pytest.raises(WdsloadError, match="missing"):
        by_key(data, "nsfw")
    run("index", data, "--force")
    assert np.array_equal(Dataset(data).columns["nsfw"], [0.9] * 4 + [np.nan] * 4, equal_nan=True)


def test_they_follow_their_keys_into_a_shard_that_was_changed(data):
    write_tar(data / "shard-000001.tar", [(key, {"json": b"{}"}) for key in ("k7", "k5")])
    run("index", data, "--force")
    assert Dataset(data).columns["score"].tolist() == [0, 1, 2, 3, 7, 5]


def test_every_byte_of_a_large_file_is_checked(data):
    add(data, score=[1] * 8, text=[os.urandom(80_000).hex() for _ in KEYS])
    file = data / ".wdsload/shard-000000.added-3.parquet"
    for offset in (5, file.stat().st_size - 100):
        flip(file, offset)
        with pytest.raises(WdsloadError, match="damaged"):
            Dataset(data).columns["score"]
        flip(file, offset)


def test_a_views_counts_do_not_outlive_their_column(data, tmp_path):
    Dataset(data).batched(max_total=10, by="score").save(tmp_path / "view")
    add(data, score=[5000] + [1] * 7)
    with pytest.raises(WdsloadError, match="over the budget"):
        list(Loader(Dataset(tmp_path / "view").batched(max_total=10, by="score")))


def test_a_view_of_two_folders_leaves_out_what_is_appended_to_both(data, tmp_path):
    pack([{"__key__": "b", "json": {}}], tmp_path / "b")
    Dataset([data, tmp_path / "b"]).subset(indices=[1, 8]).save(tmp_path / "view")
    for folder in (data, tmp_path / "b"):
        pack([{"__key__": "new", "json": {}}], folder, append=True)
    assert [sample["__key__"] for sample in Dataset(tmp_path / "view")] == ["k1", "b"]


def test_a_joined_tensor_keeps_its_shape(data, tmp_path):
    values = np.arange(48, dtype=np.float32).reshape(8, 2, 3)
    table = pa.table({"key": KEYS, "t": pa.FixedShapeTensorArray.from_numpy_ndarray(values)})
    Dataset(data).join(table).save(tmp_path / "view")
    for dataset in (Dataset(data).join(table), Dataset(tmp_path / "view")):
        assert np.array_equal([sample["t"] for sample in dataset], values)
