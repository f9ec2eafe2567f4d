import hashlib
import io
import tarfile

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.format.shards import read, scan, write_dataset, write_shard
from wdsload.errors import UsageError
from wdsload.format import (
    END_SIZE,
    TarShardWriter,
    escape_key,
    open_catalog,
    sample_size,
    split_name,
    unescape_key,
)
from wdsload.format.naming import member_name
from wdsload.format.tar_shard_writer import _header, _pax_header
from wdsload.storage import Storage


def test_sizes_are_predicted_exactly(tmp_path):
    samples = [("k" * n, {"x": bytes(n)}) for n in (1, 98, 99, *range(495, 515), *range(985, 995))]
    samples += [("é" * n, {"a": b"", "b": b"1"}) for n in range(40, 50)]
    samples += [("large", {"a": b"1", "b": b"2" * (2 << 20) + b"3", "c": b"4"})]
    shard = write_shard(tmp_path / "a.tar", samples)
    sizes = [sample_size(key, {f: len(v) for f, v in fields.items()}) for key, fields in samples]
    assert shard.size == (tmp_path / "a.tar").stat().st_size == sum(sizes) + END_SIZE
    assert scan(tmp_path / "a.tar") == read(shard) == samples
    with tarfile.open(tmp_path / "a.tar", encoding="utf-8") as tar:
        assert len(tar.getnames()) == sum(len(fields) for _, fields in samples)
        assert [bool(info.pax_headers) for info in tar.getmembers()[:3]] == [False, False, True]


def test_a_member_of_8_gib_or_more_gets_a_pax_size():
    headers = _pax_header(b"a.x", 8**11) + _header(b"a.x", 8**11, b"0")
    with tarfile.open(fileobj=io.BytesIO(headers), mode="r|") as tar:
        assert tar.next().size == 8**11


def test_version_1_is_pinned(tmp_path):
    """If this fails, stored datasets or saved states no longer mean what they did."""
    samples = [("a", {"jpg": b"12", "cls": b"0"}), ("é/b", {"jpg": b""})]
    write_dataset(tmp_path, samples, classes=["cat"], shuffled=True, extra={"n": 1})
    digests = {
        p.name: hashlib.sha256(p.read_bytes()).hexdigest()[:12] for p in tmp_path.glob("[!.]*")
    }
    assert digests == {
        "part-0.tar": "c114c08145ad",
        "part-0.wdsidx": "b0e14e24c5c6",
        "shardindex.json": "472f07164f7c",
        "sizes.json": "fcdd9b470108",
    }
    assert open_catalog(tmp_path, Storage()).fingerprint == "41a8128705fc56b8"


@pytest.mark.parametrize(
    ("key", "fields", "words"),
    [
        *(
            (key, {"x": b""}, "cannot be a key")
            for key in ("", "a.b", "/a", "../a", "a/", "a//b", "__m__/a", "d/._a", "a\0")
        ),
        ("Thumbs", {"db": b""}, "cannot be a key"),
        *(
            ("a", {"ok": b"", field: b""}, "cannot be a field")
            for field in ("", "JPG", "a/b", "__key__")
        ),
        (7, {"x": b""}, "must be text"),
        ("\ud800", {"x": b""}, "not valid Unicode"),
        ("a", {"ok": b"", "x": "text"}, "must be bytes, not str"),
        ("a", {}, "has no fields"),
        ("first", {"y": b""}, "in a row"),
    ],
    ids=ascii,
)
def test_a_refused_sample_leaves_the_shard_sound(tmp_path, key, fields, words):
    with TarShardWriter(Storage(), str(tmp_path / "a.tar")) as writer:
        writer.add("first", {"x": b"1"})
        with pytest.raises(UsageError, match=words):
            writer.add(key, fields)
        writer.add("last", {"x": bytearray(b"2")})
    expected = [("first", {"x": b"1"}), ("last", {"x": b"2"})]
    assert scan(tmp_path / "a.tar") == read(writer.shard) == expected


def test_a_failure_leaves_no_file(tmp_path):
    with pytest.raises(KeyError), TarShardWriter(Storage(), str(tmp_path / "a.tar")) as writer:
        writer.add("a", {"x": bytes(2 << 20)})
        raise KeyError
    assert list(tmp_path.iterdir()) == []


pieces = [*"./\\%_aé\n\0\udce9", "..", "__", "%2E", "__MACOSX", "._"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(pieces), min_size=1, max_size=8).map("".join))
@example("__m__")
@example("__m__/a")
@example("\udcc3\udca9")
def test_any_name_can_be_escaped_to_a_key_and_back(name):
    key = escape_key(name)
    assert split_name(member_name(key, "npy").decode()) == (key, "npy")
    as_bytes = name.encode("utf-8", "surrogateescape")
    assert unescape_key(key) == name or as_bytes.decode("utf-8", "surrogateescape") != name


def test_only_what_must_be_escaped_is():
    assert escape_key("v1.2/Track 2.0 (clean)") == "v1.2/Track 2%2E0 (clean)"
    assert unescape_key("a%20b") == "a%20b"
