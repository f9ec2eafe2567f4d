import multiprocessing
import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.storage.web import MB, noise
from wdsload.errors import DamageError, StorageError, UsageError
from wdsload.storage import Storage

DATA = noise(9 * MB + 77)
SPAWN = multiprocessing.get_context("spawn")


def files(folder, pattern="*"):
    return sorted(path for path in folder.rglob(pattern) if path.is_file())


def read_in_random_ranges(storage, url, seed, barrier=None):
    draw = random.Random(seed)
    cuts = [0, *sorted(draw.sample(range(len(DATA)), 9)), len(DATA)]
    ranges = draw.sample([(cuts[n], cuts[n + 1]) for n in range(10)], 10)
    if barrier:
        barrier.wait(60)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda r: storage.read(url, *r) == DATA[r[0] : r[1]], ranges))


def run_together(storage, urls):
    barrier = SPAWN.Barrier(len(urls))
    processes = [
        SPAWN.Process(target=read_in_random_ranges, args=(storage, url, seed, barrier))
        for seed, url in enumerate(urls)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * len(urls)


def test_two_processes_fetch_each_byte_once_and_a_later_one_none(moto, tmp_path):
    url = moto.put("a.tar", DATA)
    moto.proxy.configure(latency=0.05)
    run_together(moto.storage(tmp_path), [url, url])
    assert moto.proxy.bytes_sent(".tar") == len(DATA)
    read_in_random_ranges(moto.storage(tmp_path), url, seed=9)
    assert b"".join(moto.storage(tmp_path).stream(url)) == DATA
    assert moto.proxy.bytes_sent(".tar") == len(DATA)
    assert not files(tmp_path, "*.lock")


def test_neighbouring_ranges_are_fetched_at_the_same_time(web, tmp_path):
    both_asking = threading.Barrier(2, timeout=20)
    web.intercept = lambda request: request.command == "GET" and both_asking.wait() and None
    storage, url = Storage({"retries": 0}, tmp_path), web.put("a.tar", DATA)
    with ThreadPoolExecutor(2) as pool:
        halves = pool.map(storage.read, [url, url], [0, 5 * MB], [5 * MB, len(DATA)])
        assert b"".join(halves) == DATA


def test_keyed_on_the_full_url_and_the_version(web, tmp_path):
    a, b = web.put("a/0.tar", b"aaa"), web.put("b/0.tar", b"bbb")
    web.files["/b/0.tar"] = b"bbb", web.files["/a/0.tar"][1]
    assert [Storage(None, tmp_path).read(url, 0, 3) for url in (a, b)] == [b"aaa", b"bbb"]
    web.put("a/0.tar", b"new")
    assert Storage(None, tmp_path).read(a, 0, 3) == b"new"


def test_a_repaired_shard_is_fetched_again(web, tmp_path):
    for data in (b"bad", b"ok!"):
        assert Storage(None, tmp_path).read(web.put("a", data), 0, 3, digest="same") == data


def test_never_a_mix_of_cached_and_newer_bytes(web, tmp_path):
    storage, url = Storage(None, tmp_path), web.put("a.tar", DATA)
    storage.read(url, 0, 10)
    web.put("a.tar", DATA[::-1])
    with pytest.raises(StorageError, match="changed"):
        storage.read(url, 0, len(DATA))


def test_a_server_without_versions_is_cached_only_by_digest(web, tmp_path, caplog):
    web.etags = False
    for data in (b"old", b"new"):
        assert Storage(None, tmp_path).read(web.put("a", data), 0, 3) == data
    assert "Not caching" in caplog.text
    assert not files(tmp_path, "*.chunk")
    assert Storage(None, tmp_path).read(f"{web.url}/a", 0, 3, digest="d") == b"new"
    assert len(files(tmp_path, "*.chunk")) == 1


def test_a_new_signature_hits_and_no_secret_is_stored(web, tmp_path):
    url = web.put("a.tar", DATA[:1000])
    for token in ("SECRET1", "SECRET2"):
        assert Storage(None, tmp_path).read(f"{url}?t={token}", 0, 9, digest="d") == DATA[:9]
    assert web.bytes_sent == 1000 + 2  # a byte each time, for the version
    for path in files(tmp_path):
        assert b"SECRET" not in path.name.encode() + path.read_bytes()


def test_ends_and_cuts(web, tmp_path):
    storage = Storage(None, tmp_path)
    assert list(storage.stream(web.put("empty", b""))) == []
    with pytest.raises(DamageError, match="ends at byte 3"):
        storage.read(web.put("a", b"abc"), 0, 4)
    with pytest.raises(DamageError, match="its index says 4"):
        storage.read(f"{web.url}/a", 0, 1, size=4)


def test_stays_under_its_limit_and_evicts_only_its_own(web, tmp_path):
    (tmp_path / "wdsload-cache-1").mkdir()
    foreign = [tmp_path / "0.tar", tmp_path / "wdsload-cache-1" / "mine.chunk"]
    for path in foreign:
        path.write_bytes(b"mine")
    run_together(Storage(None, tmp_path, "7MB"), [web.put(name, DATA) for name in "ab"])
    assert 2 * MB < sum(path.stat().st_size for path in files(tmp_path)) <= 7_000_000
    assert [path.read_bytes() for path in foreign] == [b"mine"] * 2


def test_evicts_what_was_unused_for_longest(web, tmp_path):
    storage = Storage(None, tmp_path, "380kB")
    a, b, c, d = (web.put(name, noise(100_000)) for name in "abcd")
    for url in (a, b, c):
        storage.read(url, 0, 1)
    for path in files(tmp_path, "*.chunk"):
        os.utime(path, (1, 1))
    for url in (a, c, d):
        storage.read(url, 0, 1)
    web.requests.clear()
    for url in (a, c, d, b):
        storage.read(url, 0, 1)
    assert [path for _, path, _ in web.requests] == ["/b"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: own[:-9] + bytes([own[-9] ^ 1]) + own[-8:],
        lambda own, other: bytes([own[0] ^ 1]) + own[1:],
        lambda own, other: own[: -(1 << 16)],
        lambda own, other: b"",
        lambda own, other: bytes(len(own)),
        lambda own, other: other,
    ],
    ids=["data bit", "checksum bit", "cut", "empty", "zeros", "another chunk"],
)
def test_a_damaged_chunk_is_neither_served_nor_kept(web, tmp_path, damage):
    storage, url = Storage(None, tmp_path), web.put("a.tar", DATA)
    storage.read(url, 0, 4 * MB)
    first, second = files(tmp_path, "*.chunk")
    sound = first.read_bytes()
    first.write_bytes(damage(sound, second.read_bytes()))
    assert storage.read(url, 0, 4 * MB) == DATA[: 4 * MB]
    assert first.read_bytes() == sound


