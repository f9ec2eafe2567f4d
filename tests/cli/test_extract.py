import os

import pytest

import wdsload
from tests.cli.commands import run
from tests.format.shards import scan, tar_bytes, write_dataset, write_tar
from wdsload.commands import extraction
from wdsload.format import escape_key

NAMES = ["dog/a", "Track 2.0 (clean)", "v1.2/1.2.840.0", "100%"]
SAMPLES = [(escape_key(name), {"txt": name.encode()}) for name in NAMES]


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_extract_recovers_the_original_names(tmp_path):
    write_dataset(tmp_path / "data", SAMPLES)
    assert "4 samples as 4 files" in run("extract", tmp_path / "data", tmp_path / "out")
    assert files(tmp_path / "out") == {f"{name}.txt": name.encode() for name in NAMES}
    assert "--overwrite" in run("extract", tmp_path / "data", tmp_path / "out", status=1)
    assert "1 sample" in run("extract", tmp_path / "data", tmp_path / "out", "--overwrite", "-n", 1)


@pytest.mark.parametrize("indexed", [True, False])
def test_extract_by_key(tmp_path, indexed):
    data = tmp_path / "data"
    write_dataset(data, SAMPLES) if indexed else write_tar(data / "a.tar", SAMPLES)
    run("extract", data, tmp_path / "out", "--key", NAMES[1], "--key", SAMPLES[2][0])
    assert set(files(tmp_path / "out")) == {f"{name}.txt" for name in NAMES[1:3]}
    assert "'nope'" in run("extract", data, tmp_path / "none", "--key", "nope", status=1)


def test_extract_writes_nothing_outside_and_loses_nothing(tmp_path):
    names = ["../x.txt", "a/../../y.txt", f"{tmp_path}/z.txt", "%2E%2E/w.txt", "d/..", "%2Fv.txt"]
    names += ["same.txt", "..\\u.txt", "%00.txt", "./same.txt", "same.TXT", "/.txt"]
    (tmp_path / "a.tar").write_bytes(tar_bytes([(name, name.encode()) for name in names]))
    text = run("extract", tmp_path / "a.tar", tmp_path / "deep/out")
    assert "not safe as a path" in text
    assert "is taken" in text
    written = files(tmp_path / "deep/out")
    assert len(files(tmp_path)) == len(written) + 1
    expected = set(names) - {"..\\u.txt"}  # which has no key, by the naming rule
    assert {data.decode() for data in written.values()} == expected


@pytest.mark.skipif(os.name == "nt", reason="links need privileges")
def test_extract_does_not_follow_a_link_out(tmp_path):
    write_dataset(tmp_path / "data", SAMPLES)
    for name in ("out", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "out/dog").symlink_to(tmp_path / "elsewhere")
    assert "outside" in run("extract", tmp_path / "data", tmp_path / "out", "--overwrite", status=1)
    assert files(tmp_path / "elsewhere") == {}


def test_names_that_a_file_system_takes_for_one_are_both_kept(tmp_path, monkeypatch):
    write_dataset(tmp_path / "in", [("A", {"txt": b"1"}), ("a", {"txt": b"2"})])
    run("extract", tmp_path / "in", tmp_path / "here")
    assert sorted(files(tmp_path / "here").values()) == [b"1", b"2"]
    # As on macOS: every spelling leads to the same file.
    monkeypatch.setattr(extraction, "join", lambda folder, name: os.path.join(folder, name.lower()))
    run("extract", tmp_path / "in", tmp_path / "folding")
    assert files(tmp_path / "folding") == {"a.txt": b"1", "a~2.txt": b"2"}


def test_names_that_windows_refuses_are_escaped(tmp_path, monkeypatch):
    monkeypatch.setattr(extraction, "_WINDOWS", True)
    keys = ["c:/why?", "aux", "nul/console"]
    write_dataset(tmp_path / "in", [(key, {"txt": b""}) for key in keys])
    run("extract", tmp_path / "in", tmp_path / "out")
    assert set(files(tmp_path / "out")) == {"c%3A/why%3F.txt", "%61ux.txt", "%6Eul/console.txt"}


@pytest.mark.skipif(os.name == "nt", reason="whole paths have a lower limit there")
def test_a_long_name_is_written_or_named_in_the_error(tmp_path):
    write_dataset(tmp_path / "in", [("k" * 245, {"txt": b"1"}), ("m" * 300, {"txt": b"2"})])
    text = run("extract", tmp_path / "in", tmp_path / "out", status=1)
    assert "m" * 300 in text and "too long" in text
    assert files(tmp_path / "out") == {"k" * 245 + ".txt": b"1"}


@pytest.mark.parametrize(
    "samples",
    [
        [(f"{folder}/{n}", {"txt": b"t", "cls": b"%d" % n}) for folder in "ab" for n in range(2)],
        [(f"clip{n}", {"000.txt": b"0", "001.txt": b"1", "json": b"{}"}) for n in range(2)],
        [(f"v{n}", {"bin": b"0", "info.json": b"{}", "en-us.vtt": b"x"}) for n in range(2)],
        [(escape_key(name), {"txt": b"t"}) for name in ("Track 2.0", "1.2.840.0", "100%")],
    ],
    ids=["labels", "frames", "subtitles", "dots"],
)
def test_packing_what_was_extracted_gives_the_same_samples(tmp_path, samples):
    write_dataset(tmp_path / "in", samples)
    run("extract", tmp_path / "in", tmp_path / "files")
    wdsload.pack(tmp_path / "files", tmp_path / "again")
    assert dict(scan(tmp_path / "again")) == dict(samples)
