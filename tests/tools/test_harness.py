import pytest

from tools.bench import report
from tools.bench.harness import Row, Setup, at_least, at_most, compare, interleave, skipped


def test_rounds_take_turns_and_warm_ups_are_dropped():
    calls = []

    def contender(name):
        return lambda: calls.append(name) or len(calls)

    results = interleave({name: contender(name) for name in "abc"}, rounds=2)
    assert "".join(calls) == "abc" + "bca" + "cab"
    assert results == {"a": [6, 8], "b": [4, 9], "c": [5, 7]}


def test_ratios_are_taken_round_by_round():
    row = compare("x", [10, 40, 90], [10, 10, 45], "things/s", at_least(2))
    assert (row.values, row.value, row.status) == ([1, 4, 2], 2, "met")
    assert row.detail == "40 against 10 things/s"
    assert compare("x", [1], [3], "s", lower_is_better=True).value == 3


def test_the_table_gives_each_status():
    rows = [
        Row("slow", [1.0, 2.499, 3.0], "x", at_least(2.5)),
        Row("lean", [1234.5], "MB", at_most(2000)),
        skipped("absent", "not installed", at_least(1)),
    ]
    assert report.table(rows).splitlines()[2:] == [
        "| slow | 2.5x | 1 to 3 | at least 2.5x | MISSED |  |",
        "| lean | 1,234 MB |  | at most 2000 MB | met |  |",
        "| absent |  |  | at least 1x | skipped | not installed |",
    ]


def test_saved_results_merge(tmp_path):
    path, setup = tmp_path / "results.json", Setup(tmp_path)
    kept, new = [Row("a", [1.0], "s", at_most(2))], [Row("b", [3.0])]
    report.save(path, "first", kept, setup)
    report.save(path, "second", [Row("b", [2.0])], setup)
    report.save(path, "second", new, setup)
    assert report.load(path) == {"first": kept, "second": new}


def test_half_made_data_is_made_again(tmp_path):
    def broken(folder):
        (folder / "half").touch()
        raise OSError

    setup = Setup(tmp_path)
    with pytest.raises(OSError):
        setup.cached("data", broken)
    folder = setup.cached("data", lambda folder: (folder / "whole").touch())
    assert setup.cached("data", broken) == folder
    assert [path.name for path in folder.iterdir()] == ["whole"]
