import json
import shutil

import pytest

from tests.format.shards import files_in, flip, make_samples, scan, write_dataset, write_tar
from wdsload.commands.index.building import build_index
from wdsload.errors import DamageError
from wdsload.format import (
    Builder,
    ShardReader,
    open_catalog,
    read_attachment,
)
from wdsload.storage import Storage

A, B = make_samples(3, "a"), make_samples(2, "b")


class Keys(Builder):
    name, version = "keys.txt", 1

    def __init__(self):
        self.keys = []

    def add(self, samples):
        self.keys += [key for key, _ in samples]

    def finish(self, storage, shard):
        return " ".join(self.keys).encode()


class Stopping(Keys):
    def add(self, samples):
        if samples[0][0].startswith("b"):
            raise KeyboardInterrupt
        super().add(samples)


def catalog(source):
    return open_catalog(source, Storage())


def stored_keys(source):
    shards = catalog(source).shards
    return [read_attachment(Storage(), s.attachment(Keys.name), s).decode() for s in shards]


def index(source, builder=Keys, **options):
    return build_index(source, Storage(), builders=[builder], jobs=1, **options)


def test_adding_them_later_gives_the_same_files_and_keeps_checksum_and_fingerprint(tmp_path):
    write_dataset(tmp_path / "with", A, B, builders=[Keys])
    write_dataset(tmp_path / "later", A, B)
    before = (
        catalog(tmp_path / "later").fingerprint,
        (tmp_path / "later/shardindex.json").read_bytes(),
    )
    assert index(tmp_path / "later").extended == 2
    assert files_in(tmp_path / "later") == files_in(tmp_path / "with")
    assert catalog(tmp_path / "later").fingerprint == before[0]
    assert (
        json.loads(before[1])["wdsload"]
        == json.loads((tmp_path / "later/shardindex.json").read_bytes())["wdsload"]
    )
    assert index(tmp_path / "later").extended == 0
    moved = shutil.move(tmp_path / "later", tmp_path / "moved")
    assert stored_keys(moved) == ["a00000 a00001 a00002", "b00000 b00001"]


def test_index_makes_lost_ones_again_but_not_from_a_damaged_shard(tmp_path):
    shards = write_dataset(tmp_path, A, B, builders=[Keys])
    before = files_in(tmp_path)
    (tmp_path / ".wdsload/part-1.keys.txt").unlink()
    offset = ShardReader(Storage()).members(shards[1], 0)[1][1].offset
    flip(tmp_path / "part-1.tar", offset)
    with pytest.raises(DamageError, match=r"part-1\.tar has changed"):
        index(tmp_path)
    flip(tmp_path / "part-1.tar", offset)
    assert index(tmp_path).extended == 1
    assert files_in(tmp_path) == before


def test_force_keeps_those_of_unchanged_shards_only(tmp_path):
    write_dataset(tmp_path, A, B, builders=[Keys])
    write_tar(tmp_path / "part-1.tar", A)
    build_index(tmp_path, Storage(), force=True)
    assert [len(shard.attachments) for shard in catalog(tmp_path).shards] == [1, 0]


@pytest.mark.parametrize("indexed", [False, True])
def test_a_stopped_run_goes_on_and_shows_no_partial_dataset(tmp_path, indexed):
    for folder in (tmp_path / "whole", tmp_path / "stopped"):
        if indexed:
            write_dataset(folder, A, B)
        else:
            write_tar(folder / "0.tar", A), write_tar(folder / "1.tar", B)
    index(tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        index(folder, Stopping)
    assert scan(folder) == A + B
    read = []
    assert index(folder, advance=lambda amount, total: read.append(amount)).resumed == 1
    assert sum(read) == catalog(folder).shards[1].size
    assert files_in(folder) == files_in(tmp_path / "whole")


@pytest.mark.parametrize(
    "listing", [7, {"keys.txt": [1]}, {"../keys.txt": [1, 9, "0" * 16]}, {"k": [1, -9, "0" * 16]}]
)
def test_a_listing_that_is_not_understood_is_passed_over(tmp_path, listing):
    write_dataset(tmp_path, A)
    document = json.loads((tmp_path / "shardindex.json").read_bytes())
    document["shardlist"][0]["attachments"] = listing
    (tmp_path / "shardindex.json").write_text(json.dumps(document), encoding="utf-8")
    assert catalog(tmp_path).shards[0].attachments == ()
