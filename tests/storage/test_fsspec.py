"""gs://, az:// and other fsspec drivers: what the suite for every bucket does not cover."""

import gzip
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import fsspec
import fsspec.asyn
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import wdsload
from tests.storage.test_training import COUNT, write
from wdsload.storage import Storage


def test_gcs_with_workers_and_no_endpoint_option_opens_no_grpc_channel(new_place, monkeypatch):
    import grpc

    def refuse(*args, **kwargs):
        pytest.fail("a gRPC channel was opened")

    for module in (grpc, grpc.aio):
        monkeypatch.setattr(module, "secure_channel", refuse)
        monkeypatch.setattr(module, "insecure_channel", refuse)
    place = new_place("gcs")
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", place.bucket.endpoint)
    write(place.url, {"anon": True})
    dataset = wdsload.Dataset(place.url, storage_options={"anon": True}).to_tuple("__key__")
    loader = wdsload.Loader(dataset, 8, num_workers=2)
    assert len({key for (keys,) in loader for key in keys}) == COUNT
    loader.close()


def test_gcs_reads_name_the_generation_and_ask_nothing_else(web):
    def google(request):
        return 206, {"Content-Range": "bytes 0-1/9", "x-goog-generation": 77}, b"ab"

    web.intercept = google
    storage = Storage({"endpoint_url": web.url, "anon": True})
    assert [storage.read("gs://b/d/a.tar", 0, 2) for _ in range(2)] == [b"ab"] * 2
    addresses = [urlsplit(path) for _, path, _ in web.requests]
    assert {address.path for address in addresses} == {"/download/storage/v1/b/b/o/d%2Fa.tar"}
    assert [parse_qs(address.query).get("generation") for address in addresses] == [None, ["77"]]


def test_gcs_reads_carry_the_login_and_the_paying_project(web):
    from google.auth.credentials import Credentials

    class Login(Credentials):
        def refresh(self, request):
            self.token = "made-up"

    web.intercept = lambda request: (200, {"x-goog-generation": 7}, b"ab")
    login = {"token": Login(), "requester_pays": True, "project": "mine"}
    assert Storage({"endpoint_url": web.url, **login}).read_all("gs://b/a") == b"ab"
    ((_, path, headers),) = web.requests
    assert "userProject=mine" in path
    assert {name.lower(): text for name, text in headers.items()}[
        "authorization"
    ] == "Bearer made-up"


def test_gcs_inflates_a_gzip_encoded_object_and_ignores_the_range(web, tmp_path):
    data = b"0123456789" * 100
    stored = {"size": len(gzip.compress(data)), "generation": "7", "contentEncoding": "gzip"}
    web.intercept = lambda request: (
        (200, {"x-goog-generation": 7}, data)
        if "alt=media" in request.path
        else (200, {}, json.dumps(stored).encode())
    )
    storage = Storage({"endpoint_url": web.url, "anon": True}, tmp_path)
    assert storage.read_all("gs://b/a") == data
    assert storage.read("gs://b/a", 995, 1000, size=1000) == b"56789"


@pytest.mark.parametrize("kind", ["gcs", "azurite"])
def test_first_contact_gets_the_users_timeout(new_place, monkeypatch, kind):
    place, timeouts, sync = new_place(kind), [], fsspec.asyn.sync
    url = place.put("a", b"abc")

    def spy(*args, timeout=None, **kwargs):
        timeouts.append(timeout)
        return sync(*args, timeout=timeout, **kwargs)

    monkeypatch.setattr(fsspec.asyn, "sync", spy)
    assert place.storage(timeout=77).size(url) == 3
    assert len(place.storage(timeout=77).list(place.url)) == 1
    assert min(filter(None, timeouts)) == 77


@pytest.fixture
def blocking(monkeypatch):
    """A driver that is not thread-safe: it notes any call that starts during another."""

    class Blocking(MemoryFileSystem):
        protocol = "blocking"
        store, pseudo_dirs = {}, [""]
        overlaps, busy, during_read = [], False, staticmethod(lambda: None)

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("blocking://"))

        def info(self, *args, **kwargs):
            self.overlaps.append(self.busy)
            return super().info(*args, **kwargs)

        def cat_file(self, *args, **kwargs):
            self.overlaps.append(self.busy)
            self.busy = True
            self.during_read()
            self.busy = False
            return super().cat_file(*args, **kwargs)

    Blocking.__qualname__ = str(uuid.uuid4())  # clients are kept by the name of their class
    Blocking().pipe_file("/a", b"data")
    monkeypatch.setattr(fsspec, "get_filesystem_class", lambda _: Blocking)
    return Blocking


def test_a_retry_does_not_share_the_client_of_a_call_that_timed_out(blocking):
    released = threading.Event()
    stalls = [released.wait]
    blocking.during_read = staticmethod(lambda: stalls and stalls.pop()())
    storage = Storage({"timeout": 0.5, "backoff": 0.001})
    try:
        assert storage.read("blocking://a", 0, 4) == b"data"
    finally:
        released.set()
    assert not stalls
    assert not any(blocking.overlaps)


def test_two_datasets_take_turns_with_a_blocking_client(blocking):
    blocking.during_read = staticmethod(lambda: threading.Event().wait(0.02))
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: Storage().read("blocking://a", 0, 4), range(8))) == {b"data"}
    assert not any(blocking.overlaps)
