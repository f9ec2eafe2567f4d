"""Bytes at a URL: local files, HTTP, S3, fsspec and pipes."""

from wdsload.storage.backend import Entry, RejectedError
from wdsload.storage.expansion import expand
from wdsload.storage.retry import UnreachableError
from wdsload.storage.storage import FOLDER, Storage
from wdsload.storage.urls import (
    basename,
    is_local,
    is_pipe,
    join,
    local_path,
    parent,
    quoted,
    redact,
)

__all__ = [
    "FOLDER",
    "Entry",
    "RejectedError",
    "Storage",
    "UnreachableError",
    "basename",
    "expand",
    "is_local",
    "is_pipe",
    "join",
    "local_path",
    "parent",
    "quoted",
    "redact",
]
