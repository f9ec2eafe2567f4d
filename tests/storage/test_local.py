import errno
import os
import subprocess
import sys

import psutil
import pytest

from tests.storage.web import MB, noise
from wdsload.errors import DamageError, NotFoundError, StorageError
from wdsload.storage import Entry, Storage

DATA = noise(2 * MB + 3)


@pytest.fixture
def url(tmp_path):
    (tmp_path / "a.tar").write_bytes(DATA)
    return str(tmp_path / "a.tar")


def test_reads_and_keeps_nothing_open(url, tmp_path):
    storage = Storage()
    assert storage.read(url, 5, MB) == storage.read((tmp_path / "a.tar").as_uri(), 5, MB)
    assert storage.read(url, 5, MB) == DATA[5:MB]
    assert b"".join(storage.stream(url)) == storage.read_all(url) == DATA
    assert storage.list(str(tmp_path)) == [Entry(url, len(DATA))]
    assert url not in [file.path for file in psutil.Process().open_files()]


def test_many_ranges_at_once(url, web):
    ranges = [(MB, MB + 9), (5, 5), (0, 7)]
    for place in (url, web.put("a", DATA)):
        assert Storage().read_ranges(place, ranges) == [DATA[a:b] for a, b in ranges]
        with pytest.raises(DamageError, match=f"ends at byte {len(DATA)}"):
            Storage().read_ranges(place, [(0, 1), (MB, 3 * MB)])


def test_a_cut_a_missing_file_and_a_folder(url, tmp_path):
    with pytest.raises(DamageError, match=f"cut short at byte {len(DATA)}"):
        Storage().read(url, 0, 1, size=3 * MB)
    with pytest.raises(DamageError, match=f"ends at byte {len(DATA)}"):
        Storage().read(url, 0, 3 * MB)
    for absent in (url + "x", os.path.join(url, "x"), str(tmp_path)):
        with pytest.raises(NotFoundError):
            Storage().size(absent)


def test_a_file_rewritten_in_place_is_an_error(url):
    storage = Storage()
    chunks = storage.stream(url)
    next(chunks)
    with open(url, "r+b") as file:
        file.write(b"new")
    os.utime(url, (1, 1))
    for call in (lambda: next(chunks), lambda: storage.read(url, 0, 3)):
        with pytest.raises(StorageError, match="changed"):
            call()


def test_a_storage_sees_its_own_writes(url):
    storage = Storage()
    storage.read(url, 0, 1)
    with storage.create(url) as writer:
        writer.write(b"new")
    assert storage.read(url, 0, 3) == b"new"


def test_a_failed_write_leaves_the_old_file(url, tmp_path):
    with pytest.raises(KeyboardInterrupt), Storage().create(url) as writer:
        writer.write(b"new")
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == ["a.tar"]
    assert Storage().read_all(url) == DATA


def test_a_rerun_replaces_what_a_killed_writer_left(tmp_path):
    url = str(tmp_path / "new" / "a.tar")
    code = (
        "import os, sys; from wdsload.storage import Storage\n"
        "with Storage().create(sys.argv[1]) as w: w.write(bytes(2**21)); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", code, url]).returncode == 9
    assert Storage().list(str(tmp_path / "new")) == []
    with Storage().create(url) as writer:
        writer.write(b"whole")
    assert os.listdir(tmp_path / "new") == ["a.tar"]


@pytest.mark.skipif(os.name == "nt", reason="there the second writer is the one refused")
def test_two_writers_never_mix(url):
    with pytest.raises(StorageError, match="Another process"), Storage().create(url) as first:
        first.write(b"first")
        with Storage().create(url) as second:
            second.write(b"2nd")
    assert Storage().read_all(url) == b"2nd"


@pytest.mark.skipif(os.name != "nt", reason="only Windows keeps an open file from being removed")
def test_the_second_writer_is_refused_on_windows(url):
    with Storage().create(url) as first:
        first.write(b"first")
        with pytest.raises(StorageError, match="Another process"), Storage().create(url):
            pass
    assert Storage().read_all(url) == b"first"


def test_any_other_fsspec_scheme(tmp_path):
    storage, folder = Storage(), f"memory://{tmp_path.name}"
    with storage.create(f"{folder}/a.tar") as writer:
        writer.write(DATA)
    assert storage.list(folder) == [Entry(f"{folder}/a.tar", len(DATA))]
    assert storage.read(f"{folder}/a.tar", 3, 99) == DATA[3:99]
    assert b"".join(storage.stream(f"{folder}/a.tar")) == DATA
    with Storage().create(f"{folder}/a.tar") as writer:
        writer.write(DATA[::-1])
    with pytest.raises(StorageError, match="changed"):
        storage.read(f"{folder}/a.tar", 3, 99)
    storage.delete(f"{folder}/a.tar")
    assert storage.list(folder) == []


def test_a_name_of_the_greatest_length(tmp_path):
    path = tmp_path / ("n" * 251 + ".jpg")
    with Storage().create(str(path)) as writer:
        writer.write(b"data")
    assert os.listdir(tmp_path) == [path.name]


def test_exfat_on_macos_numbers_a_file_only_once_it_has_data(tmp_path, monkeypatch):
    def as_on_exfat(real):
        def stat(*args, **kwargs):
            status = real(*args, **kwargs)
            return status if status.st_size else os.stat_result((status[0], 1, *status[2:]))

        return stat

    monkeypatch.setattr(os, "stat", as_on_exfat(os.stat))
    monkeypatch.setattr(os, "fstat", as_on_exfat(os.fstat))
    for name, data in (("a", b"data"), ("empty", b"")):
        with Storage().create(str(tmp_path / name)) as writer:
            writer.write(data)
    with pytest.raises(KeyboardInterrupt), Storage().create(str(tmp_path / "b")) as writer:
        writer.write(b"data")
        raise KeyboardInterrupt
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "a": b"data",
        "empty": b"",
    }


@pytest.fixture
def disk_events(monkeypatch):
    """Each fsync, rename and removal, with the file's inode number."""
    events = []
    for name, stat in (("fsync", os.fstat), ("replace", os.stat), ("remove", os.stat)):
        real = getattr(os, name)

        def spy(target, *more, name=name, stat=stat, real=real):
            events.append((name, stat(target).st_ino))
            return real(target, *more)

        monkeypatch.setattr(os, name, spy)
    return events


def test_a_file_is_on_the_disk_before_it_replaces_another(url, tmp_path, disk_events):
    with Storage().create(url) as writer:
        writer.write(b"new")
    file = os.stat(url).st_ino
    folder = [] if os.name == "nt" else [("fsync", tmp_path.stat().st_ino)]
    assert disk_events == [("fsync", file), ("replace", file), *folder]
    disk_events.clear()
    Storage().sync([url, "s3://bucket/needs-nothing"])
    assert disk_events == [("fsync", file), *folder]


def test_a_file_system_that_cannot_sync(url, monkeypatch):
    def fail(_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fail)
    code = errno.EINVAL
    Storage().sync([url])
    code = errno.EIO
    with pytest.raises(StorageError, match="Cannot write"):
        Storage().sync([url])
