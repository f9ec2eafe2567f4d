import csv
import datetime
import gzip
import io
import json
import random

import openpyxl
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
        "code fence": f"```\n{text}```\n",
        "capitals": text.replace("image", "IMAGE").replace("label", "Label"),
        "comment": "# made by hand, today\n" + text,
        "decomposed accents": text.replace("é", "e\u0301"),
    }


VARIANTS = {f"{name}.csv": data for name, data in either(CSV).items()}
VARIANTS |= {f"{name}.jsonl": data for name, data in either(JSONL).items()}
VARIANTS |= {
    "semicolons.csv": separated(";"),
    "decimal comma.csv": separated(";").replace("1.5", "1,5"),
    "one nul.csv": CSV.replace("dog", "dog\0"),
    "two nuls.csv": CSV.replace("dog", "dog\0\0"),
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
    "zipped.csv.gz": gzip.compress(CSV.encode("utf-16")),
    "zipped.jsonl.gz": gzip.compress(JSONL.encode()),
    "wrapped.json": json.dumps({"data": ROWS}),
    "wrapped with more.json": json.dumps({"version": 2, "rows": ROWS}, indent=1),
    "pandas split.json": json.dumps({"columns": [*ROWS[0]], "data": [[*r.values()] for r in ROWS]}),
    "pandas columns.json": json.dumps({n: {"0": ROWS[0][n], "5": ROWS[1][n]} for n in ROWS[0]}),
    "pandas rows.json": json.dumps(dict(enumerate(ROWS))),
    "space after a quote.csv": CSV.replace('b"', 'b" '),
    "wide title.csv": "Pets of 2024,made in June,by hand,for a test,do not edit\n" + CSV,
    "array.json": json.dumps(ROWS, indent=2),
    "dumped twice.json": "".join(json.dumps(row, indent=2) for row in ROWS),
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


def test_a_folder_of_parquet_files_keeps_its_splits_apart(src, out):
    src.mkdir()
    for name in ("test-0", "train-0", "train-1"):
        pq.write_table(pa.table({"text": [name]}), src / f"{name}-of-2.parquet")
    pack(src, out)
    assert [len(samples(out / split)) for split in ("train", "test")] == [2, 1]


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
        ("python", ["3.9", "3.10"], "json", [{"python": "3.9"}, {"python": "3.10"}]),
        ("version", ["3.10", "3.11"], "json", [{"version": "3.10"}, {"version": "3.11"}]),
        ("price", ["3.10", "3.11"], "json", [{"price": 3.1}, {"price": 3.11}]),
        ("score", ["0.50", "0.7"], "json", [{"score": 0.5}, {"score": 0.7}]),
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
        ("a;1,5;1|b;1 234,5;2|c;2,5;3", "'1 234,5', which is no number"),
        ("a;3.9;1|b;3.10;2", "3.10 may be a version"),
        ("a;see im/b.jpg now;1|b;c;2", "mentions the file im/b.jpg"),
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
        ("m.tsv", '"image"\t"label"\n"1"\t"im/b.jpg"\t"cat"\n', "row.names=FALSE"),
        ("m.csv", "", "is empty"),
        ("m.csv", "image,label\n", "No samples"),
        ("m.csv", "a,b\nx,y\n", "names files"),
        ("m.csv", b"PK\x03\x04", "spreadsheet"),
        ("m.jsonl", JSONL + "{'a': 1}\n", "line 3: it is not JSON"),
        ("m.jsonl", JSONL + "3\n", "line 3: it is not an object"),
        ("m.jsonl", JSONL + '{"image": "im/b.jpg", "image": "im/é.jpg"}', "line 3: .* two values"),
        ("m.jsonl", JSONL + '{"a": %s}' % ("[" * 900 + "]" * 900), "line 3: .* nested more than"),
        ("m.json", "[" * 10**5, "nested more than 256"),
        ("m.json", json.dumps(ROWS, indent=1).replace('"cat"', "cat"), "line 12: it is not JSON"),
        ("m.json", json.dumps({"train": ROWS, "val": ROWS}), "several lists of rows: train, val"),
        ("m.csv", 'id,text\n1,"open\n2,b\n3,c\n', "line 2: a quote opens"),
        ("m.csv", 'id,text\n1,a\n2,"cut sho', "line 3: a quote opens"),
        ("m.csv", "image,label\nIMG_1,cat\nim/b.jpg,dog\nim/b.jpg,dog\n", "line 2: .*IMG_1"),
        ("m.csv.gz", gzip.compress(CSV.encode())[:-12], "Cannot read"),
        ("m.xlsx", "junk", "cannot be read as a spreadsheet"),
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


def test_a_spreadsheet(manifest, out):
    book = openpyxl.Workbook()
    for row in [["Pets"], [], list(ROWS[0]), *(list(row.values()) for row in ROWS)]:
        book.active.append(row)
    book.create_sheet("Notes", 0).append(["more"])
    book.save(path := manifest("", "m.xlsx"))
    summary = pack(path, out)
    assert samples(out) == EXPECTED
    assert "It also has: Notes" in summary.notes[0] and summary.inputs.total() == 5


def test_a_sheet_with_a_stray_cell_in_the_far_corner_is_refused(manifest, out):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD2000"] = "text"
    book.save(path := manifest("", "m.xlsx"))
    with pytest.raises(WdsloadError, match="spans over 20,000,000 cells"):
        pack(path, out)


def test_times_in_nanoseconds(manifest, out):
    noon = int(datetime.datetime(2024, 5, 1, 12, tzinfo=datetime.UTC).timestamp()) * 10**9
    times = {
        "at": pa.array([noon + 7], pa.timestamp("ns")),
        "day": pa.array([noon], "timestamp[ns]"),
    }
    times["all"] = pa.array([[noon + 7]], pa.list_(pa.timestamp("ns")))
    pq.write_table(pa.table({"image": ["im/b.jpg"], **times}), path := manifest("", "m.parquet"))
    pack(path, out)
    exact = "2024-05-01 12:00:00.000000007"
    expected = {"all": [exact], "at": exact, "day": "2024-05-01 12:00:00"}
    assert json.loads(samples(out)["im/b"]["json"]) == expected


@pytest.mark.parametrize(
    "text",
    [
        "im/a, c.xyz 3\nim/b.jpg 0\nim/é.jpg 1\n",
        "path label\nim/a, c.xyz  3\nim/b.jpg   0\nim/é.jpg   1\n",
        "im/a, c.xyz\t3\nim/b.jpg\t0\nim/é.jpg\t1\n",
        'image,label\n"im/a, c.xyz",3\nim/b.jpg,0\nim/é.jpg,1\n',
    ],
)
def test_a_list_of_paths_and_labels_keeps_its_first_row(manifest, src, out, text):
    tree(src, {"im/a, c.xyz": "new"})
    pack(manifest(text, "train.txt"), out)
    labels = {key: sample["cls"] for key, sample in samples(out).items()}
    assert labels == {"im/a, c": b"3", "im/b": b"0", "im/é": b"1"}


@pytest.mark.parametrize("name", ["m.jsonl", "m.parquet", "embedded.parquet"])
def test_a_list_of_images_gives_numbered_fields(manifest, src, out, name):
    tree(src, {"0.jpg": jpeg(0), "1.jpg": jpeg(1)})
    first, second = (jpeg(0), jpeg(1)) if "embedded" in name else ("0.jpg", "1.jpg")
    lists = [[first, second], [], [None, first]]
    rows = [{"id": n, "images": images, "text": "hi"} for n, images in enumerate(lists)]
    path = manifest("".join(json.dumps(row, default=str) + "\n" for row in rows), name)
    if name.endswith("parquet"):
        pq.write_table(pa.Table.from_pylist(rows), path)
    pack(path, out)
    assert samples(out) == {
        "0": {"0.jpg": jpeg(0), "1.jpg": jpeg(1), "txt": b"hi"},
        "1": {"txt": b"hi"},
        "2": {"1.jpg": jpeg(0), "txt": b"hi"},
    }


def test_bytes_are_never_stored_as_their_repr(manifest, out):
    table = pa.table({"text": ["a"], "extra": [{"thumbnail": b"\xff"}]})
    pq.write_table(table, path := manifest("", "m.parquet"))
    with pytest.raises(WdsloadError, match="row 1: a column has bytes"):
        pack(path, out)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('id\ttext\n1\t"Dusk" in oils\n2\tb\n', ['"Dusk" in oils', "b"]),
        ('id,text\n1,"Dusk" in oils\n2,"a, b"\n', ['"Dusk" in oils', "a, b"]),
        ('id\ttext\n1\t"Hello"\n2\tb\n', ['"Hello"', "b"]),
        ('id\ttext\n1\t"a\n2\tb\n3\tc"\n', ['"a', "b", 'c"']),
        ('id|text\n1|"a\n2|b\n', ['"a', "b"]),
        ('"id"\t"text"\n1\t"Hello"\n', ["Hello"]),
        ("text\n#sun\nb, c\nd, e\n", ["#sun", "b, c", "d, e"]),
        ("text,note\n#sun,\nb,c\n", ["#sun", "b"]),
        (",text,label\na,hello,x\n12,b,y\n", ["hello", "b"]),
    ],
)
def test_text_stays_as_it_stands(manifest, out, text, expected):
    pack(manifest(text), out, shuffle=False)
    assert [sample["txt"].decode() for sample in samples(out).values()] == expected


