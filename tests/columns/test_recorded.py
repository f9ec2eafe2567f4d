"""The columns that packing and indexing record, and how they read back."""

import json
import shutil
import tarfile
from io import BytesIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import wdsload
from tests.cli.commands import run as command
from tests.columns.data import columns_of, key, write
from tests.transforms.pictures import encoded, picture
from wdsload.errors import DamageError, UsageError, WdsloadError


def listed(values):
    return [None if value != value else value for value in values.tolist()]


def test_what_is_recorded(tmp_path):
    entries = {"score": 0.5, "ok": True, "lang": "de", "tags": ["a"], "box": {"x": 1}}
    photo = encoded(picture(40, 48))
    write(tmp_path, [{"cls": 7, "json": entries, "jpg": photo, "npy": np.zeros((9, 2))}])
    with tarfile.open(next(tmp_path.glob("*.tar"))) as tar:
        size = sum(member.size for member in tar)
    found = {name: listed(values)[0] for name, values in columns_of(tmp_path).items()}
    measured = {"key": key(0), "bytes": size, "cls": 7, "width": 48, "height": 40, "length": 9}
    assert found == measured | {"shape": "9x2", "score": 0.5, "ok": True, "lang": "de"}


def test_several_images_are_named_by_field_and_json_never_hides_a_measure(tmp_path):
    images = {"jpg": encoded(picture(40, 48)), "seg.png": np.zeros((5, 6), np.uint8)}
    write(tmp_path, [{**images, "json": {"bytes": "many", "jpg.width": 1, "key": "other"}}])
    columns = columns_of(tmp_path)
    assert [columns[name][0] for name in ("jpg.width", "seg.png.width", "key")] == [48, 6, key(0)]
    assert [columns[f"json.{name}"][0] for name in ("bytes", "jpg.width", "key")] == [
        "many",
        1,
        "other",
    ]
    assert columns["width"][0] == 48


@pytest.mark.parametrize("per_shard", [1, 4])
def test_a_columns_name_does_not_depend_on_a_samples_other_fields(tmp_path, per_shard):
    photo, mask = encoded(picture(40, 48)), np.zeros((5, 6), np.uint8)
    samples = [
        {"jpg": photo},
        {"jpg": photo, "png": mask},
        {"jpg": photo, "seg.png": mask},
        {"json": {"width": 9}},
    ]
    wdsload.pack(samples, tmp_path, shuffle=False, shard_samples=per_shard, plain="seg")
    columns = columns_of(tmp_path)
    assert listed(columns["jpg.width"]) == [48, 48, 48, None]
    assert listed(columns["seg.png.width"]) == [None, None, 6, None]
    assert listed(columns["json.width"]) == [None, None, None, 9]


@pytest.mark.parametrize("shard_samples", [1, 2, 9])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 2, 3], np.int64),
        ([1, 0.5, 3], float),
        ([None, 2, 3], float),
        ([1, None, None], float),
        ([True, False, True], bool),
        ([True, None, False], object),
        (["007", None, ""], object),
        ([0.5, "N/A", "0.5", None, 3], object),
        ([1, True, 0], object),
        ([1, 2**64 - 1, 3], np.uint64),
        ([-1, 2**64 - 1, 10**30], object),
        ([2**60 + 1, None, 1], object),
        ([2**60 + 1, 0.5, 1], object),
    ],
)
def test_values_read_back_as_written(tmp_path, values, dtype, shard_samples):
    write(tmp_path, [{"json": {"x": value, "y": 0}} for value in values], shard_samples)
    found = columns_of(tmp_path)["x"]
    assert found.dtype == dtype and listed(found) == values
    assert [type(v) is bool for v in found.tolist()] == [type(v) is bool for v in values]


