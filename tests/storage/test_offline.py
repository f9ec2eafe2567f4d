"""A warm cache, a new Storage or process, and a server that is down."""

import subprocess
import sys

import pytest

import wdsload
from tests.storage.test_training import COUNT, write
from tests.storage.web import WebServer, closed_endpoint
from tools.proxy import Proxy
from wdsload.errors import DeniedError, NotFoundError
from wdsload.storage import Storage, UnreachableError, expand

QUICK = {"backoff": 0.002}


def test_every_kind_of_bucket(place, tmp_path, caplog):
    url, other = place.put("a.tar", b"data"), place.put("b.tar", b"never read")

    def look(storage):
        with pytest.raises(NotFoundError, match="none"):
            storage.read_all(f"{place.url}/none.json")
        found = storage.list(place.url), expand(f"{place.url}/*.tar", storage), storage.size(url)
        return found, storage.read_all(url), storage.read(url, 1, 3), list(storage.stream(url))

    with Proxy(place.bucket.endpoint) as proxy:
        options = place.bucket.options_via(proxy.endpoint) | QUICK
        online = look(Storage(options, tmp_path))
    assert "cannot be reached" not in caplog.text
    offline = Storage(options, tmp_path)
    assert look(offline) == online
    assert caplog.text.count("cannot be reached, so its data is read from the cache") == 1
    with pytest.raises(UnreachableError, match=other):
        offline.read(other, 0, 1)
    elsewhere = place.bucket.options_via(closed_endpoint()) | QUICK  # the same URL means other data
    with pytest.raises(UnreachableError):
        Storage(elsewhere, tmp_path).read(url, 1, 3)


@pytest.mark.parametrize("indexed", [True, False])
def test_a_dataset_in_a_new_process(tmp_path, indexed):
    shards = write(tmp_path / "data")
    with WebServer() as web:
        for path in (tmp_path / "data").rglob("*"):
            if path.is_file() and (indexed or str(path) in shards):
                web.put(path.relative_to(tmp_path).as_posix(), path.read_bytes())
        source = f"{web.url}/data" + ("" if indexed else "/shard-{000000..000002}.tar")
        assert sum(1 for _ in wdsload.Dataset(source, cache_dir=tmp_path / "cache")) == COUNT
    dataset = f"wdsload.Dataset({source!r}, cache_dir={str(tmp_path / 'cache')!r})"
    command = [sys.executable, "-c", f"import wdsload; print(sum(1 for _ in {dataset}))"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == str(COUNT)
    assert "read from the cache" in done.stderr


def test_a_server_that_answers_is_believed(web, tmp_path):
    url = web.put("index.json", b"old")
    assert Storage(QUICK, tmp_path).read_all(url) == b"old"
    web.put("index.json", b"new" * 50_000)
    assert Storage(QUICK, tmp_path).read_all(url) == b"new" * 50_000
    web.intercept = lambda request: (503, {}, b"")
    web.requests.clear()
    assert Storage(QUICK, tmp_path).read_all(url) == b"new" * 50_000
    assert len(web.requests) == 3
    web.intercept = lambda request: (403, {}, b"")
    with pytest.raises(DeniedError):
        Storage(QUICK, tmp_path).read_all(url)


def test_a_damaged_answer_is_not_used(web, tmp_path):
    url = web.put("index.json", b"sound")
    Storage(QUICK, tmp_path).read_all(url)
    (path,) = tmp_path.rglob("*.answer")
    path.write_bytes(path.read_bytes().replace(b"sound", b"wrong"))
    web.intercept = lambda request: (503, {}, b"")
    with pytest.raises(UnreachableError):
        Storage(QUICK | {"retries": 1}, tmp_path).read_all(url)
