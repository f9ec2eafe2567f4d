"""Packing to a bucket and training from it, through the public names."""

import gc
import json
import logging
import os
import traceback
import weakref
from pathlib import Path

import pytest
from click.testing import CliRunner

import wdsload
from examples import bucket as example
from tests.storage.test_pipe import python
from tests.storage.web import noise
from wdsload.cli.main import main as wdsload_command
from wdsload.cli.pack import main as pack_command
from wdsload.errors import NotFoundError, StorageError
from wdsload.storage import Storage, basename

COUNT = 120


def write(dest, options=None, seed=0, per_shard=40):
    with wdsload.ShardWriter(dest, shard_samples=per_shard, storage_options=options) as writer:
        for n in range(COUNT):
            writer.write({"__key__": f"{n:03}", "bin": noise(20_000, seed + n)})
    return [entry.url for entry in Storage(options).list(str(dest)) if entry.url.endswith(".tar")]


def loader_of(source, options=None, num_workers=0, **settings):
    dataset = wdsload.Dataset(source, storage_options=options, **settings)
    return wdsload.Loader(
        dataset.shuffle(30).to_tuple("__key__", "bin"), 8, num_workers=num_workers
    )


def epoch(loader):
    return [(list(keys), list(values)) for keys, values in loader]


def test_one_request_in_five_fails_and_the_batches_are_the_same(place, tmp_path):
    write(tmp_path, per_shard=20)
    write(place.url, place.bucket.options, per_shard=20)
    timeout = 5 if os.name == "nt" else 1  # under Wine, the server itself can take seconds
    loader = loader_of(place.url, place.options(timeout=timeout, retries=20, backoff=1e-6))
    assert len(loader) == COUNT // 8  # the first contact, which is given up early, has no faults
    place.proxy.configure(fault_rate=0.2, faults=["reset", "stall", "503", "short"], seed=1)
    local = loader_of(tmp_path)
    for _ in range(10):  # the draws depend on the prefix, which is random
        assert epoch(loader) == epoch(local)
        if sum(place.proxy.counters()["faults"].values()) >= 4:
            return
    pytest.fail("too few faults")


@pytest.mark.parametrize("indexed", [True, False])
def test_the_second_epoch_fetches_no_shard_data(moto, tmp_path, indexed):
    shards = write(moto.url, moto.bucket.options)
    direct = Storage(moto.bucket.options)
    for entry in direct.list(moto.url):
        if not indexed and entry.url not in shards:
            direct.delete(entry.url)
    loader = loader_of(moto.url, moto.options(), num_workers=2, cache_dir=tmp_path)
    for _ in range(2):
        assert len({key for keys, _ in epoch(loader) for key in keys}) == COUNT
        assert moto.proxy.bytes_sent(".tar") == sum(map(direct.size, shards))
    loader.close()


def test_a_dataset_rewritten_at_the_same_url(moto, tmp_path):
    direct = Storage(moto.bucket.options)
    for seed in (0, 1000):
        for entry in direct.list(moto.url):
            direct.delete(entry.url)
        write(moto.url, moto.bucket.options, seed)
        dataset = wdsload.Dataset(moto.url, storage_options=moto.options(), cache_dir=tmp_path)
        assert [s["bin"] for s in dataset] == [noise(20_000, seed + n) for n in range(COUNT)]


def test_a_shard_replaced_during_the_run_is_never_skipped(moto):
    shard = write(moto.url, moto.bucket.options)[1]
    loader = loader_of(moto.url, moto.options(), on_error="skip")
    epoch(loader)
    moto.put(basename(shard), bytes(moto.storage().size(shard)))
    with pytest.raises(StorageError, match=f"{shard} changed"):
        epoch(loader)


def test_a_gap_in_a_brace_range(moto, tmp_path):
    data = Storage().read_all(write(tmp_path)[0])
    for name in ("0.tar", "2.tar"):
        moto.put(name, data)
    with pytest.raises(NotFoundError, match=f"{moto.url}/1.tar"):
        epoch(loader_of(moto.url + "/{0..2}.tar", moto.options()))


