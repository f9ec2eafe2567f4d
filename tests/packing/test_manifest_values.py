"""A manifest's value is packed as it stands, or the job is refused."""

import json
import math
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.packing.files import samples, tree
from wdsload import WdsloadError, pack
from wdsload.tables import read_arrow

IMAGES = [f"{n}.jpg" for n in range(4)]


@pytest.fixture(autouse=True)
def images(src):
    tree(src, {name: name for name in IMAGES})


def values(out, name):
    return [json.loads(sample["json"])[name] for sample in samples(out).values()]


def captions(out):
    return [sample["txt"].decode() for sample in samples(out).values()]


@pytest.mark.parametrize("name", ["m.parquet", "m.jsonl"])
def test_infinity_is_kept_and_nan_is_null(src, out, name):
    scores = [math.inf, -math.inf, math.nan, 30.0]
    rows = [{"image": image, "psnr": score} for image, score in zip(IMAGES, scores, strict=True)]
    tree(src, {"m.jsonl": "\n".join(map(json.dumps, rows))})
    pq.write_table(pa.Table.from_pylist(rows), src / "m.parquet")
    pack(src / name, out, shuffle=False)
    assert values(out, "psnr") == [math.inf, -math.inf, None, 30.0]


def test_nan_is_no_caption(src, out):
    tree(src, {"m.jsonl": '{"image": "0.jpg", "text": "a"}\n{"image": "1.jpg", "text": NaN}'})
    pack(src / "m.jsonl", out, shuffle=False)
    assert captions(out) == ["a", ""]


@pytest.mark.parametrize(("index", "kept"), [(["P-a", "P-b"], b'{"index": "P-a"}'), ([9, 2], None)])
def test_an_unnamed_pandas_index_is_kept_unless_it_numbers_the_rows(src, out, index, kept):
    pq.write_table(pa.table({"image": IMAGES[:2], "__index_level_0__": index}), src / "m.parquet")
    pack(src / "m.parquet", out)
    assert samples(out)["0"].get("json") == kept


@pytest.mark.parametrize(
    ("name", "stop", "kept"),
    [("Patient", 18, True), (None, 18, False), ("age", 18, False), ("Patient", 99, False)],
)
def test_a_named_pandas_range_is_a_column(src, out, name, stop, kept):
    index = {"kind": "range", "name": name, "start": 10, "stop": stop, "step": 2}
    metadata = {"pandas": json.dumps({"index_columns": [index], "columns": []})}
    table = pa.table({"image": IMAGES, "age": [5] * 4}, metadata=metadata)
    pq.write_table(table, path := src / "m.parquet")
    pack(path, out, shuffle=False)
    expected = [{"age": 5} | ({"patient": n} if kept else {}) for n in (10, 12, 14, 16)]
    assert [json.loads(sample["json"]) for sample in samples(out).values()] == expected
    assert read_arrow(str(path)).to_pydict().get("Patient") == ([10, 12, 14, 16] if kept else None)


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_column_that_one_manifest_lacks_needs_its_role(src, out, kind):
    for n, name in enumerate(["caption", "text"]):
        row = json.dumps({"image": IMAGES[n], name: "a dog"})
        tree(src, {f"p{n}.csv": f"image,{name}\n{IMAGES[n]},a dog\n", f"p{n}.jsonl": row})
    with pytest.raises(WdsloadError, match=r"(?s)p1.* lacks the column caption.*p0.* column text"):
        pack(src / f"p*.{kind}", out)
    pack(src / f"p*.{kind}", out, shuffle=False, columns={"caption": "text", "text": "value"})
    assert captions(out) == ["a dog", ""] and values(out, "text") == [None, "a dog"]


def test_the_order_of_columns_and_row_numbers_may_differ_between_manifests(src, out):
    tree(src, {"p0.csv": "image,text\n0.jpg,a\n", "p1.csv": ",Text,image\n0,b,1.jpg\n"})
    assert pack(src / "p*.csv", out, shuffle=False).notes == []
    assert captions(out) == ["a", "b"]


