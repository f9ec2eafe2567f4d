"""The tar parser raises only DamageError, and what it accepts, tarfile reads the same way."""

import bz2
import gzip
import io
import lzma
import tarfile

from wdsload.errors import DamageError
from wdsload.format import split_name
from wdsload.format.shard import fields_of
from wdsload.format.tar.parser import GNU_MAGIC, TarReader

Members = list[tuple[str, str, bytes]]


def seeds() -> list[bytes]:
    tars = []
    for kind in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        file = io.BytesIO()
        with tarfile.open(fileobj=file, mode="w", format=kind, encoding="utf-8") as tar:
            for name in ("a.x", "a.y", "d" * 100 + "/é.x"):
                info = tarfile.TarInfo(name)
                info.size = 3
                info.pax_headers = {"size": "3"} if name == "a.y" else {}
                tar.addfile(info, io.BytesIO(b"abc"))
            size = tar.offset + 1024
        tars.append(file.getvalue()[:size])
    return [
        *tars,
        _sparse_tar(),
        gzip.compress(tars[0]),
        bz2.compress(tars[0]),
        lzma.compress(tars[0]),
    ]


def _sparse_tar() -> bytes:
    file = io.BytesIO()
    maps = {
        b"abc": {"GNU.sparse.size": "9", "GNU.sparse.map": "1,2,5,1"},
        b"1\n4\n3\n".ljust(512, b"\0") + b"abc": {
            "GNU.sparse.major": "1",
            "GNU.sparse.minor": "0",
            "GNU.sparse.realsize": "9",
        },
    }
    with tarfile.open(fileobj=file, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for number, (stored, records) in enumerate(maps.items()):
            info = tarfile.TarInfo(f"{number}.x")
            info.size, info.pax_headers = len(stored), records
            tar.addfile(info, io.BytesIO(stored))
        size = tar.offset + 1024
    return file.getvalue()[:size]


def check(data: bytes) -> None:
    for version in (data, _with_checksums(data)):
        ours, compressed = _read(version, chunk=len(version) + 1)
        if compressed or ours is None:
            continue
        assert _read(version, chunk=700)[0] == ours
        try:
            theirs = _read_with_tarfile(version)
        except (tarfile.TarError, ValueError):  # about a field that we do not use
            continue
        # tarfile stops silently at a header that it dislikes, such as one with a bad date.
        assert ours[: len(theirs)] == theirs, (ours, theirs)


def _with_checksums(data: bytes) -> bytes:
    """Lets mutations past the header checksum."""
    blocks = bytearray(data)
    for start in range(0, len(data) - 511, 512):
        if data[start + 155] == ord(" "):
            blocks[start + 148 : start + 156] = b" " * 8
            blocks[start + 148 : start + 156] = b"%06o\0 " % sum(blocks[start : start + 512])
    return bytes(blocks)


def _read(data: bytes, chunk: int) -> tuple[Members | None, bool]:
    tar = TarReader((data[i : i + chunk] for i in range(0, len(data), chunk)), "fuzz", 10**6)
    try:
        members = [(s["__key__"], *item) for s in tar.samples() for item in fields_of(s).items()]
    except DamageError:
        return None, bool(tar.compression)
    return members, bool(tar.compression)


def _read_with_tarfile(data: bytes) -> Members:
    members = []
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:", encoding="utf-8") as tar:
        for info in tar:
            header = data[info.offset_data - 512 : info.offset_data]
            if header[345] and header[257:265] == GNU_MAGIC:
                break  # tarfile takes GNU's access time for a part of the name
            if info.issparse():
                break  # tarfile would fill in a claimed size of any length
            if info.isreg() and (parts := split_name(info.name)):
                members.append((*parts, data[info.offset_data : info.offset_data + info.size]))
    return members
