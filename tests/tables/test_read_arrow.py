import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tools.bucket import Bucket
from wdsload import WdsloadError
from wdsload.storage import Storage
from wdsload.tables import read_arrow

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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "cp1252"])
def test_the_first_accent_may_come_late(tmp_path, encoding):
    path = tmp_path / "t.csv"
    path.write_text("key,text\n" + f"1,{'x' * 999}\n" * 1100 + "2,café\n", encoding=encoding)
    assert read_arrow(str(path))["text"][-1].as_py() == "café"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "key,a\n1,2\n3,4\n5,6,7\n8,9\n", "line 4: it has 3 cells"),
        ("t.jsonl", '{"a": 1}\n{"a": "x"}\n', "column a .* mixes"),
    ],
)
def test_a_fault_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(WdsloadError, match=message):
        read_arrow(str(tmp_path / name))
