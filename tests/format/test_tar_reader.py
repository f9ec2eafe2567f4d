import bz2
import gzip
import io
import itertools
import lzma
import os
import shutil
import sys
import tarfile
import tracemalloc
import zlib

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.format.shards import make_samples, members_of, parse, patch_header, scan, tar_bytes
from wdsload.errors import DamageError, UsageError
from wdsload.format.tar.parser import TarReader

FORMATS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]
COMPRESSORS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": zstandard.compress,
}
SAMPLES = make_samples(5)
TAR = tar_bytes(members_of(SAMPLES))
THREE = tar_bytes([("a.x", b"1" * 600), ("b.x", b"2" * 600), ("c.x", b"3")])

needs_gnu_tar = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("tar"), reason="needs GNU tar"
)
parts = st.text("abAB09-_ %é日😀", min_size=1, max_size=70).filter(lambda s: s[:2] != "__")
keys = st.lists(parts, min_size=1, max_size=3).map("/".join)
fields = st.dictionaries(
    st.sampled_from(["jpg", "cls", "left.png", "é"]),
    st.sampled_from([0, 1, 511, 512, 513, 1500]).map(lambda size: os.urandom(size)),
    min_size=1,
)


@settings(max_examples=150)
@given(
    st.dictionaries(keys, fields, max_size=5),
    st.sampled_from(FORMATS),
    st.sampled_from([0, 1.7e9 + 0.25]),
    st.sampled_from([7, 511, 512, 1000, 1 << 20]),
)
def test_the_parser_agrees_with_tarfile(samples, format, mtime, chunk):
    try:
        data = tar_bytes(members_of(samples.items()), format, mtime)
    except ValueError:  # a name too long for ustar
        data = tar_bytes(members_of(samples.items()), tarfile.GNU_FORMAT)
    with tarfile.open(fileobj=io.BytesIO(data), encoding="utf-8") as tar:
        expected = [(info.name, tar.extractfile(info).read()) for info in tar]
    found = parse(data, chunk)
    assert members_of(found) == expected
    assert found == list(samples.items())


@pytest.mark.parametrize(
    "size",
    [b"\x80" + (600).to_bytes(11, "big"), b"       1130 ", b"000000001130", b"1130\0abcdefg"],
)
def test_sizes_in_every_notation(size):
    data = patch_header(THREE, 0, 124, size)
    assert tarfile.TarInfo.frombuf(data[:512], "utf-8", "strict").size == 600
    assert parse(data) == parse(THREE)


def test_a_pax_size_overrides_the_header():
    info = tarfile.TarInfo("a.x")
    info.pax_headers = {"size": "3"}
    data = info.tobuf() + b"abc".ljust(512, b"\0") + bytes(1024)
    assert parse(data) == [("a", {"x": b"abc"})]


def test_a_checksum_of_signed_bytes_is_accepted():
    data = bytearray(tar_bytes([("é.x", b"1")], tarfile.USTAR_FORMAT))
    data[148:156] = b"%06o\0 " % tarfile.calc_chksums(data[:512])[1]
    assert parse(bytes(data)) == [("é", {"x": b"1"})]


def test_litter_does_not_split_a_sample():
    directory = {"type": tarfile.DIRTYPE}
    members = [("d.v1", directory), ("d/._a.jpg", b"x"), ("d/a.jpg", b"1"), ("d/._a.cls", b"x")]
    members += [(name, b"x") for name in (".DS_Store", "d/.DS_Store", "d/Thumbs.db", "README")]
    members += [("__MACOSX/d/a.jpg", b"x"), ("d/__MACOSX/a.jpg", b"x"), ("d/e.f", directory)]
    members += [("__meta__/a.json", b"x"), ("d/a.CLS", b"2")]
    assert parse(tar_bytes(members)) == [("d/a", {"jpg": b"1", "cls": b"2"})]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "byte 0: the file is empty"),
        (b"<!DOCTYPE html><h1>403</h1>", "byte 0: this is an HTML"),
        (b"\n<html>" + b" " * 2000, "byte 0: this is an HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "byte 0: this is a Git LFS"),
        (b"\xff\xd8" * 1000, "byte 0: this is not a tar file"),
        (THREE[:1536], "byte 1,536: the shard is cut short, before its closing blocks"),
        (THREE[:1600], "byte 1,600: the shard is cut short, inside a header"),
        (THREE[:2100], "byte 2,100: the shard is cut short, inside 'b.x'"),
        (THREE[:4096], "byte 4,096: the shard is cut short, before its closing blocks"),
        (THREE[:4608], "byte 4,608: the shard is cut short, inside the closing blocks"),
        (THREE[:1540] + b"!" + THREE[1541:], "byte 1,536: the tar header is damaged"),
        (THREE[:1536] + bytes(1536) + THREE[3072:], "byte 1,536: .* data follows at byte 3,072"),
        (THREE + THREE, "byte 4,096: .*joined with cat"),
        (patch_header(THREE, 1536, 124, b"-0000001130\0"), "byte 1,536: .* as a size"),
        (patch_header(THREE, 1536, 124, b"\xff" * 12), "byte 1,536: .* as a size"),
        (patch_header(THREE, 1536, 156, b"x"), "byte 1,536: a PAX record is malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_names_the_shard_and_the_byte(data, message):
    with pytest.raises(DamageError, match=f"^shard.tar, {message}"):
        parse(data)


def test_an_archive_of_nothing_is_not_damage():
    assert parse(tar_bytes([])) == []


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (tarfile.SYMTYPE, "symbolic link"),
        (tarfile.LNKTYPE, "hard link"),
        (tarfile.FIFOTYPE, "special file"),
    ],
)
def test_links_are_reported(kind, words, caplog):
    with pytest.raises(DamageError, match=f"'b.jpg' is a {words}"):
        parse(tar_bytes([("a.jpg", b"1"), ("b.jpg", {"type": kind, "linkname": "a.jpg"})]))
    assert parse(tar_bytes([("latest", {"type": kind}), ("a.x", b"1")])) == [("a", {"x": b"1"})]
    assert f"'latest', a {words}" in caplog.text


