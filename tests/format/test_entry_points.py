"""Storing and fetching entry points. Here they are made up, so that no kernel is needed."""

import pickle
import random
import shutil

import numpy as np
import pytest

from tests.cli.commands import run
from tests.format.shards import files_in, flip, write_dataset
from tests.storage.web import WebServer
from wdsload.format import ShardReader, open_catalog
from wdsload.format.entry_points_file import EntryPointsBuilder
from wdsload.storage import Storage

FILE = ".wdsload/part-0.entry_points.bin"


def points_of(jpeg):
    return jpeg[:3:-1]


class Reversed(EntryPointsBuilder):
    def find(self, jpegs):
        return list(map(points_of, jpegs))


def photos(count, size=40, seed=0):
    """Samples with no JPEG, one or two."""
    rng = random.Random(seed)
    return [
        (
            f"k{i}",
            {
                "cls": b"1",
                **{f: b"\xff\xd8\xff\xe0" + rng.randbytes(size) for f in ["jpg", "b.jpg"][: i % 3]},
            },
        )
        for i in range(count)
    ]


def read(source, rows=None, storage=None, **options):
    reader = ShardReader(storage or Storage(), entry_points=True, **options)
    shard = open_catalog(source, reader.storage).shards[0]
    return reader.records(shard, np.arange(shard.samples) if rows is None else np.array(rows))


def count_points(records):
    """Also checks that each belongs to the field that it came with."""
    found = [
        (r.get(f), points) for r in records for f, points in (r.notes or {}).items() if r.get(f)
    ]
    assert all(points == points_of(data) for data, points in found)
    return len(found)


@pytest.fixture
def data(tmp_path):
    write_dataset(tmp_path / "d", photos(9), builders=[Reversed])
    return tmp_path / "d"


def test_they_come_with_their_jpegs_however_samples_are_read(data):
    assert count_points(read(data)) == 9
    assert count_points(read(data, [0, 2, 7])) == 3
    assert count_points(read(data / "*.tar", fields=["b.jpg"])) == 3
    (shard,) = open_catalog(data, Storage()).shards
    reader = pickle.loads(pickle.dumps(ShardReader(Storage(), entry_points=True)))
    assert sum(map(count_points, reader.scan_records(shard))) == 9
    assert count_points(ShardReader(Storage()).records(shard, np.arange(9))) == 0


def test_no_changed_byte_gives_wrong_points(data, caplog):
    for offset in range((data / FILE).stat().st_size):
        flip(data / FILE, offset, offset % 8)
        assert count_points(read(data)) < 9 or offset < 16  # the magic is not read
        flip(data / FILE, offset, offset % 8)
    assert len(caplog.records) == 1


@pytest.mark.parametrize("fault", ["stale", "cut", "missing"])
def test_a_bad_file_costs_a_warning_and_fails_verify(data, tmp_path, caplog, fault):
    if fault == "stale":
        write_dataset(tmp_path / "other", photos(9, seed=1), builders=[Reversed])
        shutil.copy(tmp_path / "other" / FILE, data / FILE)
    elif fault == "cut":
        (data / FILE).write_bytes((data / FILE).read_bytes()[:-1])
    else:
        shutil.rmtree(data / ".wdsload")
    for _ in range(2):
        samples = read(data)
        assert [sample.get("__key__") for sample in samples] == [f"k{i}" for i in range(9)]
        assert count_points(samples) == 0
    (record,) = caplog.records
    assert "entry_points.bin" in record.message and "wdsload index" in record.message
    assert "entry_points.bin" in run("verify", data, status=1)


def test_remote_ones_take_few_requests_and_are_cached(tmp_path):
    write_dataset(tmp_path / "d", photos(600, size=1000), builders=[Reversed])
    with WebServer() as web:
        for name, content in files_in(tmp_path / "d").items():
            web.put(name, content)

        def gets(storage):
            web.requests.clear()
            reader = ShardReader(storage, entry_points=True)
            (shard,) = open_catalog(f"{web.url}/shardindex.json", storage).shards
            blocks = [reader.records(shard, np.arange(at, at + 30)) for at in range(0, 600, 30)]
            assert sum(map(count_points, blocks)) == 600
            return sum((method, path) == ("GET", f"/{FILE}") for method, path, _ in web.requests)

        assert gets(Storage()) == 2  # for 20 blocks: the first window, and then the rest
        assert gets(Storage(cache_dir=tmp_path / "cache")) >= 1
        assert gets(Storage(cache_dir=tmp_path / "cache")) == 0


def test_info_shows_them_or_says_how_to_add_them(data, tmp_path):
    assert "Extras   entry points, " in run("info", data)
    write_dataset(tmp_path / "bare", photos(3))
    assert "no entry points; `wdsload index` adds" in run("info", tmp_path / "bare")
