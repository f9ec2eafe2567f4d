import gzip
import json

import pytest

from tests.cli.commands import run, run_json
from tests.format.shards import (
    files_in,
    flip,
    make_samples,
    read,
    scan,
    tar_bytes,
    write_dataset,
    write_tar,
)
from wdsload import processes
from wdsload.format import ShardReader, open_catalog
from wdsload.packing.builders import builders_for
from wdsload.storage import Storage

A, B = make_samples(6, "a"), make_samples(4, "b")


def catalog(source):
    return open_catalog(source, Storage())


def test_verify_passes_sound_data_and_says_what_it_could_not_check(tmp_path):
    write_dataset(tmp_path / "a", A, B)
    assert run("verify", tmp_path / "a") == "OK: 10 samples in 2 shards.\n"
    assert "No checksums for 1 shard" in run("verify", write_tar(tmp_path / "b.tar", A))


def test_verify_lists_all_the_damage(tmp_path):
    shards = write_dataset(tmp_path, A, B, B, A)
    for row in (1, 4):
        flip(tmp_path / "part-0.tar", ShardReader(Storage()).members(shards[0], row)[1][1].offset)
    (tmp_path / "part-1.tar").write_bytes((tmp_path / "part-1.tar").read_bytes()[:2048])
    (tmp_path / "part-2.tar").unlink()
    report = run_json("verify", tmp_path, status=1)
    assert not report["ok"]
    assert [len(shard["problems"]) for shard in report["shards"]] == [2, 1, 1, 0]
    assert [shard["samples"] for shard in report["shards"]] == [4, 0, 0, 6]
    text = run("verify", tmp_path, status=1)
    for words in ("'a00001'", "'a00004'", "part-1.tar", "part-2.tar", "3 of 4 shards"):
        assert words in text


def test_verify_gives_json_even_if_the_source_does_not_open(tmp_path):
    assert "no .tar shards" in run_json("verify", tmp_path, status=1)["error"]


def test_split_keys_are_named(tmp_path):
    (tmp_path / "a.tar").write_bytes(tar_bytes([(n, b"") for n in ("0.a", "1.a", "0.b", "1.b")]))
    for command in ("verify", "index"):
        assert "split keys '0', '1'" in run(command, tmp_path, status=1)
    assert run_json("verify", tmp_path, status=1)["shards"][0]["split_keys"] == ["0", "1"]
    assert not (tmp_path / "shardindex.json").exists()


def test_a_repeated_key_is_not_a_split_key(tmp_path):
    write_tar(tmp_path / "a.tar", A + A)
    write_tar(tmp_path / "b.tar", A)
    assert "18 samples" in run("verify", tmp_path)


def test_index_gives_what_the_writer_gave(tmp_path):
    write_dataset(tmp_path, A, make_samples(1500, size=9), builders=builders_for())
    before = files_in(tmp_path)
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.tar")}
    for path in {tmp_path / name for name in before} - set(stamps):
        path.unlink()
    assert "1,506 samples in 2 shards" in run("index", tmp_path)
    assert files_in(tmp_path) == before
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps


def test_processes_give_what_threads_give(tmp_path, monkeypatch):
    write_tar(tmp_path / "in/a.tar", A)
    write_tar(tmp_path / "in/b.tar", B)
    run("index", tmp_path / "in", "-o", tmp_path / "threads", "-j", 2)
    monkeypatch.setattr(processes, "_WORTH_PROCESSES", 0)
    run("index", tmp_path / "in", "-o", tmp_path / "processes", "-j", 2)
    assert files_in(tmp_path / "threads") == files_in(tmp_path / "processes")
    assert "OK: 10 samples" in run("verify", tmp_path / "processes", "-j", 2)


def test_index_elsewhere_with_shards_of_one_name(tmp_path):
    paths = [write_tar(tmp_path / "a/0.tar", A), write_tar(tmp_path / "b/0.tar", B)]
    assert "--output" in run("index", *paths, status=1)
    for flags in ([], ["--force"]):
        run("index", *paths, "--output", tmp_path / "index", *flags)
        assert [read(shard) for shard in catalog(tmp_path / "index").shards] == [A, B]
        assert len(list((tmp_path / "index").glob("*.wdsidx"))) == 2
    assert list((tmp_path / "a").iterdir()) == paths[:1]


