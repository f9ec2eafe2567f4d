"""A shard's column file: plain Parquet, with a row for each sample in stored order."""

import io
import json
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from wdsload.columns.arrow import Table, Values, column_of, table_of
from wdsload.errors import UsageError
from wdsload.format.attachments import read_attachment
from wdsload.format.shard import Attachment, Shard
from wdsload.storage import Storage, redact

VERSION = 1
KEY = "key"
RECORDED = "columns.parquet"
ADDED = re.compile(r"added-(\d+)\.parquet")
CARRIED = "added-0.parquet"  # what a repack found added; its columns may differ from shard to shard
MORE = "__more__"  # the columns past the limit of a file, as a JSON object for each sample

_SHARD_DIGEST = b"wdsload.shard"
_ALIASES = b"wdsload.aliases"


def to_parquet(table: Table, shard: Shard, aliases: Mapping[str, str] | None = None) -> bytes:
    """`aliases` are other names of its columns, such as "jpg.width" for "width"."""
    import pyarrow.parquet as pq

    file = io.BytesIO()
    metadata = {_SHARD_DIGEST: shard.digest or ""}
    if aliases:
        metadata[_ALIASES] = json.dumps(aliases)
    pinned = table.replace_schema_metadata(metadata)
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
    """Read whole, since the index's checksum is all that covers Parquet's footer and headers."""

    def __init__(self, storage: Storage, shard: Shard, attachment: Attachment) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        if attachment.version > VERSION:
            raise UsageError(
                f"{redact(attachment.url)} has format version {attachment.version}, and this "
                f"wdsload reads {VERSION}. Upgrade wdsload."
            )
        self._file = pq.ParquetFile(pa.BufferReader(read_attachment(storage, attachment, shard)))
        self._stored: list[str] = self._file.schema_arrow.names
        self._aliases = json.loads((self._file.metadata.metadata or {}).get(_ALIASES, "{}"))

    @cached_property
    def names(self) -> list[str]:
        more = dict.fromkeys(name for row in self._more for name in row)
        return [*(name for name in self._stored if name != MORE), *more]

    def __contains__(self, name: str) -> bool:
        return name in self._stored or name in self._aliases or name in self.names

    def table(self) -> Table:
        return self._file.read(use_threads=False)

    def read(self, name: str) -> Values:
        name = name if name in self._stored else self._aliases.get(name, name)
        if name in self._stored:
            # By number, because pyarrow would take the dot in "jpg.width" for a nested column.
            table = self._file.reader.read_all([self._stored.index(name)], use_threads=False)
        else:
            table = table_of({name: [row.get(name) for row in self._more]})
        # Nulls alone have no type, and must not change that of the other shards' values.
        return column_of(table, name) if table[name].null_count < len(table) else np.empty(0)

    @cached_property
    def _more(self) -> list[dict[str, Any]]:
        return (
            [json.loads(text or "{}") for text in self.read(MORE)] if MORE in self._stored else []
        )
