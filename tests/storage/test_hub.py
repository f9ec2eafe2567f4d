"""hf://, against a stand-in for the Hub and its file server."""

import json

import pytest

import wdsload
from tests.storage.web import WebServer, noise
from wdsload.errors import DeniedError, NotFoundError, StorageError
from wdsload.storage import Entry, Storage, expand

REPO = "hf://datasets/org/set"
DATA = noise(100_000)


@pytest.fixture
def files(web):
    def hub(request):
        path = request.path.partition("?")[0]
        if path.startswith("/datasets/org/set/resolve/main/"):
            if request.headers.get("Authorization") != "Bearer hf_test":
                return 401, {}, b""
            return 302, {"Location": f"{server.url}/{path.rpartition('/')[2]}?sig=1"}, b""
        if path == "/api/datasets/org/set/tree/main/train":
            tree = [{"type": "file", "path": "train/a.tar", "size": len(DATA), "oid": "1"}]
            return 200, {}, json.dumps(tree).encode()
        if path == "/api/datasets/org/set":
            return 200, {}, b'{"id": "org/set"}'

    web.intercept = hub
    with WebServer() as server:
        server.put("a.tar", DATA)
        yield server


def test_lists_and_reads_with_the_token_kept_from_the_file_server(web, files):
    storage, url = Storage({"endpoint_url": web.url, "token": "hf_test"}), f"{REPO}/train/a.tar"
    assert storage.list(f"{REPO}/train") == [Entry(url, len(DATA))]
    assert expand(f"{REPO}/train/*.tar", storage) == [url]
    web.requests.clear()
    assert storage.size(url) == len(DATA)
    assert storage.read(url, 5, 5000) == DATA[5:5000]
    assert not [path for _, path, _ in web.requests if path.startswith("/api")]
    assert not [name for *_, names in files.requests for name in names if "auth" in name.lower()]
    with pytest.raises(NotFoundError, match=f"{REPO}/train/b.tar"):
        storage.read_all(f"{REPO}/train/b.tar")
    files.put("a.tar", DATA[::-1])
    with pytest.raises(StorageError, match="changed"):
        storage.read(url, 5, 5000)


def test_the_hub_is_asked_once_for_a_file_and_not_for_each_range(web, files):
    storage = Storage({"endpoint_url": web.url, "token": "hf_test"})
    for start in range(20):
        assert storage.read(f"{REPO}/train/a.tar", start, 5000) == DATA[start:5000]
    assert sum("/resolve/" in path for _, path, _ in web.requests) == 1


def test_plain_tars_at_the_root_of_a_repository(web, files, tmp_path):
    with wdsload.ShardWriter(tmp_path) as writer:
        writer.write({"__key__": "k", "txt": "hello"})
    data = next(tmp_path.glob("*.tar")).read_bytes()
    files.put("a.tar", data)
    tree = json.dumps([{"type": "file", "path": "a.tar", "size": len(data), "oid": "1"}]).encode()
    hub = web.intercept
    web.intercept = lambda request: (
        (200, {}, tree) if request.path.partition("?")[0].endswith("/tree/main") else hub(request)
    )
    for source in (REPO, f"{REPO}/*.tar", f"{REPO}/a.tar"):
        options = {"endpoint_url": web.url, "token": "hf_test"}
        assert [s["txt"] for s in wdsload.Dataset(source, storage_options=options)] == [b"hello"]


def test_a_gated_dataset(web, files):
    with pytest.raises(DeniedError, match="hf auth login"):
        Storage({"endpoint_url": web.url, "anon": True}).read_all(f"{REPO}/train/a.tar")
