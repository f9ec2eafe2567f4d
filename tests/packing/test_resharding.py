import io
import tarfile

import pytest

from tests.packing.files import classes, contents, index, samples
from wdsload import WdsloadError, pack


def write_tar(path, names, mode="w"):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, mode) as tar:
        for name in names.split():
            member = tarfile.TarInfo(name)
            member.size = len(name)
            tar.addfile(member, io.BytesIO(name.encode()))


def test_resharding_keeps_samples_and_classes(pets, out, tmp_path):
    pack(pets, tmp_path / "sorted", shuffle=False, shard_samples=6)
    pack(tmp_path / "sorted", out, shard_samples=12)
    assert samples(out) == samples(tmp_path / "sorted")
    assert classes(out) == ["cat", "dog"] and len(index(out)["shardlist"]) == 2
    assert {key[:3] for key in list(samples(out))[:12]} == {"cat", "dog"}


@pytest.mark.parametrize("counted", [False, True])
def test_split_keys_are_regrouped(src, out, counted):
    write_tar(src / "0.tar", "0.a 1.a 0.b 1.b", "w:gz")
    if counted:
        (src / "sizes.json").write_text('{"0.tar": 2}')
    pack(src, out)
    assert samples(out) == {k: {f: f"{k}.{f}".encode() for f in "ab"} for k in "01"}


def test_the_same_key_in_two_shards_stays_two_samples(src, out):
    write_tar(src / "0.tar", "x.a ./y.a /z.a")
    write_tar(src / "1.tar", "x.b")
    pack(f"{src}/{{0..1}}.tar", out)
    assert {key: list(sample) for key, sample in samples(out).items()} == {
        "x": ["a"],
        "./y": ["a"],
        "%2Fz": ["a"],
        "x~2": ["b"],
    }


def test_damage_stops_the_job_or_costs_one_sample(pets, out, tmp_path):
    pack(pets, tmp_path / "old")
    shard = tmp_path / "old" / "shard-000000.tar"
    data = bytearray(shard.read_bytes())
    data[600] ^= 1
    shard.write_bytes(data)
    with pytest.raises(WdsloadError, match="checksum"):
        pack(tmp_path / "old", out)
    summary = pack(tmp_path / "old", out, skip_bad=True)
    assert (summary.samples, summary.skipped) == (23, 1)


def test_a_cut_shard_is_an_error(src, out):
    write_tar(src / "0.tar", "0.a 1.a 2.a")
    (src / "0.tar").write_bytes((src / "0.tar").read_bytes()[:2100])
    with pytest.raises(WdsloadError, match=r"0\.tar.*byte"):
        pack(src, out)


def test_shards_are_never_replaced_in_place(pets, out):
    pack(pets, out)
    before = contents(out)
    with pytest.raises(WdsloadError, match="never changed"):
        pack(out, out, overwrite=True)
    assert contents(out) == before


def test_every_name_of_a_shard_is_one(src, out):
    write_tar(src / "a.txz", "0.a 1.a", "w:xz")
    assert pack(src, out).samples == 2
