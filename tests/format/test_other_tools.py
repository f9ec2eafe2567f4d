"""Our shards in other tools, and theirs in ours."""

import json
import subprocess
import tarfile

import pytest

from tests.format.shards import members_of, read, scan, tar_bytes, write_dataset
from tests.format.test_tar_reader import FORMATS, needs_gnu_tar
from wdsload.commands.index.building import build_index
from wdsload.format import open_catalog
from wdsload.storage import Storage

SHORT = [
    ("a", {"jpg": b"1" * 700, "cls": b"3", "left.png": b""}),
    ("v1.0/b c", {"jpg": b"2" * 512}),
    ("日本/é", {"txt": "é".encode()}),
]
DEEP = [*SHORT, ("d" * 90 + "/" + "e" * 80, {"jpg": b"4", "cls": b"5"})]
LONG = [*DEEP, ("f" * 200, {"jpg": b"6"})]


def by_webdataset(path):
    from webdataset.tariterators import group_by_keys, tar_file_expander

    with open(path, "rb") as stream:
        samples = list(group_by_keys(tar_file_expander([{"url": "", "stream": stream}])))
    return [(s["__key__"], {f: v for f, v in s.items() if f[:2] != "__"}) for s in samples]


def assert_same_as_webdataset(path, count):
    expected = by_webdataset(path)
    assert len(expected) == count
    assert scan(path) == expected
    build_index(path, Storage())
    assert scan(path) == expected
    assert read(open_catalog(path, Storage()).shards[0]) == expected


@pytest.mark.parametrize("format", FORMATS)
def test_shards_from_tarfile(tmp_path, format):
    odd = ["g.JPG", "g.Seg.PNG", "noextension", ".hidden", "__meta__", "__m__/a.x", "h/__m__/a.x"]
    odd += ["i/.jpg", "i/.cls", "j.k/.jpg", "l.", "./m.x", "/n.x", "../o.x", "a.jpg"]
    samples = DEEP if format == tarfile.USTAR_FORMAT else LONG
    members = members_of(samples) + [(name, name.encode()) for name in odd]
    (tmp_path / "a.tar").write_bytes(tar_bytes(members, format))
    assert_same_as_webdataset(tmp_path / "a.tar", len(samples) + 8)


@pytest.mark.parametrize("options", [{}, {"format": "GNU_FORMAT"}, {"format": "PAX_FORMAT"}])
def test_shards_from_webdataset(tmp_path, options):
    from webdataset import TarWriter

    with TarWriter((tmp_path / "a.tar").as_uri(), encoder=False, **options) as writer:
        for key, fields in DEEP:
            writer.write({"__key__": key, **fields})
    assert_same_as_webdataset(tmp_path / "a.tar", len(DEEP))


@needs_gnu_tar
@pytest.mark.parametrize(
    ("flags", "samples"),
    [
        ("-Hv7", SHORT),
        ("-Hustar", DEEP),
        ("-Holdgnu", LONG),
        ("-Hgnu --label=v1.0 -b 200", LONG),
        ("-Hposix --pax-option=comment=global -b 1", LONG),
    ],
)
def test_shards_from_gnu_tar(tmp_path, flags, samples):
    for name, data in members_of(samples):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(data)
    command = ["tar", "-cf", "a.tar", "--sort=name", *flags.split(), "-C", "in", "."]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert_same_as_webdataset(tmp_path / "a.tar", len(samples))


def test_tarfile_and_webdataset_read_our_shards(tmp_path):
    samples = [*LONG, ("latin-\udce9", {"x": b"7"})]
    write_dataset(tmp_path, samples)
    with tarfile.open(tmp_path / "part-0.tar", encoding="utf-8") as tar:
        assert [(info.name, tar.extractfile(info).read()) for info in tar] == members_of(samples)
    assert by_webdataset(tmp_path / "part-0.tar") == samples


@needs_gnu_tar
def test_gnu_tar_extracts_our_shards_without_a_warning(tmp_path):
    write_dataset(tmp_path, LONG)
    done = subprocess.run(["tar", "-xf", "part-0.tar"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    for name, data in members_of(LONG):
        assert (tmp_path / name).read_bytes() == data


def test_our_index_is_a_wids_index_and_has_sizes_for_open_clip(tmp_path):
    write_dataset(tmp_path, SHORT)
    index = json.loads((tmp_path / "shardindex.json").read_bytes())
    assert index["wids_version"] == 1
    size = (tmp_path / "part-0.tar").stat().st_size
    assert {"url": "part-0.tar", "nsamples": 3, "filesize": size}.items() <= index["shardlist"][
        0
    ].items()
    assert json.loads((tmp_path / "sizes.json").read_bytes()) == {"part-0.tar": 3}
    assert [path.name for path in tmp_path.glob("*.tar*")] == ["part-0.tar"]
