"""Changes of layout, bad samples and stuck functions, at the places where they are hardest."""

import io
import json
import tarfile
import threading
import time
import tracemalloc

import pytest

from tests.stream.data import numbers, saved, seen, write
from wdsload import Dataset, Loader, WdsloadError
from wdsload import transforms as T
from wdsload.stream.work import watchdog


def run(folder, ranks, size, state, steps=None, drop_last=True, set_epoch=False):
    """The samples of all ranks in one loop, or in its first steps; and the state after them."""
    samples = []
    for rank in range(ranks):
        dataset = numbers(folder, epoch_size=47, rank=rank, world_size=ranks).shuffle(6)
        loader = Loader(dataset, size, drop_last=drop_last)
        if state:
            loader.load_state_dict(state)
        if set_epoch:
            loader.set_epoch(state["epoch"])
        for step, (batch,) in enumerate(loader, 1):
            samples += batch.tolist()
            if step == steps:
                break
    return samples, saved(loader)


def test_short_epochs_go_on_where_they_stopped_on_any_layout(tmp_path):
    folder, samples, state = write(tmp_path, 400, 90), [], None
    for ranks, size, options in [
        (2, 5, {}),
        (2, 5, {}),
        (3, 6, {"set_epoch": True}),
        (1, 4, {"drop_last": False}),
        (2, 7, {"steps": 1}),
        (1, 10, {}),
        (4, 2, {}),
    ]:
        new, state = run(folder, ranks, size, state, **options)
        samples += new
    line = [n for (n,) in numbers(folder, epoch_size=len(samples)).shuffle(6)]
    assert sorted(samples) == sorted(line)


def test_a_resume_finishes_when_only_a_bad_sample_is_left(tmp_path):
    folder = write(tmp_path, 17, sample=lambda n: {"json": b"{" if n == 16 else b"1"})
    first = Loader(numbers(folder, on_error="skip"), 8)
    list(zip(range(2), first, strict=False))
    resumed = Loader(numbers(folder, on_error="skip", rank=0, world_size=2), 8)
    resumed.load_state_dict(saved(first))
    assert len(seen(resumed)) == 1 and resumed.padding.tolist() == [True]


@pytest.mark.parametrize("source", ["hundred", "unindexed"])
def test_repeats_behind_a_filter_are_spread_and_seeded(source, request):
    def fail_on_some(sample):
        assert int(sample["cls"]) % 4
        return sample

    def repeats(threads):
        dataset = Dataset(request.getfixturevalue(source), on_error="skip").select(bool)
        loader = Loader(dataset.map(fail_on_some), threads=threads)
        return [sample["__key__"] for sample in loader if sample["__padding__"]]

    assert len(repeats(0)) == 25 and len(set(repeats(0))) > 12
    assert repeats(0) == repeats(2)


@pytest.mark.parametrize("good", [0, 96])
def test_skips_after_the_last_batch_are_counted(hundred, good):
    def fail_late(sample):
        assert int(sample["cls"]) < good
        return sample

    loader = Loader(Dataset(hundred, on_error="skip").map(fail_late).select(bool), 8)
    assert len(list(loader)) == good // 8
    assert loader.stats()["skipped"] == 100 - good


def test_a_cut_shard_is_one_line_in_the_log(tmp_path, caplog):
    shard = sorted(write(tmp_path, 160, 80).glob("*.tar"))[0]
    shard.write_bytes(shard.read_bytes()[:5000])
    loader = Loader(numbers(tmp_path, on_error="skip").shuffle(), 8)
    assert len(seen(loader)) == 160
    assert loader.stats()["skipped"] > 70 and len(caplog.records) == 1


def test_compressed_shards_stay_within_the_buffer(tmp_path, caplog):
    for shard in range(4):
        with tarfile.open(tmp_path / f"{shard}.tar.gz", "w:gz", compresslevel=1) as tar:
            for number in range(shard * 60, shard * 60 + 60):
                member = tarfile.TarInfo(f"{number}.bin")
                member.size = 250_000
                tar.addfile(member, io.BytesIO(bytes([number]) * member.size))
    sizes = {f"{shard}.tar.gz": 60 for shard in range(4)}
    (tmp_path / "sizes.json").write_text(json.dumps(sizes), "utf-8")
    tracemalloc.start()
    try:
        loader = Loader(Dataset(tmp_path).shuffle(buffer="2MB"), 2, threads=0)
        pairs = [(b["__key__"][n], set(b["bin"][n][::999])) for b in loader for n in (0, 1)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert dict(pairs) == {str(number): {number} for number in range(240)}
    assert peak < 20 * 10**6  # of 60 MB
    assert "wdsload index" in caplog.text


@pytest.mark.parametrize("threads", [0, 2])
def test_a_stuck_function_is_named_with_its_sample_and_line(hundred, threads, monkeypatch, caplog):
    monkeypatch.setattr(watchdog, "STUCK_SECONDS", 0.2)

    def wait_for_warning(sample):
        deadline = time.monotonic() + 60
        while sample["cls"] == b"42" and "s00042" not in caplog.text:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return sample

    list(Loader(Dataset(hundred).subset(indices=[42]).map(wait_for_warning), 4, threads=threads))
    assert "sample 's00042' has been in map(wait_for_warning)" in caplog.text
    assert "in wait_for_warning" in caplog.text


def test_leaving_a_loop_does_not_wait_for_a_stuck_function(hundred):
    entered, release, returned = threading.Event(), threading.Event(), []

    def stick(sample):
        if sample["cls"] == b"5":
            entered.set()
            returned.append(release.wait(25))
        return sample

    with Loader(Dataset(hundred).map(stick), 4, threads=2) as loader:
        loop = iter(loader)
        next(loop)
        assert entered.wait(60)
    assert not returned
    release.set()


def test_a_view_does_not_replace_another_field(photos):
    with pytest.raises(WdsloadError, match="'cls' would replace a field"):
        next(iter(Dataset(photos).views("jpg", cls=(2, [T.CenterCrop(8)]))))