def test_embedded_files_that_the_first_manifest_lacks_are_not_lost(src, out):
    pq.write_table(pa.table({"text": ["a"]}), src / "p0.parquet")
    pq.write_table(pa.table({"text": ["b"], "mask": [b"x"]}), src / "p1.parquet")
    with pytest.raises(WdsloadError, match="--column mask=optional-file"):
        pack(src / "p*.parquet", out)
    assert pack(src / "p*.parquet", out, columns={"mask": "optional-file"}).fields["mask.bin"] == 1


def column(src, name, separator, cells):
    rows = [("image", name), *zip(IMAGES, cells.split("  "), strict=False)]
    return tree(src, {"m.csv": "\n".join(map(separator.join, rows))}) / "m.csv"


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (",", "1e-120  1.0E7  -inf  2", [1e-120, 1e7, -math.inf, 2.0]),
        (",", "+1  -1  \u22123", [1, -1, -3]),
        (",", "9007199254740993  -9223372036854775807", [9007199254740993, -(2**63) + 1]),
        (",", "18446744073709551615  1", ["18446744073709551615", "1"]),
        (",", "007  12  ?", ["007", "12", "?"]),
        (",", "+4915112345678  +12025550100", ["+4915112345678", "+12025550100"]),
        (",", "12  a  b", ["12", "a", "b"]),
        (",", "TRUE  false  NA", [True, False, None]),
        (",", "NA  1  ", [None, 1, None]),
        (",", "NA  NA", ["NA", "NA"]),
        (",", "  ", [None, None]),
        (",", "0.5  0.50  -0.125", [0.5, 0.5, -0.125]),
        (",", "12.50  13  7.25", [12.5, 13.0, 7.25]),
        (",", "1.250  12.125", [1.25, 12.125]),
        (";", "0.125  1.200", [0.125, 1.2]),
        (";", "1,5  1,234  2", [1.5, 1.234, 2.0]),
    ],
)
def test_a_column_has_one_type(src, out, separator, cells, expected):
    assert pack(column(src, "x", separator, cells), out, shuffle=False).notes == []
    assert repr(values(out, "x")) == repr(expected)


@pytest.mark.parametrize(
    ("separator", "cells", "named", "kind", "expected"),
    [
        (",", "1  #DIV/0!  3", "#DIV/0!", "number", [1, None, 3]),
        (",", '1  "1,200"', "1,200", "number", [1, 1200]),
        (",", '"1,234.5"  2', "1,234.5", "number", [1234.5, 2]),
        (",", '"1,5"  2', "1,5", "decimal-comma", [1.5, 2]),
        (",", "3.9  3.10", "3.10", "number", [3.9, 3.1]),
        (";", "1.200  950", "1.200", "decimal-comma", [1200, 950]),
        (";", "1,234  2", "1,234", "decimal-comma", [1.234, 2]),
        (";", "1 234,5  2,5", "1 234,5", "decimal-comma", [1234.5, 2.5]),
        ("\t", "950  1.200", "1.200", "decimal-comma", [950, 1200]),
        ("\t", "1,20  3,5", "1,20", "decimal-comma", [1.2, 3.5]),
    ],
)
def test_doubtful_numbers_need_their_type(src, out, separator, cells, named, kind, expected):
    path = column(src, "x", separator, cells)
    with pytest.raises(WdsloadError, match=f"(?s)line .*'{named}'.*--type x={kind}$"):
        pack(path, out)
    pack(path, out, shuffle=False, types={"X": kind})
    assert values(out, "x") == expected
    as_written = [cell.strip('"') for cell in cells.split("  ")]
    assert read_arrow(str(path), types={"x": "text"})["x"].to_pylist() == as_written


@pytest.mark.parametrize("name", ["m.csv", "m.jsonl"])
def test_a_stray_label_renumbers_no_others(src, out, name):
    rows = list(zip(IMAGES, [10, 2, "?", 7], strict=True))
    tree(src, {"m.jsonl": "\n".join(json.dumps({"image": i, "label": n}) for i, n in rows)})
    column(src, "label", ",", "10.0  2.0  ?  7")
    with pytest.raises(WdsloadError, match=r"'\?' is no number"):
        pack(src / name, out, skip_bad=True)
    pack(src / name, out, shuffle=False, types={"label": "number"}, skip_bad=True)
    assert [sample["cls"] for sample in samples(out).values()] == [b"10", b"2", b"7"]


