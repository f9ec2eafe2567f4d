"""The commands take a saved view, as Dataset does."""

import pytest

import wdsload
from tests.cli.commands import run, run_json
from tests.format.shards import files_in


@pytest.fixture
def view(tmp_path):
    with wdsload.ShardWriter(tmp_path / "data", shard_samples=4) as writer:
        for number in range(10):
            writer.write({"__key__": f"k{number}", "cls": number % 3})
    rows = "".join(f"k{number},photo {number}\n" for number in range(10))
    (tmp_path / "captions.csv").write_text(f"key,caption\n{rows}", "utf-8")
    dataset = wdsload.Dataset(tmp_path / "data").where(lambda columns: columns["cls"] == 1)
    dataset.join(tmp_path / "captions.csv").save(tmp_path / "view")
    return tmp_path / "view"


def test_they_see_only_its_samples_with_what_it_joins(view, tmp_path):
    assert run("ls", view) == "".join(f"k{n}\tcls=1\tcaption=7\n" for n in (1, 4, 7))
    for budget in ("2kB", "1GB"):
        found = run_json("info", view, "--read", budget)
        assert (found["samples"], found["view_of"], list(found["labels"])) == (3, 10, ["1"])
    run("extract", view, tmp_path / "out", "--key", "k4")
    assert files_in(tmp_path / "out") == {"k4.cls": b"1", "k4.caption": b"photo 4"}
    assert "No sample has the key" in run("extract", view, tmp_path / "no", "--key", "k0", status=1)
    assert run_json("profile", view, "--batches", 2)["samples"] == 6
    assert "is a view" in run("index", view, status=1)


def test_verify_checks_its_own_files_too(view):
    assert "OK" in run("verify", view)
    (path,) = view.glob(".wdsload/*.selection")
    path.write_bytes(bytes(path.stat().st_size))
    assert "damaged" in run("verify", view, status=1)
