"""Reading and checking a block's members, and the files to pack, in C."""

import os
import random
import struct

import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from wdsload import kernel

pytestmark = pytest.mark.usefixtures("both_forms")
DATA = random.Random(0).randbytes(200_000)


@pytest.fixture(params=["bytes", "file"])
def shard(request, tmp_path):
    if request.param == "bytes":
        yield DATA
        return
    if os.name != "posix":
        pytest.skip("only POSIX reads from a descriptor")
    (tmp_path / "shard").write_bytes(DATA)
    with open(tmp_path / "shard", "rb") as file:
        yield file.fileno()


def test_values_and_sums_of_every_length(shard):
    sizes = [0, 1, *range(2, 2200), 65_536, 150_001]
    table = np.array([[512 + n, size, 0, 0] for n, size in enumerate(sizes)])
    values = kernel.read_members(shard, table)
    assert values == [DATA[start : start + size] for start, size, *_ in table.tolist()]
    for value, (start, size, checksum, header) in zip(
        values, table.view("u8").tolist(), strict=True
    ):
        assert size <= kernel.SHORT_MEMBER or checksum == xxh3_64_intdigest(value)
        assert header == np.frombuffer(DATA[start - 512 : start], "<u8").sum()


@pytest.mark.parametrize(
    ("start", "size", "error"),
    [(199_999, 2, EOFError), (1 << 40, 1, EOFError), (511, 1, ValueError), (512, -1, ValueError)],
)
def test_a_member_outside_the_shard_is_refused(shard, start, size, error):
    with pytest.raises(error):
        kernel.read_members(shard, np.array([[start, size, 0, 0]]))


def test_records_of_entry_points_of_every_length():
    for size in range(8, 1300):
        body, seed = struct.pack("<II", 3, size) + b"jpg" + DATA[:size], 2**64 - size
        record = struct.pack("<Q", xxh3_64_intdigest(body, seed)) + body
        spans = [(0, len(record), seed), (0, len(record), 1), (5, 5, 1), (0, len(record) + 1, seed)]
        found = kernel.split_entry_points(record, np.array(spans, np.uint64))
        assert found == ({"jpg": [DATA[:size], None, None, None]}, 2)


def test_checksums_of_every_length():
    values = [DATA[size : 2 * size] for size in [*range(1100), 99_999]]
    assert kernel.checksums(values) == list(map(xxh3_64_intdigest, values))


@pytest.mark.skipif(os.name != "posix", reason="elsewhere Python reads the files")
def test_a_file_is_read_only_if_it_has_the_size_that_was_listed(tmp_path):
    file, empty = tmp_path / "é", tmp_path / "empty"
    file.write_bytes(DATA)
    empty.touch()
    size = len(DATA)
    listed = [(file, size), (empty, 0), (file, size - 1), (file, size + 1), (file, 0)]
    listed += [(f"{file}\0", size), (tmp_path / "missing", 0), (tmp_path, 0)]
    found = kernel.read_files([str(path) for path, _ in listed], [size for _, size in listed])
    assert found == [DATA, b"", *[None] * 6]