@pytest.mark.parametrize(("name", "cells"), [("id", [5, 5]), ("label", [0.5, 1.0])])
def test_a_column_that_does_not_fit_its_name_is_a_value(src, out, name, cells):
    pack(column(src, name, ",", "  ".join(map(str, cells))), out, shuffle=False)
    assert values(out, name) == cells


def test_a_list_of_paths_as_pandas_writes_it(src, out):
    pack(column(src, "shots", ",", f'"{IMAGES[1:3]}"'), out)
    assert set(samples(out)["0"]) == {"image.jpg", "shots.0.jpg", "shots.1.jpg"}


def test_captions_that_look_like_numbers_are_not_in_doubt(src, out):
    tree(src, {"m.csv": "image;text\n0.jpg;1.200\n1.jpg;950\n"})
    assert pack(src / "m.csv", out, shuffle=False).notes == []
    assert captions(out) == ["1.200", "950"]


def workbook(*rows):
    """Its table is on the second sheet."""
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Table")
    for row in rows:
        sheet.append(row)
    return book, sheet


def test_a_merged_cell_belongs_to_each_of_its_rows(src, out):
    rows = [["A", "0.jpg", 1], [None, "1.jpg"], ["B", "2.jpg", 3], [], [None, "3.jpg", 4]]
    book, sheet = workbook(["patient", "image", "age"], [], *rows)
    for cells in ("A1:A2", "A3:A4", "A5:A9", "B5:B6", "F3:F4", "A20:A21"):
        sheet.merge_cells(cells)
    book.save(src / "m.xlsx")
    pack(src / "m.xlsx", out, shuffle=False)
    assert values(out, "patient") == ["A", "A", "B", "B"]
    assert values(out, "age") == [1, None, 3, 4]


def test_an_error_in_a_sheet_is_a_stray_cell(src, out):
    workbook(["image", "x"], ["0.jpg", 1], ["1.jpg", "#DIV/0!"])[0].save(src / "m.xlsx")
    with pytest.raises(WdsloadError, match=r"row 3: .*#DIV/0!"):
        pack(src / "m.xlsx", out)


@pytest.mark.parametrize(
    ("number_format", "first"),
    [("00000", "00007"), ('"P-"000', None), ("0.000", 7), ("0E+00", 7), ('0" x100"', 7)],
)
def test_leading_zeros_that_are_only_shown_are_not_lost(src, out, number_format, first):
    book, sheet = workbook(["image", "patient"], ["0.jpg", 7], ["1.jpg", 8])
    for cell in (*sheet["A"], *sheet["B"]):
        cell.number_format = number_format
    book.save(src / "m.xlsx")
    if first is None:
        with pytest.raises(WdsloadError, match=r"cell B2: .* shows zeros"):
            pack(src / "m.xlsx", out)
    else:
        pack(src / "m.xlsx", out, shuffle=False)
        assert values(out, "patient")[0] == first


@pytest.mark.parametrize(
    ("cell", "calculated", "caption"),
    [
        ("><f>B2</f><v></v>", False, ""),  # as openpyxl saves it
        ("><f>B2</f><v/>", False, ""),
        ("><f>B2</f><v>0</v>", False, "0"),  # and XlsxWriter
        ("><f>B2</f><v>0</v>", True, "0"),
        (' t="str"><f>B2</f><v>a</v>', True, "a"),
        (' t="str"><f>""</f><v></v>', True, ""),
    ],
)
def test_a_formula_with_no_saved_result_is_refused(src, out, tmp_path, cell, calculated, caption):
    book, _ = workbook(["image", "caption"], ["0.jpg", "a"], ["1.jpg", 123])
    book.calculation.fullCalcOnLoad = not calculated
    book.save(tmp_path / "m.xlsx")
    with zipfile.ZipFile(tmp_path / "m.xlsx") as old, zipfile.ZipFile(src / "m.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b' t="n"><v>123</v>', cell.encode()))
    if calculated:
        pack(src / "m.xlsx", out, shuffle=False)
        assert captions(out) == ["a", caption]
    else:
        with pytest.raises(WdsloadError, match="cell B3: its formula has no saved result"):
            pack(src / "m.xlsx", out)
