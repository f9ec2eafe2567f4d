import datetime
import gzip
import json
import os
import shlex

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.packing.files import classes, jpeg, samples, tree, wds_pack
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
        "crlf": text.replace("\n", "\r\n"),
        "cr": text.replace("\n", "\r"),
        "blank rows": "\n" + text.replace("\n", "\n \n"),
        "no last newline": text.rstrip(),
        "dos end mark": text + "\x1a",
        "capitals": text.replace("image", "IMAGE").replace("label", "Label"),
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
    "zipped.csv.gz": gzip.compress(CSV.encode("utf-16")),
    "zipped.jsonl.gz": gzip.compress(JSONL.encode()),
    "wrapped.json": json.dumps({"data": ROWS}),
    "wrapped with more.json": json.dumps({"version": 2, "rows": ROWS}, indent=1),
    "pandas split.json": json.dumps({"columns": [*ROWS[0]], "data": [[*r.values()] for r in ROWS]}),
    "pandas columns.json": json.dumps({n: {"0": ROWS[0][n], "5": ROWS[1][n]} for n in ROWS[0]}),
    "pandas rows.json": json.dumps(dict(enumerate(ROWS))),
    "space after a quote.csv": CSV.replace('b"', 'b" '),
    "comment.csv": "# made by hand, today\n" + CSV,
    "title with a comma.csv": "Pets, 2024\n" + CSV,
    "details.csv": "Made,June,,,\nBy,me,,,\n,,,,\n" + CSV,
    "array.json": json.dumps(ROWS, indent=2),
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
        ("m.csv", CSV + "3,im/b.jpg,dog,1,x,y\n", "line 4: .* has 5 cells, and this one has 6"),
        ("m.csv", CSV + "3,im/b.jpg,dog,1", "line 4: .* cut short"),
        ("m.csv", "text,user\n#sun\nb,c\n", "line 2: .* cut short"),
        ("m.csv", "Pets,,Scores,,\n" + CSV, "line 2: .* header must be one row"),
        ("m.csv", 'id,text\n1,"Dusk" in oils\n', "line 2: a quote opens"),
        ("m.csv", 'text,label\n"So,a\nb,a\n12",b\n', "lines 2 to 4 look like rows"),
        ("m.csv", CSV.encode("cp1252"), "line 2: this is not UTF-8.*im/é"),
        ("m.csv", "text\na\n".encode("utf-16-le"), "line 1: .*--encoding"),
        ("m.csv", CSV.replace("cat", "Dog."), "'Dog.' and 'dog' .* look alike"),
        ("m.jsonl", JSONL.replace("dog", "10").replace("cat", "2"), "'10' would be class 0"),
        ("m.jsonl", "// pets\n" + JSONL, "line 1: it is not JSON"),
        ("m.json", json.dumps({"image": ["im/b.jpg"] * 2, "n": [1, 2]}), "lists image, n"),
        ("m.csv", CSV.replace('b"', "b"), "line 2: a quote opens"),
        ("m.csv", CSV.partition("\n")[2], "has no header"),
        ("m.csv", CSV.replace("note", "Label"), "'label' twice"),
        ("m.tsv", '"image"\t"label"\n"1"\t"im/b.jpg"\t"cat"\n', "row.names=FALSE"),
        ("m.csv", "", "is empty"),
        ("m.csv", "text\na\nb, c\nd, e\n", "line 3: .* needs quotes"),
        ("m.csv", "image,label\n", "No samples"),
        ("m.csv", "a,b\nx,y\n", "names files"),
        ("m.csv", b"PK\x03\x04\x14\0", "archive"),
        ("m.jsonl", JSONL + "{'a': 1}\n", "line 3: it is not JSON"),
        ("m.jsonl", JSONL + "3\n", "line 3: it is not an object"),
        ("m.jsonl", JSONL + '{"image": "im/b.jpg", "image": "im/é.jpg"}', "line 3: .* two values"),
        ("m.jsonl", JSONL + '{"a": %s}' % ("[" * 900 + "]" * 900), "line 3: .* nested more than"),
        ("m.json", "[" * 10**5, "nested more than 256"),
        ("m.json", json.dumps(ROWS, indent=1).replace('"cat"', "cat"), "line 12: it is not JSON"),
        ("m.json", json.dumps({"train": ROWS, "val": ROWS}), "lists train, val"),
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
    assert summary.inputs.total() == 5 and not summary.notes
    book["Notes"].append(["im/b.jpg"])
    book.save(path)
    with pytest.raises(WdsloadError, match="several sheets: Sheet, Notes"):
        pack(path, out, overwrite=True)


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
        ('id,text\n1,12" of it\n2,"a, b"\n', ['12" of it', "a, b"]),
        ('id,text\n1,"a\nb, c"\n2,"say ""hi"""\n', ["a\nb, c", 'say "hi"']),
        ('id,text\n1,"a;\nb;\nc;\nd;"\n', ["a;\nb;\nc;\nd;"]),
        ('id\ttext\n1\t"a, b"\n2\tc\n', ["a, b", "c"]),
        ('id\ttext\n1\t"a, b"\n2\tc, d\n', ['"a, b"', "c, d"]),
        ('id\ttext\n1\t"Hello"\n2\tb\n', ['"Hello"', "b"]),
        ('id\ttext\n1\t"a\n2\tb\n3\tc"\n', ['"a', "b", 'c"']),
        ('id|text\n1|"a\n2|b\n', ['"a', "b"]),
        ('"id"\t"text"\n1\t"Hello"\n', ["Hello"]),
        ('text\n#sun\n"b, c"\ntext\n', ["#sun", "b, c", "text"]),
        ("text,note\n#sun,\nb,c\n", ["#sun", "b"]),
        (",text,label\na,hello,x\nc,b,y\n", ["hello", "b"]),
    ],
)
def test_text_stays_as_it_stands(manifest, out, text, expected):
    pack(manifest(text), out, shuffle=False)
    assert [sample["txt"].decode() for sample in samples(out).values()] == expected


