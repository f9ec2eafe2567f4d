"""Two writers of one dataset, as real processes: each is refused, or its work is there."""

import multiprocessing
import os
import random
import signal
import time
from itertools import combinations_with_replacement

import pytest

import wdsload
from tests.storage.conftest import new_place  # noqa: F401
from tests.stream.data import SPAWNS
from wdsload import Dataset, ShardWriter, WdsloadError, pack
from wdsload.columns.adding import add_columns
from wdsload.commands.index.building import build_index
from wdsload.commands.verification import verify_shards
from wdsload.format import ShardReader, open_catalog
from wdsload.packing.builders import builders_for
from wdsload.storage import Storage

pytestmark = pytest.mark.skipif(SPAWNS, reason="needs fork")
KINDS = ["append", "writer", "add", "index", "overwrite"]


def samples(name, count=6):
    return [{"__key__": f"{name}{n}", "txt": name} for n in range(count)]


def keys(name):
    return {sample["__key__"] for sample in samples(name)}


def write(kind, name, url, options):
    storage, common = Storage(options), {"shard_samples": 2, "storage_options": options}
    if kind == "writer":
        with ShardWriter(url, append=True, **common) as writer:
            for sample in samples(name):
                writer.write(sample)
    elif kind == "add":
        add_columns(url, storage, {"key": sorted(keys("old")), name: [7] * 6})
    elif kind == "index":
        build_index(url, storage, builders=builders_for(), force=True, jobs=1)
    elif kind == "save":
        data = Dataset(url, storage_options=options)
        data.subset(indices=[len(name)]).save(f"{url}-view")
    else:
        pack(samples(name), url, jobs=1, **common, **{kind: True} if kind != "fresh" else {})


def jittered(seed, barrier, *job):
    """Pauses at random before each step that reads or changes the folder."""
    rng = random.Random(seed)
    for name in ("create", "swap", "delete", "list", "read_all"):

        def paused(*args, method=getattr(Storage, name)):  # noqa: B008
            time.sleep(rng.choice([0, 0, 0, 0.002, 0.01]))
            return method(*args)

        setattr(Storage, name, paused)
    barrier.wait()
    try:
        write(*job)
    except WdsloadError:
        os._exit(3)


def race(kinds, seed, url, options):
    """The names of the writers that reported success."""
    context = multiprocessing.get_context("fork")
    barrier, names = context.Barrier(2), ["a", "bb"]
    processes = [
        context.Process(target=jittered, args=(f"{seed}{name}", barrier, kind, name, url, options))
        for kind, name in zip(kinds, names, strict=True)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert {process.exitcode for process in processes} in ({0}, {0, 3})
    return {name: k for name, k, p in zip(names, kinds, processes, strict=True) if not p.exitcode}


@pytest.fixture(params=["disk", "minio"])
def folder(request, tmp_path, new_place):  # noqa: F811
    if request.param == "disk":
        return str(tmp_path), {}
    place = new_place("minio")
    return place.url, place.bucket.options


@pytest.mark.parametrize("kinds", combinations_with_replacement(KINDS, 2), ids="-".join)
def test_nothing_that_was_reported_as_done_is_lost(folder, kinds):
    root, options = folder
    for seed in range(int(os.environ.get("RACES", 1 if options else 2))):
        url = f"{root}/{seed}"
        pack(samples("old"), url, shard_samples=3, storage_options=options)
        done = race(kinds, seed, url, options)
        dataset = Dataset(url, storage_options=options)
        found = [sample["__key__"] for sample in dataset]
        appended = [name for name, kind in done.items() if kind in ("append", "writer")]
        if replaced := [name for name, kind in done.items() if kind == "overwrite"]:
            # Whatever had ended before it began is replaced, as it was told.
            possible = [
                keys(n).union(*map(keys, more)) for n in replaced for more in ([], appended)
            ]
            assert set(found) in possible
        else:
            assert set(found) == keys("old").union(*map(keys, appended))
            for name in (name for name, kind in done.items() if kind == "add"):
                assert (dataset.columns[name] == 7).sum() == 6
        assert len(found) == len(set(found)) == len(dataset.columns["bytes"])
        storage = Storage(options)
        verdicts = verify_shards(open_catalog(url, storage), ShardReader(storage), 1, bool)
        assert not [problem for verdict in verdicts for problem in verdict.problems]


@pytest.mark.parametrize("kinds", [("fresh", "fresh"), ("fresh", "writer"), ("writer", "writer")])
def test_two_writers_of_a_new_folder(folder, kinds):
    root, options = folder
    for seed in range(int(os.environ.get("RACES", 2))):
        done = race(kinds, seed, f"{root}/{seed}", options)
        found = [s["__key__"] for s in Dataset(f"{root}/{seed}", storage_options=options)]
        assert sorted(found) == sorted(key for name in done for key in keys(name))


@pytest.mark.parametrize("other", [*KINDS[:-1], "save"])
def test_a_view_is_saved_beside_any_writer(folder, other):
    root, options = folder
    pack(samples("old"), f"{root}/data", shard_samples=3, shuffle=False, storage_options=options)
    done = race(("save", other), 0, f"{root}/data", options)
    (name,) = (name for name, kind in done.items() if kind == "save")
    (sample,) = Dataset(f"{root}/data-view", storage_options=options)
    assert sample["__key__"] == f"old{len(name)}"


def test_an_overwrite_does_not_undo_an_append_that_ended_meanwhile(tmp_path):
    def slowly():
        yield from samples("new")
        pack(samples("more"), tmp_path, append=True)

    pack(samples("old"), tmp_path)
    with pytest.raises(WdsloadError, match="Another program changed the index"):
        pack(slowly(), tmp_path, overwrite=True)
    assert {sample["__key__"] for sample in Dataset(tmp_path)} == keys("old") | keys("more")


@pytest.mark.parametrize("again_from", [0, 40])
def test_a_killed_writer_keeps_its_whole_shards(tmp_path, again_from):
    def killed():
        with ShardWriter(tmp_path, shard_samples=10) as writer:
            for sample in samples("s", 45):
                writer.write(sample)
            os.kill(os.getpid(), signal.SIGKILL)

    process = multiprocessing.get_context("fork").Process(target=killed)
    process.start()
    process.join()
    with pytest.raises(WdsloadError, match="append=True"):
        Dataset(tmp_path)
    with wdsload.ShardWriter(tmp_path, shard_samples=10, append=True) as writer:
        assert writer.samples == 40
        for sample in samples("s", 50)[again_from:]:
            writer.write(sample)
    assert [s["__key__"] for s in Dataset(tmp_path)] == [f"s{n}" for n in range(50)]
    assert len(list(tmp_path.glob("*.tar"))) == 5 and not list(tmp_path.glob("*.journal"))
