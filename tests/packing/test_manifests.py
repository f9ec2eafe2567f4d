import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.packing.files import classes, jpeg, samples, tree
from wdsload import WdsloadError, pack

CSV = 'id,image,label,score,note\n007,im/é.jpg,dog,1.5,"a, b"\n010,im/b.jpg,cat,2,c\n'
ROWS = [
    {"id": "007", "image": "im/é.jpg", "label": "dog", "score": 1.5, "note": "a, b"},
    {"id": "010", "image": "im/b.jpg", "label": "cat", "score": 2.0, "note": "c"},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
EXPECTED = {
    "007": {"jpg": b"one", "cls": b"1", "json": b'{"note": "a, b", "score": 1.5}'},
    "010": {"jpg": b"two", "cls": b"0", "json": b'{"note": "c", "score": 2.0}'},
}


def separated(separator):
    return CSV.replace(",", separator).replace(f"a{separator} b", "a, b")


def indexed(name):
    return "".join(f"{n},{row}\n" for n, row in zip([name, 0, 1], CSV.splitlines(), strict=True))


def either(text):
    return {
        "clean": text,
        "bom": text.encode("utf-8-sig"),
        "utf-16": text.encode("utf-16"),
        "utf-16 unmarked": text.encode("utf-16-be"),
        "windows-1252": text.encode("cp1252"),
        "crlf": text.replace("\n", "\r\n"),
        "cr": text.replace("\n", "\r"),
        "blank rows": "\n" + text.replace("\n", "\n \n"),
        "no last newline": text.rstrip(),
        "dos end mark": text + "\x1a",
        "capitals": text.replace("image", "IMAGE").replace("label", "Label"),
        "comment": "# made by hand, today\n" + text,
        "decomposed accents": text.replace("é", "e\u0301"),
    }


VARIANTS = {f"{name}.csv": data for name, data in either(CSV).items()}
VARIANTS |= {f"{name}.jsonl": data for name, data in either(JSONL).items()}
VARIANTS |= {
    "semicolons.csv": separated(";"),
    "decimal comma.csv": separated(";").replace("1.5", "1,5"),
    "tabs.tsv": separated("\t"),
    "bars.txt": separated("|"),
    "stated separator.csv": "sep=;\n" + separated(";"),
    "title.csv": "Pets, 2024\n\n" + CSV,
    "padded title.csv": "Pets,,,,\n,,,,\n" + CSV + ",,,,\n",
    "pandas index.csv": indexed(""),
    "pandas index twice.csv": indexed("Unnamed: 0"),
    "backslashes.csv": CSV.replace("/", "\\"),
    "dot slash.csv": CSV.replace("im/", "./im/"),
    "spaces.csv": CSV.replace(",", ", ").replace("a,  b", "a, b"),
    "trailing separators.csv": CSV.replace("\n", ",,\n"),
    "header again.csv": CSV.replace("010", CSV.splitlines()[0] + "\n010"),
    "formula ids.csv": CSV.replace("007", '="007"'),
    "array.json": json.dumps(ROWS, indent=2),
    "indented.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
}


@pytest.fixture
def manifest(src):
    tree(src, {"im/é.jpg": "one", "im/b.jpg": "two"})
    return lambda data, name="m.csv": tree(src, {name: data}) / name


@pytest.mark.parametrize("name", VARIANTS)
def test_the_usual_ways_of_saving_give_one_dataset(manifest, out, name):
    pack(manifest(VARIANTS[name], name), out)
    assert samples(out) == EXPECTED
    assert classes(out) == ["cat", "dog"]


def test_parquet(manifest, out):
    path = manifest("", "m.parquet")
    pq.write_table(pa.Table.from_pylist(ROWS), path)
    pack(path, out)
    assert samples(out) == EXPECTED


def test_parquet_with_embedded_files_and_class_names(src, out):
    features = {"info": {"features": {"label": {"names": ["z", "a"], "_type": "ClassLabel"}}}}
    src.mkdir()
    for n in range(2):
        table = pa.table({"image": [{"bytes": jpeg(n), "path": None}], "label": [n]})
        table = table.replace_schema_metadata({"huggingface": json.dumps(features)})
        pq.write_table(table, src / f"{n}.parquet")
    pack(src, out)
    assert samples(out) == {f"{n:09}": {"jpg": jpeg(n), "cls": b"%d" % n} for n in range(2)}
    assert classes(out) == ["z", "a"]


def test_each_file_column_is_a_field(src, out):
    files = {"a/1.npy": "1", "a/2.npy": "2", "a/m.nii.gz": "m"}
    tree(src, files | {"m.csv": "t1,T2,mask_path,caption\na/1.npy,a/2.npy,a/m.nii.gz,hi\n"})
    pack(src / "m.csv", out)
    (sample,) = samples(out).values()
    assert sample == {"t1.npy": b"1", "t2.npy": b"2", "mask.nii.gz": b"m", "txt": b"hi"}


@pytest.mark.parametrize(
    ("column", "cells", "field", "expected"),
    [
        ("patient", ["007", "12"], "json", [{"patient": "007"}, {"patient": "12"}]),
        ("code", ["1E5", "2"], "json", [{"code": "1E5"}, {"code": "2"}]),
        ("age", ["NA", "12"], "json", [{"age": None}, {"age": 12}]),
        ("ok", ["TRUE", "false"], "json", [{"ok": True}, {"ok": False}]),
        ("n", ["1,234", "2"], "json", [{"n": "1,234"}, {"n": "2"}]),
        ("id", ["5", "5"], "json", [{"id": 5}, {"id": 5}]),
        ("label", ["0.5", "1"], "json", [{"label": 0.5}, {"label": 1.0}]),
        ("label", ["10.0", "2.0"], "cls", [10, 2]),
    ],
)
def test_a_column_has_one_type(manifest, out, column, cells, field, expected):
    pack(manifest(f"path;{column}\nim/é.jpg;{cells[0]}\nim/b.jpg;{cells[1]}\n"), out, shuffle=False)
    assert [json.loads(sample[field]) for sample in samples(out).values()] == expected


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        ("dog;1;1|Dog.;2;2", "'Dog.' and 'dog' look alike"),
        ("a;#DIV/0!;1|b;2;2", "line 2 has '#DIV/0!'"),
        ("a;1.200;1.234,5|b;2;2", "mark in 1.200"),
        (";1;1|;2;2", "label is empty in every row"),
    ],
)
def test_a_likely_slip_is_named(manifest, out, rows, warning):
    text = "".join(f"{row};im/b.jpg\n" for row in rows.split("|"))
    assert any(warning in note for note in pack(manifest("label;x;y;path\n" + text), out).notes)


