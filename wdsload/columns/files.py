"""A shard's column file: plain Parquet, with a row for each sample in stored order."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from wdsload.columns.arrow import Table, Values, column_of
from wdsload.errors import DamageError, NotFoundError, UsageError
from wdsload.format.attachments import read_attachment
from wdsload.format.shard import Attachment, Shard
from wdsload.storage import Storage, redact

VERSION = 1
KEY = "key"
RECORDED = "columns.parquet"
ADDED = re.compile(r"added-(\d+)\.parquet")

_SHARD_DIGEST = b"wdsload.shard"
_READ_WHOLE = 256 << 10  # of a larger file, only the footer and the wanted column are read


def to_parquet(table: Table, shard: Shard) -> bytes:
    import pyarrow.parquet as pq

    file = io.BytesIO()
    pinned = table.replace_schema_metadata({_SHARD_DIGEST: shard.digest or ""})
    pq.write_table(
        pinned, file, compression="zstd", write_page_checksum=True, write_statistics=False
    )
    return file.getvalue()


def files_of(shard: Shard) -> list[Attachment]:
    """The latest first, since it overrides the others."""
    added = {int(m[1]): file for file in shard.attachments if (m := ADDED.fullmatch(file.name))}
    recorded = [file for file in shard.attachments if file.name == RECORDED]
    return [*(added[number] for number in sorted(added, reverse=True)), *recorded]


class ColumnFile:
    def __init__(self, storage: Storage, shard: Shard, attachment: Attachment) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        self._attachment = attachment
        if attachment.version > VERSION:
            raise UsageError(
                f"{redact(attachment.url)} has format version {attachment.version}, and this "
                f"wdsload reads {VERSION}. Upgrade wdsload."
            )
        if attachment.size <= _READ_WHOLE:
            file = pa.BufferReader(read_attachment(storage, attachment, shard))
        else:
            file = _RangeReader(storage, attachment)
        with self._naming_damage():
            self._file = pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
            metadata = self._file.metadata
            pinned = (metadata.metadata or {}).get(_SHARD_DIGEST, b"").decode()
            if pinned != shard.digest or metadata.num_rows != shard.samples:
                raise ValueError("it belongs to another version of its shard")
            self.names: list[str] = self._file.schema_arrow.names

    def read(self, name: str) -> Values:
        with self._naming_damage():
            # By number, because pyarrow would take the dot in "jpg.width" for a nested column.
            table = self._file.reader.read_all([self.names.index(name)], use_threads=False)
        # Nulls alone have no type, and must not change that of the other shards' values.
        return column_of(table, name) if table[name].null_count < len(table) else np.empty(0)

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        import pyarrow as pa

        remedy = "Copy it again, or delete it and run `wdsload index`."
        try:
            yield
        except NotFoundError:
            url = redact(self._attachment.url)
            raise NotFoundError(f"{url} is in the index, but missing. {remedy}") from None
        except UsageError:
            raise
        except (pa.ArrowException, OSError, ValueError, DamageError):
            url = redact(self._attachment.url)
            raise DamageError(
                f"{url} is damaged, or belongs to another version of the data. {remedy}"
            ) from None


class _RangeReader(io.RawIOBase):
    def __init__(self, storage: Storage, attachment: Attachment) -> None:
        self._storage = storage
        self._attachment = attachment
        self._position = 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._attachment.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        file, start = self._attachment, self._position
        self._position = file.size if size < 0 else min(file.size, start + size)
        return self._storage.read(
            file.url, start, self._position, size=file.size, digest=file.digest
        )
