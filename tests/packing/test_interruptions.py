"""Kills, full disks, and destinations that hold something already."""

import contextlib
import errno
import io
import os
import subprocess
import sys
from itertools import count

import numpy as np
import pytest

from tests.packing.files import classes, contents, index, jpeg, photos, samples, tree, wds_pack
from tests.storage.test_local import disk_events  # noqa: F401
from tools.bucket import Bucket
from wdsload import ShardWriter, WdsloadError, kernel, pack
from wdsload.format import ShardReader, open_catalog
from wdsload.storage import Storage, local

KILLER = """
import os

def keep(sample):
    if os.path.exists(os.environ.get("FUSE", "")) and os.path.exists(os.environ["OUT"]):
        os.kill(os.getpid(), 9)  # SIGKILL, or TerminateProcess on Windows
    return sample
"""


def keys_at(url, options=None):
    storage = Storage(options)
    groups = (
        g for s in open_catalog(str(url), storage).shards for g in ShardReader(storage).scan(s)
    )
    return sorted(sample["__key__"] for group in groups for sample in group)


def test_resume_after_sigkill(pets, out, tmp_path):
    spec = f"{tree(tmp_path, {'killer.py': KILLER}) / 'killer.py'}:keep"
    flags = ["--shard-samples=4", "--jobs=1", f"--map={spec}"]
    fuse = {"FUSE": str(out / ".shard-000003.tar.wdsload-partial"), "OUT": str(out)}
    command = [sys.executable, "-m", "wdsload.cli.pack", pets, out, *flags]
    assert abs(subprocess.run(command, env=os.environ | fuse).returncode) == 9

    pack(pets, tmp_path / "whole", shard_samples=4, map=spec)
    whole, left = contents(tmp_path / "whole"), contents(out)
    assert [left[name] == whole[name] for name in left if name.endswith(".tar")] == [True] * 3
    with pytest.raises(WdsloadError, match="finish"):
        keys_at(out)
    assert "options changed" in wds_pack(pets, out, *flags, "--resume", "--seed=1").output
    photo = pets / "cat" / "000.jpg"
    times = photo.stat().st_atime_ns, photo.stat().st_mtime_ns
    os.utime(photo, (1, 1))
    assert "source changed" in wds_pack(pets, out, *flags, "--resume").output
    os.utime(photo, ns=times)

    first = (out / "shard-000000.tar").stat()
    for _ in range(2):
        assert wds_pack(pets, out, *flags, "--resume").exit_code == 0
        assert contents(out) == whole
    assert (out / "shard-000000.tar").stat().st_mtime_ns == first.st_mtime_ns


def test_a_worker_that_dies_is_an_error_and_the_job_goes_on(pets, out, tmp_path, monkeypatch):
    code = (
        "import os\ndef keep(s):\n    return os._exit(9) if os.path.exists(os.environ['F']) else s"
    )
    spec = f"{tree(tmp_path, {'dying.py': code}) / 'dying.py'}:keep"
    monkeypatch.setenv("F", str(out / "wds-pack.journal"))
    with pytest.raises(WdsloadError, match=r"shard-000000\.tar was not finished.* process died"):
        pack(pets, out, map=spec, processes=True, jobs=1)
    monkeypatch.setenv("F", "")
    assert pack(pets, out, map=spec).samples == 24


@pytest.mark.skipif(not kernel.is_available(), reason="needs the crop kernel")
def test_entry_points_are_stored_unless_declined_and_change_no_tar(src, tmp_path):
    photo = jpeg(width=640, height=480, quality=95)
    tree(src, {"a.jpg": photo})
    for name, flags in (("with", []), ("without", ["--no-entry-points"])):
        assert wds_pack(src, tmp_path / name, *flags).exit_code == 0
        with ShardWriter(tmp_path / f"{name}-writer", entry_points=not flags) as writer:
            writer.write({"__key__": "a", "jpg": photo})
        for folder in tmp_path / name, tmp_path / f"{name}-writer":
            (shard,) = open_catalog(str(folder), Storage()).shards
            (record,) = ShardReader(Storage(), entry_points=True).records(shard, np.arange(1))
            assert bool(record.notes) == (name == "with")
    assert len({path.read_bytes() for path in tmp_path.glob("*/*.tar")}) == 1