def test_the_summary_accounts_for_every_line(manifest, src, out):
    tree(src, {"#1.jpg": "x"})
    text = 'Pets\n\nimage,caption\n#1.jpg\n# checked\nim/b.jpg,"two\nlines"\nimage,caption\n'
    summary = pack(manifest(text), out)
    assert summary.samples == 2 and "line 5 was taken for a comment" in " ".join(summary.notes)
    assert summary.inputs == {
        "lines above the table": 1,
        "blank lines": 1,
        "lines of column names": 2,
        "lines of samples": 3,
        "lines of comments": 1,
    }


PIECES = [
    "a dog",
    '"',
    '"Dusk"',
    "#",
    ",",
    ";",
    "|",
    "'",
    "\\",
    "é",
    "猫",
    "NA",
    "007",
    "3.10",
    " ",
]


def saved(rows, form, rng):
    """As a program that writes this format properly would save the rows, and in how many lines."""
    text = io.StringIO()
    if form == "jsonl":
        text.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    elif form == "unquoted":
        text.writelines("\t".join(cells) + "\n" for cells in [rows[0], *(r.values() for r in rows)])
    else:
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        writer = csv.DictWriter(text, rows[0], delimiter=form, quoting=quoting, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    data = text.getvalue().replace("\n", rng.choice(["\n", "\r\n"]))
    return data.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])), data.count("\n")