def test_compressed_shards_get_counts_and_checksums(tmp_path):
    data = write_tar(tmp_path / "a.tar", A).read_bytes()
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(data, 0))
    assert "front to back: 1 shard" in run("index", tmp_path)
    found = catalog(tmp_path)
    assert (found.counts.tolist(), found.sizes.tolist()) == ([6, 6], [len(data)] * 2)
    assert [found.seekable, *(shard.seekable for shard in found.shards)] == [False, True, False]
    assert scan(tmp_path) == A + A
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(data[:512] + b"!" + data[513:], 0))
    assert "fails its checksum" in run("verify", tmp_path, status=1)


def test_index_adds_to_an_index_and_keeps_its_facts(tmp_path):
    write_dataset(tmp_path, A, classes=["x"], shuffled=True, extra={"n": 1})
    run("index", tmp_path, "--force")
    assert catalog(tmp_path).shuffled
    assert "1 already" in run("index", write_tar(tmp_path / "new.tar", [("n", {"txt": b""})]))
    found = catalog(tmp_path)
    assert (found.counts.tolist(), found.fields) == ([6, 1], ["bin", "cls", "txt"])
    assert (found.classes, found.extra, found.shuffled) == (
        ["x"],
        {"n": 1, "shuffled": [[0, 1]]},
        False,
    )


@pytest.mark.parametrize("change", ["shard replaced", "shard removed", "index damaged"])
def test_a_change_is_accepted_only_with_force(tmp_path, change):
    write_dataset(tmp_path, A, A)
    if change == "shard replaced":
        write_tar(tmp_path / "part-1.tar", B)
    elif change == "shard removed":
        (tmp_path / "part-1.tar").unlink()
    else:
        flip(tmp_path / "shardindex.json", 0)
    assert "--force" in run("index", tmp_path, status=1)
    run("index", tmp_path, "--force")
    assert scan(tmp_path) == A + {"shard replaced": B, "index damaged": A}.get(change, [])


def test_force_restores_a_lost_sidecar(tmp_path):
    write_dataset(tmp_path, A, builders=builders_for())
    before = files_in(tmp_path)
    (tmp_path / "part-0.wdsidx").unlink()
    run("index", tmp_path, "--force")
    assert files_in(tmp_path) == before


def test_other_tools_files_are_not_lost(tmp_path):
    write_tar(tmp_path / "a.tar", A)
    (tmp_path / "sizes.json").write_text('{"a.tar": 1, "val.tar": 9}')
    (tmp_path / "shardindex.json").write_text('{"shardlist": [{"url": "a.tar", "nsamples": 6}]}')
    assert "another tool's index" in run("index", tmp_path, status=1)
    run("index", tmp_path, "--force")
    assert json.loads((tmp_path / "sizes.json").read_bytes()) == {"a.tar": 6, "val.tar": 9}


def test_index_refuses_damage_an_unfinished_pack_and_a_pipe(tmp_path):
    for name in ("a.tar", "b.tar"):
        (tmp_path / name).write_bytes(b"<html>")
    assert run("index", tmp_path, status=1).count("HTML") == 2
    (tmp_path / "wds-pack.journal").touch()
    assert "--resume" in run("index", tmp_path, status=1)
    assert "cannot be indexed" in run("index", "pipe:cat a.tar", status=1)


def test_counts_only_needs_counts_and_gives_way_to_a_full_index(tmp_path):
    write_tar(tmp_path / "0.tar", A)
    assert "without --counts-only" in run("index", tmp_path, "--counts-only", status=1)
    (tmp_path / "0_stats.json").write_text('{"successes": 6}', encoding="utf-8")
    assert "6 samples in 1 shard" in run("index", tmp_path, "--counts-only")
    assert catalog(tmp_path).counted_by == "shardindex.json"
    run("index", tmp_path)
    assert catalog(tmp_path).seekable
    assert "full index already" in run("index", tmp_path, "--counts-only", status=1)