@pytest.mark.parametrize("ranges", [True, False])
def test_a_signed_folder_on_a_web_server(web, tmp_path, caplog, ranges):
    caplog.set_level(logging.DEBUG)
    write(tmp_path)
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        web.put(f"train/{path.relative_to(tmp_path).as_posix()}", path.read_bytes())
    web.ranges = ranges
    web.intercept = lambda request: not request.path.endswith("?t=SECRET") and (403, {}, b"")
    source = f"{web.url}/train?t=SECRET"
    loader = loader_of(source)
    assert epoch(loader) == epoch(loader_of(tmp_path))
    shown = next(iter(wdsload.Dataset(source)))["__url__"]
    assert shown.startswith(f"{web.url}/train/")
    assert "SECRET" not in shown + json.dumps(loader.state_dict()) + caplog.text


def test_a_pipe_that_fails_midway(tmp_path):
    code = "out.write(open(sys.argv[1], 'rb').read(400000)); sys.exit(7)"
    source = f'{python(code)} "{write(tmp_path)[0]}" SECRET'
    seen = []
    with pytest.raises(StorageError, match="exit status 7") as caught:
        seen.extend(sample["__url__"] for sample in wdsload.Dataset(source, on_error="skip"))
    assert seen
    assert "SECRET" not in "".join([*seen, *traceback.format_exception(caught.value)])


def test_an_index_cannot_name_a_pipe(tmp_path):
    shard = {"url": f"pipe:echo > {tmp_path / 'ran'}", "nsamples": 1, "filesize": 10240}
    index = tmp_path / "shardindex.json"
    index.write_text(json.dumps({"wids_version": 1, "shardlist": [shard]}), encoding="utf-8")
    with pytest.raises(wdsload.WdsloadError, match="pipe"):
        list(wdsload.Dataset(index))
    assert not (tmp_path / "ran").exists()


def test_every_command_takes_a_bucket(moto, tmp_path):
    flags = [f"--storage-option={name}={value}" for name, value in moto.options().items()]

    def run(command, *arguments):
        result = CliRunner().invoke(command, [*map(str, arguments), *flags])
        assert result.exit_code == 0, result.output
        return result.output

    example.make_pictures(tmp_path / "pictures")
    run(pack_command, tmp_path / "pictures", moto.url, "--shard-samples=100")
    assert "192" in run(wdsload_command, "info", moto.url)
    assert "red/63" in run(wdsload_command, "ls", moto.url)
    run(wdsload_command, "verify", moto.url)
    run(wdsload_command, "extract", moto.url, tmp_path / "out")
    original = (tmp_path / "pictures/red/63.jpg").read_bytes()
    assert (tmp_path / "out/red/63.jpg").read_bytes() == original
    for entry in moto.storage().list(moto.url):
        if not entry.url.endswith(".tar"):
            moto.storage().delete(entry.url)
    run(wdsload_command, "index", moto.url)
    assert len(wdsload.Dataset(moto.url, storage_options=moto.options())) == 192


def test_the_example_learns():
    assert example.main() > 0.9


def test_loaders_that_are_left_early_leave_nothing_for_the_garbage_collector(moto):
    write(moto.url, moto.bucket.options)
    moto.proxy.configure(latency=0.02)  # so that reads are under way at the break
    storages = []
    gc.collect()
    gc.disable()
    try:
        for _ in range(8):
            loader = loader_of(moto.url, moto.options(), epoch_size=10 * COUNT)
            storages.append(weakref.ref(loader.dataset._recipe.sources[0].storage))
            for _ in loader:
                break
        del loader
        # Each holds sockets, and every frame that holds data holds one.
        assert [storage() for storage in storages[1:-1]] == [None] * 6
    finally:
        gc.enable()