def test_a_full_disk(pets, out, tmp_path, monkeypatch):
    class Filling(io.FileIO):
        def write(self, data):
            if sum(map(len, contents(out).values())) + len(data) > 30_000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    def small_disk(path, mode, **options):
        return Filling(path, mode) if mode == "xb" else open(path, mode, **options)

    with monkeypatch.context() as patch:
        patch.setattr(local, "open", small_disk, raising=False)
        with pytest.raises(WdsloadError, match="No space left"):
            pack(pets, out, shard_samples=4, skip_bad=True, jobs=1)
    pack(pets, tmp_path / "whole", shard_samples=4)
    whole, left = contents(tmp_path / "whole"), contents(out)
    del left["wds-pack.journal"]
    assert left and left.items() < whole.items()
    pack(pets, out, shard_samples=4)
    assert contents(out) == whole


class Killed(BaseException):
    pass


@contextlib.contextmanager
def dying_after(changes):
    """Storage makes this many changes, and then no more, as if the process were gone."""
    made = count()

    def mortal(method):
        def call(*arguments):
            if next(made) >= changes:
                raise Killed
            return method(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("create", "delete", "swap"):
            patch.setattr(Storage, name, mortal(getattr(Storage, name)))
        yield


@pytest.mark.parametrize("mode", ["overwrite", "append", "fresh", "split"])
def test_stopping_at_every_step_leaves_the_old_or_the_new(tmp_path, mode):
    old, new = photos(tmp_path / "old", 4), photos(tmp_path / "new", 6, ["ant", "dog2"])
    options = {"fresh": {}, "split": {"split": {"val": 0.5}}}.get(mode, {mode: True})

    def prepare(folder):
        if mode in ("overwrite", "append"):
            pack(old, folder, shard_samples=2)
        return folder

    def run(folder, **more):
        pack(new, folder, shard_samples=3, jobs=1, **options, **more)

    def state(folder):
        with contextlib.suppress(WdsloadError):
            return keys_at(folder / "train" if mode == "split" else folder)

    before = state(prepare(tmp_path / "whole"))
    run(tmp_path / "whole")
    for changes in count():
        folder = prepare(tmp_path / str(changes))
        with contextlib.suppress(Killed), dying_after(changes):
            run(folder)
            break
        assert state(folder) in (before, state(tmp_path / "whole"))
        run(folder, resume=True)
        assert contents(folder) == contents(tmp_path / "whole")
    assert changes > 7


def test_a_dataset_is_not_touched_unasked(pets, out):
    pack(pets, out)
    before = contents(out)
    for attempt in (lambda: pack(pets, out), lambda: pack(pets, out, resume=True, seed=1)):
        with pytest.raises(WdsloadError, match="already holds a dataset"):
            attempt()
    with pytest.raises(WdsloadError, match="already holds a dataset"):
        ShardWriter(out)
    assert contents(out) == before


@pytest.mark.parametrize("old_index", ["whole", "damaged", "absent"])
def test_overwrite_removes_the_old_dataset_and_nothing_else(pets, out, old_index):
    pack(pets, out, shard_samples=3)
    tree(out, {"notes.txt": "mine"})
    if old_index == "damaged":
        tree(out, {"shardindex.json": "{"})
    elif old_index == "absent":
        (out / "shardindex.json").unlink()
    pack([{"cls": 1}], out, overwrite=True)
    assert list(samples(out).values()) == [{"cls": b"1"}]
    assert contents(out)["notes.txt"] == b"mine"
    assert [name for name in contents(out) if "shard-" in name] == []


def test_the_new_dataset_is_on_the_disk_before_the_old_one_goes(pets, out, disk_events):  # noqa: F811
    pack(pets, out)
    old = (out / "shard-000000.tar").stat().st_ino
    disk_events.clear()
    pack(pets, out, overwrite=True, shard_samples=12)
    new = [path.stat().st_ino for path in out.rglob("shard2-*")]
    index_file = (out / "shardindex.json").stat().st_ino

    def last(*event):
        return len(disk_events) - disk_events[::-1].index(event)

    assert len(new) >= 4
    assert max(last("fsync", file) for file in new) < last("replace", index_file)
    assert last("fsync", index_file) <= disk_events.index(("remove", old))


def attachments_of(folder):
    """The names of the files in `.wdsload/`, which must be just those that the index lists."""
    catalog = open_catalog(str(folder), Storage())
    listed = [file for shard in catalog.shards for file in shard.attachments]
    names = sorted(os.path.basename(each.url) for each in listed if each.size)
    assert names == sorted(set(os.listdir(folder / ".wdsload")) - {"lock"})
    return names


def test_no_file_beside_the_shards_goes_stale(pets, out, tmp_path):
    pack(pets, out, shard_samples=6)
    first = attachments_of(out)
    pack(pets, out, append=True, key_prefix="more/")
    assert len(attachments_of(out)) > len(first)
    pack(pets, out, overwrite=True)
    assert set(attachments_of(out)).isdisjoint(name for name in first if "shard" in name)


def test_resuming_writes_again_a_shard_whose_attachment_is_gone(pets, out, tmp_path):
    pack(pets, tmp_path / "whole", shard_samples=4)
    with pytest.raises(Killed), dying_after(8):
        pack(pets, out, shard_samples=4, jobs=1)
    next((out / ".wdsload").glob("shard-000000.*")).unlink()
    pack(pets, out, shard_samples=4)
    assert contents(out) == contents(tmp_path / "whole")


def test_a_failed_overwrite_does_not_license_the_next_job(pets, out, tmp_path):
    pack(pets, out)
    with pytest.raises(WdsloadError, match="empty file"):
        pack(tree(tmp_path / "bad", {"a.jpg": ""}), out, overwrite=True)
    with pytest.raises(WdsloadError, match="--overwrite"):
        pack([{"cls": 1}], out)
    assert len(keys_at(out)) == 24


def test_overwrite_leaves_no_old_split_and_spares_other_datasets(pets, out):
    pack(pets, out, split={"val": 0.2, "test": 0.2})
    pack([{"txt": "mine"}], out / "latents")
    with pytest.raises(WdsloadError, match=r"holds the splits test, train, val.*--overwrite"):
        pack(pets, out)
    pack(pets, out, split={"val": 0.2}, overwrite=True)
    assert sorted(path.parent.name for path in out.glob("*/*.tar")) == ["latents", "train", "val"]
    pack(pets, out, overwrite=True)
    assert [path.parent.name for path in out.glob("*/*.tar")] == ["latents"]
    assert len(keys_at(out)) == 24


def test_append_keeps_class_numbers_and_refuses_known_keys(pets, out, tmp_path):
    pack(pets, out)
    first = contents(out)["shard-000000.tar"]
    more = photos(tmp_path / "more", 2, ["ant", "dog"])
    with pytest.raises(WdsloadError, match=r"key 'dog/001'.*--key-prefix"):
        pack(more, out, append=True)
    pack(more, out, append=True, key_prefix="june/")
    assert classes(out) == ["cat", "dog", "ant"] and not index(out)["wdsload"]["shuffled"]
    assert [samples(out)[f"june/{key}"]["cls"] for key in ("ant/000", "dog/001")] == [b"2", b"1"]
    assert len(samples(out)) == 26 and contents(out)["shard-000000.tar"] == first


def test_an_append_with_other_fields_says_so(pets, out):
    pack(pets, out)
    assert "have: jpg, txt" in pack([{"txt": "a", "cls": 0}], out, append=True).source[-1]


def test_to_and_from_a_bucket(pets, out, tmp_path):
    with Bucket() as bucket:
        url, options = f"{bucket.url}/train", {"storage_options": bucket.options}
        pack(photos(tmp_path / "old", 4), url, shard_samples=2, **options)
        with pytest.raises(Killed), dying_after(4):
            pack(pets, url, shard_samples=8, overwrite=True, jobs=1, **options)
        assert len(keys_at(url, bucket.options)) == 4
        code = pack(pets, url, shard_samples=8, overwrite=True, **options).code
        assert bucket.endpoint in code and bucket.options["secret"] not in code
        assert len(Storage(bucket.options).list(url)) == 9
        pack(url, out, **options)
    assert {f"{key}.jpg": sample["jpg"] for key, sample in samples(out).items()} == contents(pets)
