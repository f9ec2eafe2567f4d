"""Whatever a sidecar says, even with sound checksums, reading it gives samples or our errors."""

import contextlib
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from wdsload.errors import DamageError, UsageError
from wdsload.format import Shard, ShardReader, SidecarRef, TarShardWriter
from wdsload.format.blobs import pack_columns
from wdsload.storage import Storage

_SAMPLES = 3


class _Memory(Storage):
    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__()
        self._files = files

    def read(self, url: str, start: int, stop: int, **_: Any) -> bytes:
        assert 0 <= start <= stop <= len(self._files[url]), "a read outside the file"
        return self._files[url][start:stop]

    def reads_directly(self, url: str) -> bool:
        return False

    def read_ranges(self, url: str, ranges: Iterable[tuple[int, int]], **_: Any) -> list[bytes]:
        return [self.read(url, *each) for each in ranges]


def _make() -> tuple[bytes, bytes, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        with TarShardWriter(Storage(), str(Path(folder, "a.tar"))) as writer:
            for number in range(_SAMPLES):
                writer.add(f"k{number}", {"x": bytes(600), f"y{number}": b""})
        ref = writer.shard.sidecar
        assert ref
        sidecar = Path(ref.url).read_bytes()
        tar = Path(writer.shard.url).read_bytes()
    return tar, sidecar[: ref.header_size], sidecar[ref.header_size :]


_TAR, _HEADER, _PAGE = _make()


def seeds() -> list[bytes]:
    return [_HEADER, _PAGE]


def check(data: bytes) -> None:
    _read(data, _PAGE, _SAMPLES)
    for pages in ([data], [_PAGE, data]):
        columns = {
            "page_samples": np.full(len(pages), _SAMPLES, "<u4"),
            "page_size": np.array(list(map(len, pages)), "<u8"),
            "page_checksum": np.array(list(map(xxh3_64_intdigest, pages)), "<u8"),
        }
        header = _HEADER[:16] + pack_columns({k: v.tobytes() for k, v in columns.items()})
        _read(header, b"".join(pages), _SAMPLES * len(pages))


def _read(header: bytes, pages: bytes, count: int) -> None:
    ref = SidecarRef("sidecar", len(header + pages), len(header), xxh3_128_hexdigest(header))
    shard = Shard("tar", count, len(_TAR), ref)
    reader = ShardReader(_Memory({"tar": _TAR, "sidecar": header + pages}), max_member_size=2000)
    with contextlib.suppress(DamageError, UsageError):
        for rows in (np.arange(count), np.array([0, count - 1])):
            samples = reader.read(shard, rows)
            assert len(samples) == len(rows)
            assert all(isinstance(s, DamageError) or s["__padding__"] is False for s in samples)
        assert len(reader.keys(shard)) == count
        assert reader.members(shard, count - 1)[1]
