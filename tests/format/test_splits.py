"""Folders that timm or Energon divides into splits."""

import json
import re

import pytest

from tests.cli.commands import run
from tests.format.shards import make_samples, scan, write_tar
from tests.format.test_sources import catalog, timm
from wdsload.errors import UsageError

SHARDS = [make_samples(2, f"s{number}-") for number in range(5)]


def energon(root, splits, name="split.yaml"):
    for number, samples in enumerate(SHARDS):
        write_tar(root / f"parts/shard_{number:02d}.tar", samples)
    (root / ".nv-meta").mkdir()
    counts = {f"parts/shard_{number:02d}.tar": 2 for number in range(5)}
    (root / ".nv-meta/.info.json").write_text(json.dumps({"shard_counts": counts}), "utf-8")
    (root / ".nv-meta" / name).write_text(splits, "utf-8")


def offered(source):
    """The source that the refusal gives for each split."""
    with pytest.raises(UsageError, match="holds the splits") as refusal:
        catalog(source)
    return dict(re.findall(r"\n(\w+): (.*)", str(refusal.value)))


THREE = """\
exclude: [parts/shard_02.tar]
split_parts:
  train: ["parts/shard_{00..03}.tar"]
  val: [parts/shard_04.tar]
  test: []
"""


@pytest.mark.parametrize("indexed", [[], ["--counts-only"], ["--no-entry-points"]])
@pytest.mark.parametrize("form", ["", "parts"])
def test_energon_splits_are_refused_with_sources_that_work(tmp_path, form, indexed):
    energon(tmp_path, THREE)
    if indexed:
        run("index", tmp_path / form, *indexed)
    sources = offered(tmp_path / form)
    assert list(sources) == ["train", "val"]
    assert "{00..01}" in sources["train"]
    assert scan(sources["train"]) == SHARDS[0] + SHARDS[1] + SHARDS[3]
    assert scan(sources["val"]) == SHARDS[4]
    assert "OK: 10 samples" in run("verify", tmp_path / form)


@pytest.mark.parametrize("indexed", [False, True])
def test_energon_with_one_split_leaves_out_what_it_excludes(tmp_path, caplog, indexed):
    splits = {
        "split_parts": {"train": ["parts/shard_{00..02}.tar"]},
        "exclude": ["parts/shard_01.tar"],
    }
    energon(tmp_path, json.dumps(splits), "split.json")
    if indexed:
        run("index", tmp_path)
    assert scan(tmp_path) == SHARDS[0] + SHARDS[2]
    assert (catalog(tmp_path).counts.tolist(), catalog(tmp_path).seekable) == ([2, 2], indexed)
    assert "Leaving out 3 of the shards" in caplog.text


def test_an_index_elsewhere_that_mixes_splits_is_refused(tmp_path):
    energon(tmp_path / "root", THREE)
    assert "the splits train, val" in run(
        "index", tmp_path / "root", "-o", tmp_path / "index", status=1
    )


def test_energon_excluding_single_samples_is_refused(tmp_path):
    energon(
        tmp_path,
        "{split_parts: {train: ['parts/shard_{00..04}.tar']}, exclude: [parts/shard_01.tar/k7]}",
    )
    with pytest.raises(UsageError, match=r"single samples.*k7.*shard_\{00\.\.04\}\.tar"):
        catalog(tmp_path)


@pytest.mark.parametrize("text", ["split_parts: [", "split_parts: {a: ['{0..999999999}.tar']}"])
def test_an_unreadable_split_file_is_refused(tmp_path, text):
    energon(tmp_path, text)
    with pytest.raises(UsageError, match=r"split\.yaml cannot be read"):
        scan(tmp_path)


@pytest.mark.parametrize("indexed", [False, True])
def test_shards_named_for_different_splits_are_not_one_dataset(tmp_path, indexed):
    for name in ("in1k-train-000.tar", "in1k-train-001.tar", "in1k-validation-000.tar"):
        write_tar(tmp_path / name, [(name[:-4], {"txt": b""})])
    if indexed:
        run("index", tmp_path)
    with pytest.raises(UsageError, match=r"train: .*in1k-train-\{000..001\}.tar\nval: "):
        scan(tmp_path)
    assert len(scan(tmp_path / "*-train-*.tar")) == 2


@pytest.mark.parametrize("name", ["_info.json", "info.json"])
def test_timm_splits_are_not_mixed(tmp_path, name):
    write_tar(tmp_path / "x-train-00.tar", SHARDS[0])
    write_tar(tmp_path / "x-val-00.tar", SHARDS[1])
    info = timm(train={"x-train-00.tar": 2}, val={"x-val-00.tar": 2})
    (tmp_path / name).write_text(json.dumps(info), "utf-8")
    assert [scan(source) for source in offered(tmp_path).values()] == SHARDS[:2]


def test_an_info_json_that_is_not_timms_is_passed_over(tmp_path, caplog):
    write_tar(tmp_path / "0.tar", SHARDS[0])
    (tmp_path / "info.json").write_text('{"splits": ["train", "val"]}', "utf-8")
    assert (scan(tmp_path), caplog.text) == (SHARDS[0], "")
