import json
import pickle
import random
import shutil
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from xxhash import xxh3_64_intdigest

from tests.format.shards import (
    RecordingStorage,
    flip,
    make_samples,
    plain,
    read,
    scan,
    write_dataset,
    write_shard,
    write_tar,
)
from wdsload.errors import DamageError, NotFoundError, UsageError
from wdsload.format import Shard, ShardReader, sidecar
from wdsload.format.sidecar_cache import SidecarCache
from wdsload.storage import Storage

MANY = make_samples(5000, size=20)
FEW = make_samples(12)


@pytest.fixture(scope="module")
def paged(tmp_path_factory):
    return write_shard(tmp_path_factory.mktemp("paged") / "a.tar", MANY)


@pytest.fixture
def small(tmp_path):
    return write_dataset(tmp_path, FEW)[0]


@pytest.mark.parametrize(
    "rows", [[], [0], [4999], [1023, 1024], [5, 7, 4100], range(1000, 3100), range(3, 5000, 7)]
)
def test_any_rows_come_in_one_read_unless_they_lie_far_apart(paged, rows):
    storage, far_apart = RecordingStorage(), rows == [5, 7, 4100]
    assert read(paged, rows, ShardReader(storage)) == [MANY[row] for row in rows]
    assert [url for url, _, _ in storage.reads].count(paged.url) == bool(rows) + far_apart


def test_samples_with_differing_fields(tmp_path):
    samples = [(f"k{i}", {f"f{j}": b"%d" % i for j in range(i % 4, 4)}) for i in range(9)]
    assert read(write_shard(tmp_path / "a.tar", samples), [0, 3, 5, 6]) == [
        samples[i] for i in (0, 3, 5, 6)
    ]


def test_keys_and_members(paged):
    reader = pickle.loads(pickle.dumps(ShardReader(Storage())))
    assert reader.keys(paged) == reader.keys(Shard(paged.url)) == [key for key, _ in MANY]
    key, members = reader.members(paged, 2048)
    with open(paged.url, "rb") as file:
        data = file.read()
    assert (key, {m.field: data[m.offset : m.offset + m.size] for m in members}) == MANY[2048]
    assert members[0].checksum == xxh3_64_intdigest(MANY[2048][1]["bin"])
    with pytest.raises(UsageError, match="no sample number 5000"):
        reader.members(paged, 5000)
    with pytest.raises(UsageError, match="wdsload index"):
        reader.members(Shard(paged.url), 0)


def test_a_block_fetches_only_its_own_page(paged):
    storage = RecordingStorage()
    read(paged, range(2100, 2200), ShardReader(storage))
    fetched = sum(stop - start for url, start, stop in storage.reads if url == paged.sidecar.url)
    assert fetched < paged.sidecar.size / 4


def test_a_small_sidecar_comes_in_one_request(tmp_path):
    shard = write_shard(tmp_path / "a.tar", MANY[:2100])
    reader = ShardReader(RecordingStorage())
    assert read(shard, [0], reader) + read(shard, [2099], reader) == [MANY[0], MANY[2099]]
    assert [url for url, _, _ in reader.storage.reads].count(shard.sidecar.url) == 1


def test_threads_fetch_a_page_once(paged):
    class SlowStorage(RecordingStorage):
        def read(self, *args, **options):
            time.sleep(0.02)
            return super().read(*args, **options)

    reader = ShardReader(SlowStorage())
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda row: read(paged, [row], reader)[0], range(1020, 1028)))
    assert found == MANY[1020:1028]
    assert [url for url, _, _ in reader.storage.reads].count(paged.sidecar.url) == 3


def test_the_page_cache_is_bounded(paged):
    storage = RecordingStorage()
    cache = SidecarCache(storage, capacity=400_000)
    header = cache.header(paged)
    for number in (0, 0, 1, 2, 3, 3, 0):
        cache.pages(paged, header, [number])
    assert len(storage.reads) == 1 + 5


def test_large_local_members_are_checked(tmp_path):
    large = random.Random(0).randbytes(10**6)
    samples = [("a", {"x": large, "y": large}), ("b", {"x": b"1", "y": large, "z": b"2"})]
    shard = write_shard(tmp_path / "a.tar", samples)
    reader = ShardReader(RecordingStorage())
    assert read(shard, None, reader) == samples
    flip(tmp_path / "a.tar", 5000)
    first, second = read(shard)
    assert "'x' of sample 'a' fails its checksum" in str(first)
    assert second == samples[1]


def test_a_member_over_the_limit_is_not_read(tmp_path):
    shard = write_shard(tmp_path / "a.tar", [("a", {"x": bytes(90_000)}), ("b", {"x": b"1"})])
    reader = ShardReader(RecordingStorage(), max_member_size=8999)
    first, second = read(shard, None, reader)
    assert "max_member_size" in str(first)
    assert second == ("b", {"x": b"1"})
    assert max(stop - start for _, start, stop in reader.storage.reads) < 9000