def test_the_summary_accounts_for_every_line(manifest, src, out):
    tree(src, {"#1.jpg": "x"})
    text = 'Pets\n\nimage,caption\n#1.jpg,\nim/b.jpg,"two\nlines"\nimage,caption\n'
    summary = pack(manifest(text), out)
    assert summary.samples == 2
    assert summary.inputs == {
        "lines above the table": 1,
        "blank lines": 1,
        "lines of column names": 2,
        "lines of samples": 3,
    }


@pytest.mark.parametrize("encoding", ["cp1251", "cp932", "utf-16-be"])
def test_another_encoding_is_named(manifest, out, encoding):
    path = manifest("image,caption\nim/b.jpg,Щи\n".encode(encoding))
    with pytest.raises(WdsloadError, match="--encoding"):
        pack(path, out)
    pack(path, out, encoding=encoding)
    assert samples(out)["im/b"]["txt"].decode() == "Щи"


@pytest.mark.parametrize(
    ("text", "roles", "fields"),
    [
        ("{0}|Well, hello.\n{1}|So, bye; go.\n", {}, {"txt": b"Well, hello."}),
        ("{0} cat\n{1} dog\n", {}, {"cls": b"0"}),
        ("# pets\n{0}\n{1}\n", {}, {}),
        ("{0} a cat, asleep\n{1} a dog, awake\n", {"2": "text"}, {"txt": b"a cat, asleep"}),
        ("{0},big cat\n{1},dog\n", {2: "label"}, {"cls": b"0"}),
        ("{0} 300 7\n{1} 20 1\n", {"3": "label"}, {"cls": b"7", "json": b'{"2": 300}'}),
        ("3|{0}|Hi\n4|{1}|Oh\n", {"1": "skip", "3": "text"}, {"txt": b"Hi"}),
    ],
)
def test_a_list_with_no_header(manifest, out, text, roles, fields):
    path = manifest(text.format("im/b.jpg", "im/é.jpg"), "list.txt")
    if roles:
        with pytest.raises(WdsloadError, match=r"no header.* by position"):
            pack(path, out)
    assert pack(path, out, columns=roles).samples == 2
    assert samples(out)["im/b"] == {"jpg": b"two", **fields}


def test_positions_count_from_one(manifest, out):
    with pytest.raises(WdsloadError, match="count from 1"):
        pack(manifest("im/b.jpg,a cat\n"), out, columns={"1": "text"})


@pytest.mark.parametrize("header", ["", "id|sentence\n"])
def test_positions_in_a_list_of_texts(manifest, out, header):
    pack(manifest(header + "LJ1|One.\nLJ2|Two.\n"), out, columns={"1": "key", "2": "text"})
    assert samples(out) == {"LJ1": {"txt": b"One."}, "LJ2": {"txt": b"Two."}}


def test_all_faults_come_at_once_with_the_command_that_settles_them(manifest, out):
    rows = ["dog;1.200;1", "Dog;950;?", "cat;15.000;3"]
    text = "label;views;age;image\n" + "".join(f"{row};im/b.jpg\n" for row in rows)
    path = manifest(text + "cat;1;2;gone.jpg\ncat;1\n")
    with pytest.raises(WdsloadError) as caught:
        pack(path, out, shuffle=False, skip_bad=True)
    *faults, command = str(caught.value).splitlines()
    causes = ["'1.200'", "'?'", "'Dog'", "gone.jpg", "line 6"]
    assert [cause in fault for cause, fault in zip(causes, faults, strict=True)] == [True] * 5
    assert wds_pack(*shlex.split(command, posix=os.name != "nt")[1:]).exit_code == 0
    assert [json.loads(sample["json"]) for sample in samples(out).values()] == [
        {"views": 1200, "age": 1},
        {"views": 950, "age": None},
        {"views": 15000, "age": 3},
    ]
    assert classes(out) == ["Dog", "cat", "dog"]
