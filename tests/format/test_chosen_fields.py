import random

import numpy as np
import pytest

from tests.format.shards import RecordingStorage, files_in, flip, plain, read, write_dataset
from tests.storage.web import WebServer
from wdsload.errors import DamageError
from wdsload.format import ShardReader, open_catalog
from wdsload.storage import Storage

PHOTOS = [(f"k{i}", {"jpg": bytes(100_000), "txt": b"caption %d" % i}) for i in range(20)]
CAPTIONS = [(key, {"txt": fields["txt"]}) for key, fields in PHOTOS]


@pytest.mark.parametrize(
    ("patterns", "kept"),
    [
        (["txt"], {"txt"}),
        (["*.PNG", "cls"], {"a.png", "b.png", "cls"}),
        (["jpg;a.png"], {"jpg", "a.png"}),
        (["absent"], set()),
    ],
)
def test_reads_and_scans_give_just_those_fields_and_every_key(tmp_path, patterns, kept):
    rng = random.Random(0)
    names, sizes = (
        ["jpg", "txt", "a.png", "b.png", "cls"],
        [0, 1, 512, 700, 20_000, 20_000, 1_000_001],
    )
    samples = [
        (
            f"k{i}",
            {f: rng.randbytes(rng.choice(sizes)) for f in rng.sample(names, rng.randint(1, 4))},
        )
        for i in range(25)
    ]
    (shard,) = write_dataset(tmp_path, samples)
    expected = [(key, {f: v for f, v in fields.items() if f in kept}) for key, fields in samples]
    reader = ShardReader(Storage(), fields=patterns)
    assert read(shard, reader=reader) == expected
    assert read(shard, [1, 2, 9, 24], reader) == [expected[row] for row in (1, 2, 9, 24)]
    assert plain(sample for group in reader.scan(shard) for sample in group) == expected


def test_local_photos_stay_unread_and_captions_are_still_checked(tmp_path):
    (shard,) = write_dataset(tmp_path, PHOTOS)
    storage = RecordingStorage()
    assert read(shard, reader=ShardReader(storage, fields=["txt"])) == CAPTIONS
    assert sum(stop - start for _, start, stop in storage.reads) < shard.size / 50
    flip(tmp_path / "part-0.tar", ShardReader(storage).members(shard, 3)[1][1].offset)
    found = read(shard, reader=ShardReader(Storage(), fields=["txt"]))
    assert [row for row, sample in enumerate(found) if isinstance(sample, DamageError)] == [3]


def test_a_block_of_photos_is_one_range(tmp_path):
    (shard,) = write_dataset(tmp_path, PHOTOS)
    storage = RecordingStorage()
    assert read(shard, reader=ShardReader(storage, entry_points=True)) == PHOTOS
    ranges = [(start, stop) for url, start, stop in storage.reads if url == shard.url]
    assert len(ranges) == 1


def test_a_remote_block_is_still_one_request(tmp_path):
    write_dataset(tmp_path, PHOTOS)
    with WebServer() as web:
        for name, content in files_in(tmp_path).items():
            web.put(name, content)
        reader = ShardReader(Storage(), fields=["txt"])
        (shard,) = open_catalog(f"{web.url}/shardindex.json", reader.storage).shards
        assert plain(reader.read(shard, np.arange(20))) == CAPTIONS
        assert [path for _, path, _ in web.requests].count("/part-0.tar") == 1
