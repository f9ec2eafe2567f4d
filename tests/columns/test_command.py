"""wdsload columns"""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import wdsload
from tests.cli.commands import run, run_json
from tests.columns.data import columns_of, key, write
from wdsload.storage import quoted


@pytest.fixture
def data(tmp_path):
    return write(tmp_path / "data", 30, shard_samples=8)


def text_file(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def test_shows_each_column(data):
    lines = {line.split()[0]: line for line in run("columns", data).splitlines() if line}
    assert "30 samples, 5 columns" in lines["30"]
    assert "0 to 0.9, median 0.4" in lines["score"] and "█" in lines["score"]
    assert "'c' (15), 'b' (10), 'a' (5)" in lines["group"]
    cls = run_json("columns", data)["columns"]["cls"]
    assert (cls["type"], cls["min"], cls["max"], sum(cls["histogram"])) == ("int", 0, 29, 30)


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl"])
def test_adds_by_key_and_reports_what_does_not_match(data, tmp_path, kind):
    rows = [{"key": key(n), "clip": n / 4} for n in range(32, 1, -1)]
    path = tmp_path / f"scores.{kind}"
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif kind == "csv":
        text_file(path, "key,clip\n" + "".join(f"{r['key']},{r['clip']}\n" for r in rows))
    else:
        text_file(path, "".join(json.dumps(row) + "\n" for row in rows))
    shards = {file: file.read_bytes() for file in data.glob("shard-*")}
    output = run("columns", data, "--add", path)
    assert "Added clip to 28 samples" in output
    assert "null: 2 keys ('s00000', 's00001')" in output
    assert "left out: 3 keys ('s00032', 's00031', 's00030')" in output
    np.testing.assert_equal(columns_of(data)["clip"], [np.nan] * 2 + [n / 4 for n in range(2, 30)])
    assert shards == {file: file.read_bytes() for file in shards}
    run("verify", data)


def test_added_columns_outlive_indexing_and_change_no_saved_state(data, tmp_path):
    state = wdsload.Loader(wdsload.Dataset(data).shuffle(), 4).state_dict()
    table = text_file(tmp_path / "a.csv", f"id,score,new\n{key(3)},7,8\n")
    assert "no column 'key'" in run("columns", data, "--add", table, status=1)
    assert "'score' already" in run("columns", data, "--add", table, "--on", "id", status=1)
    run("columns", data, "--add", table, "--on", "id", "--replace")
    run("columns", data, "--add", text_file(tmp_path / "b.csv", f"key,more\n{key(20)},x\n"))
    run("index", data, "--force")
    columns = columns_of(data)
    assert (columns["score"][3], columns["new"][3], columns["more"][20]) == (7, 8, "x")
    assert np.isnan(columns["score"]).sum() == 29
    wdsload.Loader(wdsload.Dataset(data).shuffle(), 4).load_state_dict(state)


def test_keys_that_lost_their_leading_zeros_match(tmp_path):
    write(tmp_path / "data", [{"__key__": f"{n:06d}", "cls": n} for n in range(12)])
    pq.write_table(pa.table({"key": range(11, -1, -1), "x": range(12)}), tmp_path / "t.parquet")
    run("columns", tmp_path / "data", "--add", tmp_path / "t.parquet")
    assert columns_of(tmp_path / "data")["x"].tolist() == list(range(11, -1, -1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("key,x\ns00001,1\ns00001,2\n", "1 key ('s00001') more than once"),
        ("key,x\ns00001.jpg,1\n", "No key matches"),
    ],
)
def test_a_bad_table_changes_nothing(data, tmp_path, text, message):
    before = sorted(data.rglob("*"))
    assert message in run("columns", data, "--add", text_file(tmp_path / "t.csv", text), status=1)
    assert sorted(data.rglob("*")) == before


def test_a_refusal_shows_the_command_that_settles_it(data, tmp_path):
    table = tmp_path / "t.csv"
    table.write_bytes(f"id;views;note\n{key(0)};1.200;thé\n{key(1)};950;\n".encode("cp1252"))
    arguments = ["columns", data, "--add", table, "--on", "id"]
    for flags in (["--encoding", "cp1252"], ["--type", "views=decimal-comma"]):
        output = run(*arguments, status=1)
        arguments += flags
        assert " ".join(["wdsload", *(quoted(str(word)) for word in arguments)]) in output
    run(*arguments)
    assert columns_of(data)["views"][:2].tolist() == [1200, 950]
    assert columns_of(data)["note"][0] == "thé"