def test_200_cuts_are_all_errors(tmp_path, small):
    path = tmp_path / "part-0.tar"
    data = path.read_bytes()
    boundaries = list(range(0, len(data), 512))
    for size in boundaries + random.Random(0).sample(range(len(data)), 200):
        path.write_bytes(data[:size])
        assert all(isinstance(result, DamageError) for result in read(small))
        for shard in (small, Shard(small.url)):
            good = []
            with pytest.raises(DamageError, match=rf"part-0\.tar.*\b({size:,}|{size})\b"):
                for group in ShardReader(Storage()).scan(shard):
                    good += plain(group)
            assert good == FEW[: len(good)]


def test_200_bit_flips_never_give_wrong_data(tmp_path, small):
    path = tmp_path / "part-0.tar"
    with tarfile.open(path) as tar:
        owner = {
            offset: info.name.partition(".")[0]
            for info in tar
            for offset in range(info.offset, info.offset_data + info.size)
        }
    rng = random.Random(0)
    for offset in rng.sample(range(small.size), 200):
        flip(path, offset, bit := rng.randrange(8))
        for (key, fields), result in zip(FEW, read(small), strict=True):
            if key == owner.get(offset):
                assert isinstance(result, DamageError)
                assert "part-0.tar, byte " in str(result)
                assert repr(key) in str(result)
            else:  # padding holds no data
                assert result == (key, fields)
        try:
            assert scan(tmp_path) == FEW
            assert offset not in owner
        except DamageError as error:
            assert "part-0.tar, byte " in str(error)
        flip(path, offset, bit)


@pytest.mark.parametrize("name", ["part-0.wdsidx", "shardindex.json"])
def test_bit_flips_in_metadata_are_all_errors(tmp_path, name):
    write_dataset(tmp_path, FEW, classes=["a"], extra=1)
    path = tmp_path / name
    harmless = path.read_bytes().find(b'"wdsload"')  # what comes before is for wids
    rng = random.Random(0)
    for offset in rng.sample(range(max(0, harmless), path.stat().st_size), 200):
        flip(path, offset, bit := rng.randrange(8))
        with pytest.raises((DamageError, UsageError), match=name):
            scan(tmp_path)
        flip(path, offset, bit)


def test_a_scan_yields_the_samples_before_the_damage(tmp_path, small):
    flip(tmp_path / "part-0.tar", ShardReader(Storage()).members(small, 7)[1][1].offset)
    good = []
    with pytest.raises(DamageError, match="'cls' of sample 's00007'"):
        for group in ShardReader(Storage()).scan(small):
            good += plain(group)
    assert good == FEW[:7]


def test_a_scan_starts_with_a_small_group(paged):
    sizes = [len(group) for group in ShardReader(Storage()).scan(Shard(paged.url))]
    assert sizes[0] <= 16 < 500 < max(sizes)


@pytest.mark.parametrize("stale", ["part-0.tar", "part-0.wdsidx"])
def test_a_file_of_another_version_is_never_used(tmp_path, stale):
    (shard,) = write_dataset(tmp_path / "new", [("a", {"x": b"new"})])
    write_dataset(tmp_path / "old", [("a", {"x": b"old"})])
    shutil.copy(tmp_path / "old" / stale, tmp_path / "new")
    assert stale in str(read(shard)[0])
    with pytest.raises(DamageError, match=stale):
        scan(tmp_path / "new")


def test_a_missing_sidecar_names_the_remedy(tmp_path, small):
    (tmp_path / "part-0.wdsidx").unlink()
    with pytest.raises(NotFoundError, match="wdsload index --force"):
        read(small)


def test_the_count_is_checked_against_the_sidecar(small):
    assert "states 11 samples, and the sidecar 12" in str(read(replace(small, samples=11))[0])


def test_unknown_columns_are_ignored_and_newer_versions_refused(tmp_path, monkeypatch):
    pack = sidecar.pack_columns
    with monkeypatch.context() as patch:
        patch.setattr(sidecar, "pack_columns", lambda columns: pack({"new": b"123", **columns}))
        extended = write_shard(tmp_path / "a.tar", FEW)
        patch.setattr(sidecar, "VERSION", 2)
        newer = write_shard(tmp_path / "b.tar", FEW)
    assert read(extended) == FEW
    with pytest.raises(UsageError, match=r"version 2.*Upgrade"):
        read(newer)


@pytest.mark.parametrize(("stated", "words"), [(11, "holds more"), (13, "holds 12")])
def test_a_wrong_count_raises_before_a_reader_could_be_content(tmp_path, stated, words):
    path = write_tar(tmp_path / "a.tar", FEW)
    (tmp_path / "sizes.json").write_text(json.dumps({"a.tar": stated}))
    seen = 0
    with pytest.raises(DamageError, match=words):
        for group in ShardReader(Storage()).scan(Shard(str(path), stated)):
            seen += len(group)
    assert seen < stated
    with pytest.raises(DamageError, match=f"states {stated} samples"):
        scan(tmp_path)