def test_odd_samples_are_packed_and_get_nulls(tmp_path):
    samples = [
        {"json": b"{broken", "cls": b"3 ", "jpg": b"no image"},
        {"json": b"[1, 2]", "cls": b"cat"},
        {"json": json.dumps({"text": "x" * 5000, "nan": float("nan"), "lone": "\ud800"}).encode()},
        {"json": {"text": "short"} | {f"c{n}": n for n in range(1000)}},
    ]
    columns = columns_of(write(tmp_path, samples))
    assert listed(columns["cls"]) == [3, "cat", None, None]
    assert listed(columns["text"]) == [None, None, None, "short"]
    assert len(columns) == 1005 and "width" not in columns
    assert listed(columns["c999"]) == [None, None, None, 999]


def test_other_tools_read_the_files(tmp_path):
    write(tmp_path, 25, shard_samples=10)
    table = pq.read_table(sorted(tmp_path.glob(".wdsload/*.columns.parquet")))
    assert table["key"].to_pylist() == list(map(key, range(25)))
    assert table["score"].to_pylist() == columns_of(tmp_path)["score"].tolist()


def test_a_range_reads_only_its_shards(tmp_path):
    write(tmp_path, 40, shard_samples=10)
    files = sorted(tmp_path.glob(".wdsload/*.columns.parquet"))
    files[0].unlink(), files[3].unlink()
    assert columns_of(tmp_path).read("cls", 12, 30).tolist() == list(range(12, 30))
    with pytest.raises(WdsloadError, match=r"columns.parquet is in the index, but missing"):
        columns_of(tmp_path)["cls"]


@pytest.mark.parametrize("noise", [0, 2000])  # a small file is read whole, a large one in ranges
def test_columns_of_another_version_of_the_shard_are_an_error(tmp_path, noise):
    texts = [np.random.default_rng(n).bytes(noise).hex() for n in range(200)]
    for name, word in (("a", "old"), ("b", "new")):
        write(tmp_path / name, [{"txt": word, "json": {"t": t, "n": 1}} for t in texts])
    old, new = (next(tmp_path.glob(f"{name}/.wdsload/*.parquet")) for name in "ab")
    assert columns_of(tmp_path / "b")["t"].tolist() == texts
    good = new.read_bytes()
    shutil.copy(old, new)
    with pytest.raises(DamageError, match="another version"):
        columns_of(tmp_path / "b")["n"]
    middle = len(good) // 2
    new.write_bytes(good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :])
    with pytest.raises(DamageError, match="wdsload index"):
        columns_of(tmp_path / "b")["t"]


def test_index_adds_columns_and_uses_img2datasets_table(tmp_path):
    with tarfile.open(tmp_path / "00000.tar", "w") as tar:
        for name in ("000002", "000000"):
            member = tarfile.TarInfo(f"{name}.txt")
            member.size = 1
            tar.addfile(member, BytesIO(b"x"))
    rows = {"key": ["000000", "000001", "000002"], "similarity": [0.25, 0.5, 0.75]}
    rows |= {"status": ["success", "failed_to_download", "success"], "error": [None, "404", None]}
    pq.write_table(pa.table(rows), tmp_path / "00000.parquet")
    (tmp_path / "00000_stats.json").write_text('{"successes": 2}', encoding="utf-8")
    with pytest.raises(UsageError, match="Run `wdsload index`"):
        columns_of(tmp_path)["similarity"]
    command("index", tmp_path)
    columns = columns_of(tmp_path)
    assert list(columns) == ["key", "bytes", "similarity", "status"]
    assert columns["similarity"].tolist() == [0.75, 0.25]


def test_spans_are_recorded_whole_by_packing_and_by_indexing(tmp_path):
    long = json.dumps({"lang": "de", "text": ["é" * 3000] * 2}, ensure_ascii=False)
    write(tmp_path, [{"wdsload_spans.json": long.encode()}, {"cls": 1}])
    for _ in range(2):
        columns = columns_of(tmp_path)
        assert listed(columns["wdsload_spans"]) == [long, None]
        assert "lang" not in columns
        shutil.rmtree(tmp_path / ".wdsload")
        command("index", tmp_path, "--force")
