import subprocess

import pytest

from tests.cli.commands import run
from tests.format.shards import parse, scan, tar_bytes
from tests.format.test_tar_reader import needs_gnu_tar
from wdsload.errors import DamageError


@needs_gnu_tar
@pytest.mark.parametrize("holes", [1, 40])  # 40 need more blocks for GNU's map
@pytest.mark.parametrize(
    "flags", ["-Hgnu", *(f"-Hposix --sparse-version={v}" for v in ("0.0", "0.1", "1.0"))]
)
def test_sparse_members_read_and_index_with_their_holes_filled(tmp_path, flags, holes):
    for name in ("a.bin", "scratch"):
        with open(tmp_path / name, "wb") as file:
            for hole in range(1, holes + 1):
                file.seek(hole << 16)
                file.write(b"%d" % hole)
            file.truncate((holes + 2 << 16) + 3)
    (tmp_path / "z.cls").write_bytes(b"2")
    command = ["tar", "-cSf", "a.tar", *flags.split(), "a.bin", "scratch", "z.cls"]
    subprocess.run(command, cwd=tmp_path, check=True)
    data = (tmp_path / "a.bin").read_bytes()
    if (tmp_path / "a.tar").stat().st_size > len(data):
        pytest.skip("this file system has no holes")
    expected = [("a", {"bin": data}), ("z", {"cls": b"2"})]
    assert scan(tmp_path) == expected
    assert "front to back: 1 shard" in run("index", tmp_path)
    assert scan(tmp_path) == expected
    assert run("ls", tmp_path) == f"a\tbin={len(data)}\nz\tcls=1\n"


@pytest.mark.parametrize(
    ("size", "pieces", "words"),
    [
        (10**15, "0,0", "over the limit"),
        (9, "0,5", "do not add up"),
        (9, "8,5", "outside the file"),
        (9, "x", "not valid"),
        (9, "1", "not valid"),
    ],
)
def test_a_bad_map_is_refused_before_anything_is_filled(size, pieces, words):
    records = {"GNU.sparse.size": str(size), "GNU.sparse.map": pieces}
    with pytest.raises(DamageError, match=words):
        parse(tar_bytes([("a.bin", {"pax_headers": records})]))
