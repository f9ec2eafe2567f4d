"""Tar shards, their sidecars and their index. Nothing here imports torch."""

from wdsload.format.attachments import Builder, read_attachment
from wdsload.format.catalog import Catalog
from wdsload.format.discovery import open_catalog
from wdsload.format.folder import JOURNAL_NAME
from wdsload.format.naming import escape_key, is_shard_name, split_name, unescape_key
from wdsload.format.records import Record, Table
from wdsload.format.shard import MAX_MEMBER_SIZE, Attachment, Sample, Shard, SidecarRef
from wdsload.format.shard_index import (
    INDEX_NAME,
    SIZES_NAME,
    ViewFound,
    shard_from_entry,
    shard_to_entry,
)
from wdsload.format.shard_reader import ShardReader
from wdsload.format.sidecar import sidecar_name
from wdsload.format.tar_shard_writer import END_SIZE, TarShardWriter, sample_size

__all__ = [
    "END_SIZE",
    "INDEX_NAME",
    "JOURNAL_NAME",
    "MAX_MEMBER_SIZE",
    "SIZES_NAME",
    "Attachment",
    "Builder",
    "Catalog",
    "Record",
    "Sample",
    "Shard",
    "ShardReader",
    "SidecarRef",
    "Table",
    "TarShardWriter",
    "ViewFound",
    "escape_key",
    "is_shard_name",
    "open_catalog",
    "read_attachment",
    "sample_size",
    "shard_from_entry",
    "shard_to_entry",
    "sidecar_name",
    "split_name",
    "unescape_key",
]
