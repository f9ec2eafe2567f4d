"""Opening and reading over the network: what it finds, and how few requests it takes."""

import json

import numpy as np
import pytest

from tests.cli.commands import run
from tests.format.shards import make_samples, members_of, read, scan, tar_bytes, write_dataset
from tests.storage.web import WebServer
from tools.bucket import Bucket
from wdsload.errors import DamageError, DeniedError, NotFoundError
from wdsload.format import open_catalog
from wdsload.storage import Storage

A, B = make_samples(3, "a"), make_samples(2, "b")
TAR = tar_bytes(members_of(A))


@pytest.fixture
def web():
    with WebServer() as server:
        yield server


@pytest.mark.parametrize("form", ["d", "d/", "d/shardindex.json", "d/part-{0..1}.tar"])
def test_an_indexed_dataset_opens_in_one_request(web, tmp_path, form):
    write_dataset(tmp_path, A, B)
    for path in tmp_path.glob("[!.]*"):
        web.put(f"d/{path.name}", path.read_bytes())
    catalog = open_catalog(f"{web.url}/{form}?token=secret", Storage())
    assert len(web.requests) == 1
    assert catalog.fingerprint == open_catalog(tmp_path, Storage()).fingerprint
    assert [read(shard) for shard in catalog.shards] == [A, B]
    assert all(path.endswith("?token=secret") for _, path, _ in web.requests)
    assert "secret" not in run("ls", "--shards", f"{web.url}/{form}?token=secret")


def test_shards_open_where_all_else_is_refused(web):
    """As on S3 without permission to list, and with a signature for each object."""
    urls = [web.put(f"d/{i}.tar", TAR) + f"?signature={i}" for i in range(20)]
    web.intercept = lambda r: None if r.path.partition("?")[0] in web.files else (403, {}, b"")
    assert open_catalog(urls, Storage()).counts is None
    assert len(web.requests) < len(urls) + 10
    assert scan(urls[0]) == scan(web.put("d/no-suffix", TAR)) == A
    with pytest.raises(DeniedError):
        open_catalog(f"{web.url}/d", Storage())


def test_counts_and_gaps_without_listing(web):
    web.put("d/0.tar", TAR)
    web.put("d/sizes.json", json.dumps({"0.tar": 3}).encode())
    catalog = open_catalog(f"{web.url}/d", Storage())
    assert (catalog.counts.tolist(), catalog.sizes.tolist()) == ([3], [len(TAR)])
    with pytest.raises(NotFoundError, match=r"d/1\.tar"):
        open_catalog(f"{web.url}/d/{{0..1}}.tar", Storage())


@pytest.mark.parametrize(
    "answer",
    [(400, {}, b"bad request"), (405, {}, b""), (200, {}, b"\n<!DOCTYPE html><p>Welcome</p>")],
)
def test_an_optional_file_that_cannot_be_had_is_absent(web, answer, caplog):
    url = web.put("d/0.tar", TAR)
    web.intercept = lambda request: None if request.path in web.files else answer
    assert scan(url) == A
    web.put("d/sizes.json", b'{"0.tar": 3}')
    assert open_catalog(f"{web.url}/d", Storage()).counts.tolist() == [3]
    assert not caplog.records
    web.put("d/shardindex.json", b'{"wdsload": {"version": 1}, "shardlist": [')
    with pytest.raises(DamageError, match=r"shardindex\.json is damaged"):
        scan(url)


def many_shards(web, counted_by):
    for i in range(250):
        web.put(f"d/{i:03d}.tar", bytes(10240 + 512 * i))
        if counted_by == "img2dataset":
            web.put(f"d/{i:03d}_stats.json", b'{"successes": 3}')
    if counted_by == "sizes.json":
        web.put("d/sizes.json", json.dumps({f"{i:03d}.tar": 3 for i in range(250)}).encode())
    return f"{web.url}/d/{{000..249}}.tar"


def test_sizes_can_wait_until_their_shards_are_wanted(web, caplog):
    catalog = open_catalog(many_shards(web, "sizes.json"), Storage(), lazy_sizes=True)
    assert len(web.requests) < 25
    web.requests.clear()
    assert catalog.true_sizes(np.array([100, 100, 0])).tolist() == [61440, 61440, 10240]
    assert (len(web.requests), caplog.text) == (1, "")
    assert catalog.true_sizes().tolist() == [10240 + 512 * i for i in range(250)]


def test_counts_that_must_be_gathered_can_be_gathered_once(web, tmp_path, caplog):
    source = many_shards(web, "img2dataset")
    slow = open_catalog(source, Storage(), lazy_sizes=True)
    (hint,) = caplog.records
    assert "wdsload index --counts-only" in hint.message
    assert "750 samples in 250" in run("index", source, "--counts-only", "--output", tmp_path)
    web.requests.clear()
    quick = open_catalog(tmp_path, Storage())
    assert not web.requests
    assert quick.fingerprint == slow.fingerprint  # so saved states still load
    assert quick.sizes.tolist() == [10240 + 512 * i for i in range(250)]


def test_a_read_only_source_is_indexed_elsewhere(web, tmp_path):
    url = web.put("a b.tar", TAR).replace(" ", "%20")
    assert "--output" in run("index", url, status=1)
    run("index", url, "--output", tmp_path)
    assert read(open_catalog(tmp_path, Storage()).shards[0]) == A


def test_an_indexed_read_only_source_gets_its_attachments_elsewhere(web, tmp_path):
    write_dataset(tmp_path / "d", A, B, classes=["x"], shuffled=True)
    for path in (tmp_path / "d").glob("[!.]*"):
        web.put(f"d/{path.name}", path.read_bytes())
    assert "--output" in run("index", f"{web.url}/d", status=1)
    run("index", f"{web.url}/d", "--output", tmp_path / "index")
    old, new = (open_catalog(tmp_path / name, Storage()) for name in ("d", "index"))
    assert (new.fingerprint, new.classes, new.shuffled) == (old.fingerprint, ["x"], True)
    assert all(shard.attachments for shard in new.shards)


def test_the_commands_on_a_bucket(tmp_path):
    with Bucket("moto") as bucket:
        flags = [f"--storage-option={key}={value}" for key, value in bucket.options.items()]
        storage, url = Storage(bucket.options), f"{bucket.url}/data/train"
        with storage.create(f"{url}/0.tar") as file:
            file.write(TAR)
        assert "3 samples in 1 shard" in run("index", url, *flags)
        assert run("verify", url, *flags) == "OK: 3 samples in 1 shard.\n"
        assert "counts and checksums" in run("info", f"{url}/*.tar", *flags)
        assert "several datasets: train" in run("ls", f"{bucket.url}/data", *flags, status=1)
        run("extract", url, f"{bucket.url}/out", *flags)
        assert storage.read_all(f"{bucket.url}/out/a00002.bin") == A[2][1]["bin"]
