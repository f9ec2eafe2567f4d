"""A manifest's value is packed as it stands, or a warning says why not."""

import json
import math
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.packing.files import samples, tree
from wdsload import pack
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


@pytest.mark.parametrize(("index", "warnings"), [(["P-a", "P-b"], 1), ([9, 2], 0)])
def test_an_unnamed_pandas_index_is_reported_unless_it_numbers_the_rows(src, out, index, warnings):
    pq.write_table(pa.table({"image": IMAGES[:2], "__index_level_0__": index}), src / "m.parquet")
    notes = pack(src / "m.parquet", out).notes
    assert ["reset_index()" in note for note in notes] == [True] * warnings
    assert samples(out) == {"0": {"jpg": b"0.jpg"}, "1": {"jpg": b"1.jpg"}}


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
def test_a_column_that_one_manifest_lacks_is_reported(src, out, kind):
    for n, name in enumerate(["caption", "text"]):
        row = json.dumps({"image": IMAGES[n], name: "a dog"})
        tree(src, {f"p{n}.csv": f"image,{name}\n{IMAGES[n]},a dog\n", f"p{n}.jsonl": row})
    first, second = pack(src / f"p*.{kind}", out, shuffle=False).notes
    assert f"caption is missing from {src / 'p1'}" in first
    assert f"text is missing from {src / 'p0'}" in second
    assert captions(out) == ["a dog", ""] and values(out, "text") == [None, "a dog"]


def test_the_order_of_columns_and_row_numbers_may_differ_between_manifests(src, out):
    tree(src, {"p0.csv": "image,text\n0.jpg,a\n", "p1.csv": ",Text,image\n0,b,1.jpg\n"})
    assert pack(src / "p*.csv", out, shuffle=False).notes == []
    assert captions(out) == ["a", "b"]


def test_embedded_files_that_the_first_manifest_lacks_are_reported(src, out):
    pq.write_table(pa.table({"text": ["a"]}), src / "p0.parquet")
    pq.write_table(pa.table({"text": ["b"], "mask": [b"x"]}), src / "p1.parquet")
    (note,) = pack(src / "p*.parquet", out).notes
    assert "column mask" in note and "left out" in note


@pytest.mark.parametrize(
    ("separator", "cells", "expected", "warning"),
    [
        (";", "1.200 950 12.500", [1.2, 950, 12.5], "point in 1.200"),
        (";", "1.234 2.345", [1.234, 2.345], "point in 1.234"),
        ("\t", "950 1.200", [950, 1.2], "point in 1.200"),
        (",", "250.00 250.0 401.9", [250, 250, 401.9], "250.00 loses the zeros"),
        (",", "NA NA", [None, None], "NA is read as a missing value"),
        (",", "NA 1", [None, 1], None),
        (",", "NA EU", ["NA", "EU"], None),
        (",", "0.5 0.50 -0.125", [0.5, 0.5, -0.125], None),
        (",", "12.50 13 7.25", [12.5, 13, 7.25], None),
        (",", "1.250 12.125", [1.25, 12.125], None),
        ("\t", "1.25 12.125 3", [1.25, 12.125, 3], None),
        (";", "0.125 1.200", [0.125, 1.2], None),
    ],
)
def test_doubtful_numbers_stay_numbers_with_a_warning(
    src, out, separator, cells, expected, warning
):
    rows = [("image", "x"), *zip(IMAGES, cells.split(), strict=False)]
    tree(src, {"m.csv": "\n".join(map(separator.join, rows))})
    notes = pack(src / "m.csv", out, shuffle=False).notes
    assert values(out, "x") == expected
    assert [warning in note for note in notes] == [True] if warning else notes == []


def test_captions_that_look_like_numbers_are_not_in_doubt(src, out):
    tree(src, {"m.csv": "image;text\n0.jpg;1.200\n1.jpg;950\n"})
    assert pack(src / "m.csv", out, shuffle=False).notes == []
    assert captions(out) == ["1.200", "950"]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("in_list", [False, True])
def test_an_object_of_columns_is_one_sample_with_a_warning(src, out, indent, in_list):
    row = {"image": IMAGES, "label": [0, 1, 0, 1]}
    tree(src, {"m.json": json.dumps([row] if in_list else row, indent=indent)})
    notes = pack(src / "m.json", out).notes
    assert ["one row, which holds lists of 4" in note for note in notes] == [True] * (not in_list)
    assert values(out, "label") == [[0, 1, 0, 1]]


def test_a_lone_row_with_a_list_is_not_in_doubt(src, out):
    tree(src, {"m.json": json.dumps({"images": IMAGES, "text": "a clip"})})
    assert pack(src / "m.json", out).notes == []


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


@pytest.mark.parametrize(
    ("number_format", "warns"),
    [("00000", True), ('"P-"000', True), ("0.000", False), ("0E+00", False), ('0" x100"', False)],
)
def test_leading_zeros_that_are_only_shown_are_reported(src, out, number_format, warns):
    book, sheet = workbook(["image", "patient"], ["0.jpg", 7], ["1.jpg", 8])
    for cell in (*sheet["A"], *sheet["B"]):
        cell.number_format = number_format
    book.save(src / "m.xlsx")
    notes = pack(src / "m.xlsx", out, shuffle=False).notes
    assert ["leading zeros, as in B2." in note for note in notes] == [True] * warns
    assert values(out, "patient") == [7, 8]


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
def test_a_formula_with_no_saved_result_is_reported(src, out, tmp_path, cell, calculated, caption):
    book, _ = workbook(["image", "caption"], ["0.jpg", "a"], ["1.jpg", 123])
    book.calculation.fullCalcOnLoad = not calculated
    book.save(tmp_path / "m.xlsx")
    with zipfile.ZipFile(tmp_path / "m.xlsx") as old, zipfile.ZipFile(src / "m.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b' t="n"><v>123</v>', cell.encode()))
    notes = pack(src / "m.xlsx", out, shuffle=False).notes
    assert any("no saved result, as in B3." in note for note in notes) != calculated
    assert captions(out) == ["a", caption]
