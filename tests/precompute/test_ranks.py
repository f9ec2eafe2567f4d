"""precompute() on several ranks, and after it was stopped."""

import json
import os
import shutil

import pytest

from tests.precompute.data import SAMPLES, SHARD, Model, check, results_of
from tests.stream.data import write
from tests.stream.distributed.launch import torchrun
from wdsload import Dataset, ShardWriter, WdsloadError, pack, precompute


def stop_after(samples, dataset, dest):
    with pytest.raises(KeyboardInterrupt):
        precompute(dataset, Model(most=samples), dest, 10)


def test_killed_on_three_ranks_and_finished_on_two(data, tmp_path, new_place):
    bucket = new_place("minio")
    dests, options = [str(tmp_path / "result"), bucket.url], bucket.bucket.options
    arguments = data, json.dumps(options), *dests

    def all_wait():
        return len(list(tmp_path.glob("waiting-*"))) == 3

    torchrun(3, "precomputing", tmp_path, "wait", *arguments, kill_when=all_wait)
    for dest in dests:
        with pytest.raises(WdsloadError, match=r"done 60 of 120 samples \(3 of 6 shards\)"):
            Dataset(dest, storage_options=options)
    reports = torchrun(2, "precomputing", tmp_path, "finish", *arguments)
    for dest in dests:
        check(dest, storage_options=options)
        assert reports[dest] == [[*range(60, 80), *range(100, 120)], list(range(80, 100))]
    assert reports["samples on return"] == [SAMPLES, SAMPLES]
    assert reports["after an error"] == ["RuntimeError", "ZeroDivisionError"]


def test_ranks_one_after_another(data, tmp_path):
    seen = []
    for rank in (3, 0, 2, 1):
        if seen:
            with pytest.raises(WdsloadError, match=f"unfinished.* {len(seen)} of 120 samples"):
                Dataset(tmp_path)
        precompute(Dataset(data, rank=rank, world_size=4).decode(), model := Model(), tmp_path, 8)
        seen += model.seen
    assert sorted(seen) == list(range(SAMPLES))
    check(tmp_path)


def test_a_slurm_array_with_more_tasks_than_shards(data, tmp_path, monkeypatch):
    for name, value in {"MIN": 1, "MAX": 15, "STEP": 2, "COUNT": 8}.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
    counts = []
    for task in range(1, 16, 2):
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", str(task))
        precompute(Dataset(data).decode(), model := Model(), tmp_path)
        counts.append(len(model.seen))
    assert counts == [SHARD] * 6 + [0, 0]
    check(tmp_path)
    monkeypatch.setenv("SLURM_ARRAY_TASK_COUNT", "2")  # as after --array=1,15
    with pytest.raises(WdsloadError, match="not one range"):
        precompute(Dataset(data).decode(), Model(), tmp_path)


def test_a_second_call_does_only_what_is_left(data, tmp_path, caplog):
    dataset = Dataset(data).decode()
    stop_after(50, dataset, tmp_path)
    for unfinished in tmp_path, tmp_path / "shard-*.tar":
        with pytest.raises(WdsloadError, match=r"40 of 120 samples \(2 of 6 shards\)"):
            Dataset(unfinished)
    with pytest.raises(WdsloadError, match="unfinished"):
        Dataset(data).join(tmp_path)
    with pytest.raises(WdsloadError, match="results so far"):
        precompute(dataset, lambda batch: {"other": batch["cls"]}, tmp_path)
    precompute(dataset, model := Model(), tmp_path, 32)
    assert model.seen == list(range(40, SAMPLES))
    precompute(dataset, Model(most=0), tmp_path)
    assert "finished already" in caplog.text
    check(tmp_path)


def test_a_finished_shard_that_is_lost_is_made_again(data, tmp_path):
    dataset = Dataset(data).decode()
    stop_after(50, dataset, tmp_path)
    os.truncate(tmp_path / "shard-000001.tar", 100)
    with pytest.raises(WdsloadError, match="missing or damaged"):
        precompute(dataset, Model(), tmp_path)
    precompute(dataset, model := Model(), tmp_path)
    assert model.seen == list(range(20, 40))
    check(tmp_path)


def test_other_data_is_refused(data, tmp_path):
    dataset, result = Dataset(data).decode(), tmp_path / "result"
    changed = write(tmp_path / "changed", SAMPLES, SHARD, lambda n: {"txt": "new"})
    others = Dataset(changed).decode(), dataset.subset(indices=range(100))
    stop_after(50, dataset, result)
    for _ in ("unfinished", "finished"):
        for other in others:
            with pytest.raises(WdsloadError, match="other data"):
                precompute(other, Model(most=0), result)
        moved = shutil.copytree(data, tmp_path / "moved", dirs_exist_ok=True)
        precompute(Dataset(moved).decode(), Model(), result)
    check(result)
    with pytest.raises(WdsloadError, match="another dataset"):
        precompute(dataset, Model(), changed)
    (changed / "shardindex.json").unlink()
    with pytest.raises(WdsloadError, match="another dataset"):
        precompute(dataset, Model(), changed)


def test_other_writers_keep_off_an_unfinished_result(data, tmp_path):
    stop_after(50, Dataset(data).decode(), tmp_path)
    for append in False, True:
        with pytest.raises(WdsloadError, match="unfinished"):
            pack([{"cls": 1}], tmp_path, append=append)
        with pytest.raises(WdsloadError, match="unfinished"):
            ShardWriter(tmp_path, append=append)
    pack([{"cls": 1}], tmp_path, overwrite=True)
    assert len(Dataset(tmp_path)) == len(list(tmp_path.glob("*.tar"))) == 1


def test_two_programs_with_one_share(data, tmp_path):
    dataset = Dataset(data).decode()

    def overtaken(batch):
        if batch["cls"][0] == 0:
            precompute(dataset, Model(), tmp_path)
        return results_of(batch["cls"] + 1)

    with pytest.raises(WdsloadError, match="computing the same shards"):
        precompute(dataset, overtaken, tmp_path)
    check(tmp_path)
