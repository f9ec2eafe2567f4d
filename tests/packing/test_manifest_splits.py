"""A manifest's own splits are kept, and no file is on two sides."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.packing.files import samples, tree
from wdsload import WdsloadError, pack


@pytest.fixture
def manifest(src):
    tree(src, {f"{n}.jpg": str(n) for n in range(24)})
    return lambda *rows: tree(src, {"m.csv": "\n".join(rows)}) / "m.csv"


def files_in(folder):
    fields = (item for sample in samples(folder).values() for item in sample.items())
    return {data for name, data in fields if name.endswith(("jpg", "bin"))}


def test_a_split_column_is_honoured(manifest, out):
    path = manifest("image,Split", "0.jpg,test", "1.jpg,train", "2.jpg,Train", "1.jpg,train")
    with pytest.raises(WdsloadError, match="splits the manifest already, into train, test"):
        pack(path, out, split={"val": 0.5})
    pack(path, out)
    assert files_in(out / "train") == {b"1", b"2"} and files_in(out / "test") == {b"0"}
    assert json.loads(samples(out / "test")["0"]["json"]) == {"split": "test"}


def test_a_column_of_one_split_divides_nothing(manifest, out):
    pack(manifest("image,split", "0.jpg,train", "1.jpg,train"), out, split={"val": 0.5})
    assert len(samples(out / "val")) == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("./0.jpg,train", "line 4: .* shares a file with .*line 2 in val"),
        ("2.jpg,", "line 4: the column set is empty"),
        ("2.jpg,../up", "'../up', and a split's name"),
    ],
)
def test_a_faulty_split_is_named(manifest, out, row, message):
    path = manifest("image,set", "0.jpg,val", "1.jpg,train", row)
    with pytest.raises(WdsloadError, match=message):
        pack(path, out, columns={"set": "split"})


@pytest.mark.parametrize("group_by", [None, "site"])
@pytest.mark.parametrize("seed", range(3))
def test_rows_that_share_a_file_land_on_one_side(manifest, out, seed, group_by):
    pairs = [(n + a, n + b) for a, b in ((0, 1), (2, 3), (1, 2)) for n in range(0, 24, 4)]
    rows = [f"r{a}-{b},{a}.jpg,{b}.jpg,0.jpg,s{a // 8}-{a % 4}" for a, b in pairs]
    path = manifest("id,left,right,atlas,site", *rows)
    roles = {"atlas": "shared-file"}
    pack(path, out, split={"val": 0.3}, seed=seed, group_by=group_by, columns=roles)
    assert files_in(out / "train") & files_in(out / "val") == {b"0"}
    train, val = ({s["json"] for s in samples(out / name).values()} for name in ("train", "val"))
    assert len(samples(out / "val")) == 6 and not (group_by and train & val)


def test_embedded_copies_land_on_one_side(src, out):
    src.mkdir()
    images = [b"%d" % (n % 10) for n in range(50)]
    pq.write_table(pa.table({"image": images, "text": ["a"] * 50}), src / "m.parquet")
    pack(src / "m.parquet", out, split={"val": 0.2})
    assert len(files_in(out / "val")) == 2 and len(files_in(out / "train")) == 8
