import random

import pytest

from tests.cli.commands import run, run_json
from tests.format.shards import RecordingStorage, make_samples, write_dataset, write_tar
from tests.packing.files import photos
from wdsload.commands.browsing import open_browser
from wdsload.commands.survey import survey

SORTED = [(f"k{i:04d}", {"bin": bytes(i % 5), "cls": b"%d" % (i >= 750)}) for i in range(1000)]
SHUFFLED = random.Random(0).sample(SORTED, len(SORTED))


def test_info_on_a_small_dataset_is_exact(tmp_path):
    write_dataset(tmp_path, SORTED[:400], SORTED[400:], classes=["cat", "dog"])
    found = run_json("info", tmp_path)
    assert (found["kind"], found["shards"], found["samples"]) == ("indexed", 2, 1000)
    assert found["bytes"] == sum(path.stat().st_size for path in tmp_path.glob("*.tar"))
    assert found["fields"]["bin"] == {"samples": 1000, "smallest": 0, "largest": 4, "total": 2000}
    assert found["labels"] == {"cat": 750, "dog": 250}
    text = run("info", tmp_path)
    assert "grouped by label" in text
    assert ["cat", "750", "75.0%"] in [line.split()[:3] for line in text.splitlines()]


@pytest.mark.parametrize("budget", ["300kB", "1GB"])
@pytest.mark.parametrize(("samples", "words"), [(SORTED, "grouped"), (SHUFFLED, "well shuffled")])
def test_info_tells_how_well_data_is_shuffled(tmp_path, samples, words, budget):
    write_dataset(tmp_path, samples)
    assert words in run("info", tmp_path, "--read", budget)


def test_info_reads_a_bounded_part_from_all_over(tmp_path):
    (shard,) = write_dataset(tmp_path, SORTED)
    storage = RecordingStorage()
    found = survey(open_browser(tmp_path, storage, 10**9), 100_000)
    assert sum(stop - start for url, start, stop in storage.reads if url == shard.url) <= 100_000
    assert (found.samples, set(found.labels)) == (1000, {"0", "1"})


def test_info_without_an_index(tmp_path):
    write_tar(tmp_path / "a.tar", SORTED)
    part = run_json("info", tmp_path, "--read", "50kB")
    assert (part["kind"], part["samples"]) == ("uncounted", None)
    assert 0 < part["samples_read"] < 60
    assert run_json("info", tmp_path, "--read", "50kB", "--all")["samples"] == 1000
    (tmp_path / "sizes.json").write_text('{"a.tar": 1000}')
    assert "counts from sizes.json" in run("info", tmp_path)


def test_info_shortens_many_labels_and_copes_with_no_samples(tmp_path):
    write_dataset(tmp_path / "a", [(f"k{i}", {"cls": b"%d" % i}) for i in range(100)])
    assert "(88 more)" in run("info", tmp_path / "a")
    write_dataset(tmp_path / "b", [])
    assert run_json("info", tmp_path / "b", "--read", "1")["samples"] == 0


def test_info_shows_each_split_of_what_wdsload_pack_wrote(tmp_path):
    run("pack", photos(tmp_path / "photos"), tmp_path / "data", "--split", "test=0.25")
    splits = run_json("info", tmp_path / "data")["splits"]
    assert {name: found["samples"] for name, found in splits.items()} == {"train": 18, "test": 6}
    assert "Split    test\nSamples  6\n" in run("info", tmp_path / "data")


def test_ls_is_the_same_with_and_without_an_index(tmp_path):
    samples = make_samples(5)
    (shard,) = write_dataset(tmp_path / "a", samples)
    path = write_tar(tmp_path / "b/0.tar", samples)
    lines = [f"{key}\tbin={len(fields['bin'])}\tcls=1" for key, fields in samples]
    assert run("ls", tmp_path / "a").splitlines() == run("ls", path).splitlines() == lines
    assert run("ls", path, "-n", 2).splitlines() == lines[:2]
    assert run("ls", "--shards", tmp_path / "a") == f"{shard.url}\t5\t{shard.size}\n"