@pytest.mark.parametrize("form", [",", ";", "\t", "unquoted", "jsonl"])
def test_random_manifests_give_their_rows(src, tmp_path, form):
    names = ["a.jpg", "#b.jpg", "c, d.heic", "e.xyz"]
    tree(src, {name: name for name in names})
    for seed in range(20):
        rng = random.Random(f"{form}{seed}")
        pieces = PIECES + ["\n", "\t"] * (form != "unquoted")
        columns = rng.sample(["id", "caption", "note", "image"], 4)[: rng.randint(3, 4)]
        columns += [name for name in ("id", "caption") if name not in columns]

        def text(rng=rng, pieces=pieces):
            return "".join(rng.choices(pieces, k=rng.randint(1, 4))).strip() or "x"

        cells = [
            {"id": f"{n:03}", "caption": text(), "note": "n" + text(), "image": rng.choice(names)}
            for n in range(rng.randint(8, 20))
        ]
        rows = [{name: row[name] for name in columns} for row in cells]
        data, lines = saved(rows, form, rng)
        path = tree(src, {(name := "m.jsonl" if form == "jsonl" else "m.csv"): data}) / name
        summary = pack(path, out := tmp_path / str(seed), shuffle=False)
        assert summary.inputs.total() == lines, seed
        for row, (key, sample) in zip(rows, samples(out).items(), strict=True):
            found = {"id": key, "caption": sample.pop("txt").decode()}
            found |= json.loads(sample.pop("json", "{}"))
            found |= zip(["image"], map(bytes.decode, sample.values()), strict=False)
            assert found == row, seed