def test_goes_on_when_the_folder_or_its_ledger_is_lost(web, tmp_path):
    storage, url = Storage(None, tmp_path / "cache", "5MB"), web.put("a.tar", DATA)
    storage.read(url, 0, 1)
    shutil.rmtree(tmp_path / "cache")
    assert storage.read(url, 0, 4 * MB) == DATA[: 4 * MB]
    files(tmp_path, "ledger")[0].write_bytes(b"\0")
    assert storage.read(url, 4 * MB, 6 * MB) == DATA[4 * MB : 6 * MB]
    assert 2 * MB < sum(path.stat().st_size for path in files(tmp_path)) <= 5_000_000


def test_a_process_killed_while_it_fetches_holds_nobody_up(web, tmp_path):
    asked, killed = threading.Event(), threading.Event()
    web.intercept = lambda request: (
        request.command == "GET" and (asked.set() or killed.wait()) and 0
    )
    storage, url = Storage({"timeout": 3600}, tmp_path), web.put("a.tar", DATA)
    victim = SPAWN.Process(target=storage.read, args=(url, 0, len(DATA)))
    victim.start()
    assert asked.wait(60)
    victim.kill()
    victim.join()
    killed.set()
    assert storage.read(url, 0, len(DATA)) == DATA
    assert not files(tmp_path, "*.lock")


def _read_on_a_full_disk(storage, url):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))  # writes fail, as on a full disk
    read_in_random_ranges(storage, url, seed=0)


@pytest.mark.skipif(os.name == "nt", reason="no file size limit")
def test_a_full_disk(web, tmp_path):
    storage, url = Storage(None, tmp_path), web.put("a.tar", DATA)
    process = SPAWN.Process(target=_read_on_a_full_disk, args=(storage, url))
    process.start()
    process.join()
    assert process.exitcode == 0
    assert not files(tmp_path, "*.chunk") + files(tmp_path, "partial")
    read_in_random_ranges(storage, url, seed=0)
    assert len(files(tmp_path, "*.chunk")) == 5


@pytest.mark.skipif(os.name == "nt", reason="no fork")
def test_a_child_forked_during_a_fetch_gets_its_result(web, tmp_path):
    asked, forked = threading.Event(), threading.Event()
    web.intercept = lambda request: (
        request.command == "GET" and (asked.set() or forked.wait()) and 0
    )
    storage, url = Storage({"timeout": 3600}, tmp_path), web.put("a.tar", DATA)
    fork = multiprocessing.get_context("fork")
    with ThreadPoolExecutor(1) as pool:
        whole = pool.submit(storage.read, url, 0, len(DATA))
        assert asked.wait(60)
        child = fork.Process(target=read_in_random_ranges, args=(storage, url, 0))
        child.start()
        forked.set()
        assert whole.result() == DATA
    child.join()
    assert (child.exitcode, web.bytes_sent) == (0, len(DATA))


def test_bad_settings(web, tmp_path, caplog):
    url = web.put("a", DATA[:MB])
    with pytest.raises(UsageError, match="without cache_dir"):
        Storage(cache_size="1GB")
    with pytest.raises(UsageError, match="local folder"):
        Storage(cache_dir="s3://bucket/cache")
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="another cache_dir"):
        Storage(cache_dir=tmp_path / "file").read(url, 0, 1)
    assert Storage(None, tmp_path, "10kB").read(url, 0, 1) == DATA[:1]
    assert "cache_size is too small" in caplog.text
