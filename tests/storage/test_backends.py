"""One suite for every kind of bucket."""

import multiprocessing
import pickle

import pytest

from tests.storage.web import MB, closed_endpoint, noise
from tools.relay import FAULTS
from wdsload.errors import DamageError, DeniedError, NotFoundError, StorageError
from wdsload.storage import Entry, Storage, expand
from wdsload.threads import Pool

DATA = noise(300_000)


def test_reads_what_was_written(place):
    storage, url = place.storage(), place.put("a b+é%20.tar", DATA)
    assert storage.read(url, 1000, 250_000, size=len(DATA)) == DATA[1000:250_000]
    assert storage.read(url, len(DATA) - 1, len(DATA)) == DATA[-1:]
    assert b"".join(storage.stream(url)) == storage.read_all(url) == DATA
    assert storage.size(url) == len(DATA)
    assert pickle.loads(pickle.dumps(storage)).read(url, 5, 9) == DATA[5:9]


def test_an_empty_object(place):
    storage, url = place.storage(), place.put("empty", b"")
    assert (storage.size(url), storage.read_all(url), list(storage.stream(url))) == (0, b"", [])


def test_a_large_object_goes_up_in_parts_and_streams_back(place):
    storage, url, data = place.storage(), f"{place.url}/large", noise(17 * MB + 5)
    with storage.create(url) as writer:
        writer.write(data[:100])
        writer.write(data[100:])
        assert storage.list(place.url) == []
    chunks = list(storage.stream(url, size=len(data)))
    assert b"".join(chunks) == data
    assert max(map(len, chunks)) <= 4 * MB


def test_a_failed_write_leaves_the_old_object(place):
    storage, url = place.storage(), place.put("a", b"old")
    with pytest.raises(KeyboardInterrupt), storage.create(url) as writer:
        writer.write(bytes(9 * MB))
        raise KeyboardInterrupt
    assert storage.list(place.url) == [Entry(url, 3)]


def test_lists_globs_and_deletes(place):
    storage = place.storage()
    b, a, text, deep = (place.put(n, b"12") for n in ("d/b.tar", "d/a.tar", "d/a.txt", "d/e/c.tar"))
    place.put("d2/z.tar", b"")
    place.put("d/e/._c.tar", b"")
    place.put("d/.wdsload/x.tar", b"")
    assert storage.list(f"{place.url}/d") == [Entry(a, 2), Entry(text, 2), Entry(b, 2)]
    assert storage.list(f"{place.url}/none/") == storage.list(a) == []
    assert expand(f"{place.url}/d/*.tar", storage) == [a, b]
    assert expand(f"{place.url}/d/?.t[x]t", storage) == [text]
    assert expand(f"{place.url}/d/**/*.tar", storage) == [a, b, deep]
    with pytest.raises(NotFoundError, match="Nothing matches"):
        expand(f"{place.url}/d/*.zip", storage)
    storage.delete(a)
    storage.delete(a)
    assert [entry.url for entry in storage.list(f"{place.url}/d")] == [text, b]


def test_a_missing_object_is_named(place):
    storage, url = place.storage(), f"{place.url}/none.tar"
    for call in (storage.size, storage.read_all, lambda url: storage.read(url, 0, 9)):
        with pytest.raises(NotFoundError, match=url):
            call(url)


def test_a_cut_object_is_damage(place):
    url = place.put("a.tar", DATA[:1000])
    for start in (0, 2000):
        with pytest.raises(DamageError, match=f"{url} has 1000 bytes, but its index says 3000"):
            place.storage().read(url, start, 3000, size=3000)
        with pytest.raises(DamageError, match="ends at byte 1000"):
            place.storage().read(url, start, 3000)


@pytest.mark.parametrize("new", [DATA[::-1], b"short"], ids=["same size", "shorter"])
def test_a_replaced_object_is_an_error(place, new):
    storage, url = place.storage(), place.put("a.tar", DATA)
    assert storage.read(url, 0, 1000) == DATA[:1000]
    place.put("a.tar", new)
    with pytest.raises(StorageError, match=f"{url} changed"):
        storage.read(url, 1000, 2000)


def test_a_read_is_one_request(place):
    storage, url = place.storage(), place.put("a.tar", DATA)
    storage.read(url, 0, 10)
    place.proxy.reset()
    assert storage.read(url, 10, 5000) == DATA[10:5000]
    assert place.proxy.requests() == 1


def test_each_fault_is_retried(place):
    storage, url = place.storage(timeout=0.5), place.put("a.tar", DATA)
    storage.read(url, 0, 1)
    for fault in FAULTS:
        place.proxy.configure(script=[fault])
        assert storage.read(url, 7, len(DATA)) == DATA[7:]
    assert place.proxy.counters()["faults"] == dict.fromkeys(FAULTS, 1)


def test_writing_and_listing_survive_faults(place):
    storage, url = place.storage(), f"{place.url}/a.tar"
    storage.list(place.url)
    place.proxy.configure(script=["503", "reset"])
    with storage.create(url) as writer:
        writer.write(DATA)
    place.proxy.configure(script=["short"])
    assert storage.list(place.url) == [Entry(url, len(DATA))]
    assert storage.read_all(url) == DATA


def test_a_refusal_is_not_retried(place):
    storage, url = place.storage(), place.put("a.tar", DATA)
    place.proxy.configure(script=["403"] * 20)
    with pytest.raises(DeniedError, match=url):
        storage.read(url, 0, 10)
    assert place.proxy.requests() < 5


def test_a_wrong_endpoint_is_given_up_early(place):
    options = place.bucket.options_via(closed_endpoint()) | {"timeout": 0.3, "backoff": 0.005}
    with pytest.raises(StorageError, match=f"{place.url}/a.tar after 3 attempts.*endpoint"):
        Storage(options).read(f"{place.url}/a.tar", 0, 10)


def _read_many(storage, url, expected):
    with Pool(3, "test") as pool:  # it is safe to fork as soon as this has closed
        starts = range(0, 300_000, 30_000)
        parts = pool.map(lambda at: storage.read(url, at, at + 30_000), starts, ahead=10)
        assert b"".join(parts) == expected


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_parent_and_forked_children_read_at_once(place):
    storage = place.storage()
    objects = [(place.put(str(n), data), data) for n in range(3) for data in [noise(300_000, n)]]
    _read_many(storage, *objects[0])
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=_read_many, args=(storage, *item)) for item in objects[1:]]
    for child in children:
        child.start()
    _read_many(storage, *objects[0])
    for child in children:
        child.join(60)
        child.kill()
    assert [child.exitcode for child in children] == [0, 0]