def test_numbers_in_quotes_are_names_and_say_so(manifest, out):
    notes = pack(manifest(JSONL.replace("dog", "10").replace("cat", "2"), "m.jsonl"), out).notes
    assert classes(out) == ["10", "2"] and "'10' has the cls 0" in notes[0]


def test_roles_and_root(manifest, src, out):
    path = manifest("name,pic,extra,kind,junk\nx.1,b.jpg,,k,1\ny,é.jpg,b.jpg,k,2\n")
    with pytest.raises(WdsloadError, match="--root"):
        pack(path, out)
    roles = {"Name": "key", "extra": "optional-file", "kind": "label", "junk": "skip"}
    pack(path, out, root=src / "im", columns=roles)
    assert samples(out) == {
        "x%2E1": {"pic.jpg": b"two", "cls": b"0"},
        "y": {"pic.jpg": b"one", "extra.jpg": b"two", "cls": b"0"},
    }


def test_one_file_with_several_captions_and_loose_quotes(manifest, out):
    pack(manifest('image\tcaption\nim/b.jpg\t"open\nim/b.jpg\tsay "hi"\n', "m.tsv"), out)
    captions = {key: sample["txt"] for key, sample in samples(out).items()}
    assert captions == {"im/b": b'"open', "im/b~2": b'say "hi"'}


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("m.csv", CSV + "3,im/gone.jpg,dog,1,x\n", r"line 4: cannot read .*gone\.jpg"),
        ("m.csv", CSV + "3,,dog,1,x\n", "line 4: the column image is empty"),
        ("m.csv", CSV + "3,im/b.jpg,,1,x\n", "line 4: the column label is empty"),
        ("m.csv", CSV + "3,im/b.jpg,dog,1,x,y\n", "line 4: it has 6 cells"),
        ("m.csv", CSV.replace('b"', "b"), "line 2: a quote opens"),
        ("m.csv", CSV.partition("\n")[2], "no row above it names the columns"),
        ("m.csv", CSV.replace("note", "Label"), "'label' twice"),
        ("m.csv", "", "is empty"),
        ("m.csv", "image,label\n", "No samples"),
        ("m.csv", "a,b\nx,y\n", "names files"),
        ("m.jsonl", JSONL + "{'a': 1}\n", "line 3: it is not JSON"),
        ("m.jsonl", JSONL + "3\n", "line 3: it is not an object"),
        ("m.parquet", "junk", "cannot be read as Parquet"),
    ],
)
def test_a_fault_is_named(manifest, out, name, data, message):
    with pytest.raises(WdsloadError, match=message):
        pack(manifest(data, name), out)
    assert not out.exists()


def test_a_repeated_key_names_both_rows(manifest, out):
    with pytest.raises(WdsloadError, match=r"line 2 and .*line 3 both have the key '007'"):
        pack(manifest(CSV.replace("010", "007")), out, columns={"id": "key"})


def test_skipped_rows_are_reported(manifest, out):
    summary = pack(manifest(CSV + "3,im/gone.jpg,owl,1,x\n"), out, skip_bad=True)
    assert samples(out) == EXPECTED and summary.skipped == 1
    _, row = (out / "wds-pack.skipped.csv").read_text(encoding="utf-8").splitlines()
    assert "line 4" in row and "gone.jpg" in row
