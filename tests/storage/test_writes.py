"""Conditional writes, checksums on uploads, and the services' limits."""

import base64
import hashlib
import json
from urllib.parse import unquote

import pytest

from wdsload import Dataset, pack
from wdsload.storage import Storage, multipart


def test_only_the_writer_that_saw_the_latest_version_replaces_it(place):
    storage, url = place.storage(), f"{place.url}/small.json"
    assert storage.swap(url, None, b"1") and not storage.swap(url, None, b"2")
    assert storage.swap(url, b"1", b"3") and not storage.swap(url, b"1", b"4")
    backend = storage._remote(url).backend(url)
    tag = backend.stat(url).tag
    assert backend.put_if(url, b"5", tag)
    assert not backend.put_if(url, b"6", tag) and not backend.put_if(url, b"7", None)
    assert storage.read_all(url) == b"5"


def test_s3_uploads_carry_checksums_in_parts_of_one_size(moto, monkeypatch):
    monkeypatch.setattr(multipart, "PART_SIZE", 4)
    calls = []

    def call(operation, url, **request):
        calls.append(request)
        return {"UploadId": "1", "ETag": "2"}

    policy = moto.storage()._remote(moto.url).backend(moto.url).policy
    for size in (3, 4 * 1100 + 1):
        upload = multipart.MultipartUpload("s3://b/k", call, policy)
        upload.write(bytes(size))
        upload.finish()
    sent = [request for request in calls if "Body" in request]
    assert sorted(len(request["Body"]) for request in sent) == [1, 3] + [4] * 1100
    for request in sent:
        assert base64.b64decode(request["ContentMD5"]) == hashlib.md5(request["Body"]).digest()


class FakeHub:
    def __init__(self, web):
        self.files, self.commits, self.refusals, self.url = {}, 0, [], web.url

    def __call__(self, request):
        path = unquote(request.path.partition("?")[0])
        if "/resolve/main/" in path:
            data = self.files.get(path.partition("/resolve/main/")[2])
            return (404, {}, b"") if data is None else (200, {"ETag": f'"{hash(data)}"'}, data)
        status, answer = self.answer(path, request.body)
        return status, {}, json.dumps(answer).encode()

    def answer(self, path, body):
        if "/tree/main" in path:
            folder = path.partition("/tree/main")[2].strip("/")
            names = [name for name in self.files if name.rpartition("/")[0] == folder]
            sizes = [{"path": name, "size": len(self.files[name])} for name in names]
            return 200, [entry | {"type": "file", "oid": "1"} for entry in sizes]
        if "/preupload/" in path:
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return 200, {"files": [file | mode for file in json.loads(body)["files"]]}
        if "/commit/" not in path:
            return 200, [] if "paths-info" in path else {"id": "org/set", "sha": self.sha}
        header, *lines = map(json.loads, body.splitlines())
        if header["value"].get("parentCommit", self.sha) != self.sha:
            return 412, {}
        if self.refusals:
            return self.refusals.pop(), {}
        for line in lines:
            if line["key"] == "file":
                self.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            else:
                del self.files[line["value"]["path"]]
        self.commits += 1
        return 200, {"commitUrl": f"{self.url}/datasets/org/set/commit/1", "commitOid": "1"}

    @property
    def sha(self):
        return f"{self.commits:040x}"


@pytest.fixture
def hub(web, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_XET", "1")
    web.intercept = FakeHub(web)
    return web.intercept, {"endpoint_url": web.url, "token": "hf_dummy", "backoff": 0.01}


def test_the_hub_gets_few_commits_and_a_conflict_is_tried_again(hub):
    server, options = hub
    server.refusals += [409, 409]
    url = "hf://datasets/org/set/train"
    pack(({"cls": n} for n in range(60)), url, shard_samples=1, storage_options=options)
    assert server.commits <= 10 and not [name for name in server.files if "journal" in name]
    assert len(list(Dataset(url, storage_options=options))) == 60


def test_the_time_for_a_hub_commit_grows_with_its_files(hub, monkeypatch):
    storage, url, limits = Storage(hub[1] | {"timeout": 1}), "hf://datasets/org/set/a.bin", []
    backend = storage._remote(url).backend(url)
    monkeypatch.setattr(backend, "call", lambda url, method, limit: limits.append(limit) or True)
    with storage.create(url) as file:
        file.write(bytes(20_000_000))
    assert limits == [11]


def test_cache_dir_also_caches_a_mounted_path(tmp_path, monkeypatch):
    from wdsload.storage.local import LocalFiles

    def read():
        return [s["bin"] for s in Dataset(tmp_path / "mount", cache_dir=tmp_path / "ssd")]

    pack(({"bin": bytes([n]) * 5000} for n in range(20)), tmp_path / "mount")
    first = read()
    with monkeypatch.context() as patch:
        patch.delattr(LocalFiles, "read_ranges")
        assert read() == first
    pack([{"bin": b"new"}], tmp_path / "mount", overwrite=True)
    assert read() == [b"new"]
