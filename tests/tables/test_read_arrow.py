import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cli.commands import run
from tools.bucket import Bucket
from wdsload import Dataset, WdsloadError, pack
from wdsload.storage import Storage
from wdsload.tables import holds_table, read_arrow

CSV = "Key;Score;ok;caption\n7;0,5;true;猫\n10;NA;false;\n"
ROWS = [
    {"Key": 7, "Score": 0.5, "ok": True, "caption": "猫"},
    {"Key": 10, "Score": None, "ok": False, "caption": None},
]
EXPECTED = [row | {"Key": str(row["Key"])} for row in ROWS]


def test_every_format_gives_the_same_typed_columns(tmp_path):
    (tmp_path / "t.csv").write_text(CSV, encoding="utf-8")
    (tmp_path / "t.json").write_text(json.dumps(ROWS), encoding="utf-8")
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "t.parquet")
    for path in tmp_path.iterdir():
        assert read_arrow(str(path), text=["key"]).to_pylist() == EXPECTED


def test_a_table_in_a_bucket():
    with Bucket() as bucket:
        storage, url = Storage(bucket.options), f"{bucket.url}/t.csv"
        with storage.create(url) as file:
            file.write(CSV.encode())
        assert read_arrow(url, storage, text=["key"]).to_pylist() == EXPECTED
        for n, row in enumerate(ROWS):
            pq.write_table(pa.Table.from_pylist([row]), data := pa.BufferOutputStream())
            with storage.create(f"{bucket.url}/parts/{n}.parquet") as file:
                file.write(data.getvalue().to_pybytes())
        assert holds_table(f"{bucket.url}/parts", storage)
        assert read_arrow(f"{bucket.url}/parts", storage, text=["key"]).to_pylist() == EXPECTED


def test_the_first_accent_may_come_late(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("key,text\n" + f"1,{'x' * 999}\n" * 110 + "2,café\n", encoding="cp1252")
    with pytest.raises(WdsloadError, match="line 112: this is not UTF-8"):
        read_arrow(str(path))
    assert read_arrow(str(path), encoding="cp1252")["text"][-1].as_py() == "café"


@pytest.mark.parametrize("padding", range(65523, 65530))
def test_a_character_or_line_end_may_cross_blocks(tmp_path, padding):
    (path := tmp_path / "t.csv").write_bytes(f'text\r\n"{"x" * padding}猫\r\n"""\r\nb'.encode())
    assert read_arrow(str(path))["text"].to_pylist() == ["x" * padding + '猫\n"', "b"]


@pytest.mark.parametrize("name", ["parts", "parts/*.parquet", "parts/p{0..1}.parquet"])
def test_several_parquet_files_are_one_table(tmp_path, name):
    pack(({"__key__": str(row["Key"]), "cls": 0} for row in ROWS), tmp_path / "data")
    (folder := tmp_path / "parts").mkdir()
    (folder / "_SUCCESS").touch()
    for n, row in enumerate(ROWS):
        pq.write_table(pa.Table.from_pylist([row]), folder / f"p{n}.parquet")
    joined = Dataset(tmp_path / "data").join(tmp_path / name)
    assert {sample["__key__"]: sample["ok"] for sample in joined} == {"7": True, "10": False}
    assert "to 2 samples" in run("columns", tmp_path / "data", "--add", tmp_path / name)
    pq.write_table(pa.table({"key": [3], "other": [1]}), folder / "p1.parquet")
    with pytest.raises(WdsloadError, match="has the column caption"):
        read_arrow(str(tmp_path / name))


def test_parquet_beside_shards_is_no_table(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "0.parquet")
    (tmp_path / "0.tar").touch()
    assert not holds_table(str(tmp_path), Storage())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "key,a\n1,2\n3,4\n5,6,7\n8,9\n", "line 4: .* this one has 3"),
        ("t.jsonl", '{"a": 1}\n{"a": [2]}\n', "column a .* mixes"),
        ("t.csv", "key,a\n1,2\n3\n5,x\n", "(?s)line 4: .*'x' is no number.*line 3: "),
    ],
)
def test_a_fault_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(WdsloadError, match=message):
        read_arrow(str(tmp_path / name))


def test_one_text_among_numbers_is_a_stray_however_common(tmp_path):
    (path := tmp_path / "t.csv").write_text("key,grade\na,1\nb,?\nc,?\n")
    with pytest.raises(WdsloadError, match=r"line 3.*'\?' is no number"):
        read_arrow(str(path))