@pytest.mark.parametrize("second", ["a.jpg", "a.JPG", "a.__key__", "a.__padding__"])
def test_a_field_twice_is_an_error(second):
    with pytest.raises(DamageError, match=r"byte 1,024: sample 'a' has the field .* twice"):
        parse(tar_bytes([("a.jpg", b"1"), (second, b"2")]))


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_compression_is_recognised_by_content(tmp_path, kind):
    compress = COMPRESSORS[kind]
    (tmp_path / "a.tar").write_bytes(compress(TAR))
    assert scan(tmp_path / "a.tar") == SAMPLES
    assert parse(compress(TAR[:3000]) + compress(TAR[3000:]), chunk=100) == SAMPLES


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_damaged_compressed_data_is_an_error(kind):
    data = COMPRESSORS[kind](TAR)
    for damaged in (data[: len(data) // 2], data[:10] + bytes(50) + data[60:]):
        with pytest.raises(DamageError, match=r"^shard.tar, byte [\d,]+ of the inflated tar"):
            parse(damaged)


def test_a_name_like_a_magic_number_is_not_compression():
    assert parse(tar_bytes([("BZh91AY.x", b"1")])) == [("BZh91AY", {"x": b"1"})]


def test_zstd_without_its_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "zstandard", None)
    with pytest.raises(UsageError, match=r"pip install 'wdsload\[zstd\]'"):
        parse(zstandard.compress(TAR))


def test_a_huge_member_is_refused_before_it_is_read():
    header = patch_header(THREE, 0, 124, b"\x80" + (100 * 10**9).to_bytes(11, "big"))[:512]
    with pytest.raises(
        DamageError, match=r"claims 100 GB, over the limit of 1 GB.*max_member_size"
    ):
        list(TarReader(itertools.chain([header], itertools.repeat(TAR)), "x").samples())
    with pytest.raises(DamageError, match="over the limit of 599 B"):
        parse(THREE, max_member_size=599)
    assert len(parse(THREE, max_member_size=600)) == 3
    with pytest.raises(DamageError, match="an extended header claims 100 GB"):
        parse(patch_header(header, 0, 156, b"L"))


def test_endless_inflation_is_refused_in_bounded_memory():
    def endless():
        deflate = zlib.compressobj(1, wbits=31)
        yield deflate.compress(TAR)
        while True:
            yield deflate.compress(bytes(1 << 20)) + deflate.flush(zlib.Z_SYNC_FLUSH)

    tracemalloc.start()
    try:
        with pytest.raises(DamageError, match="more than 64 MiB of zeros"):
            list(TarReader(endless(), "x").samples())
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_name_prefix_counts_in_every_header_but_gnus():
    old = patch_header(patch_header(THREE, 0, 257, bytes(8)), 0, 345, b"folder")
    assert parse(old)[0][0] == "folder/a"
    gnu = patch_header(patch_header(THREE, 0, 257, b"ustar  \0"), 0, 345, b"14500000000")
    assert parse(gnu)[0][0] == "a"


@pytest.mark.parametrize("record", ["path", "size"])
def test_a_global_name_or_size_is_refused(record):
    with pytest.raises(DamageError, match="a global PAX header"):
        parse(tarfile.TarInfo.create_pax_global_header({record: "1"}) + THREE)
