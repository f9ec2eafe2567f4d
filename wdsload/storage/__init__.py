"""Bytes at a URL: local files, HTTP, S3, fsspec and pipes."""

from wdsload.storage.expansion import expand
from wdsload.storage.objects import Entry, Writer
from wdsload.storage.storage import Storage
from wdsload.storage.urls import basename, is_local, is_pipe, join, local_path, parent, redact

__all__ = [
    "Entry",
    "Storage",
    "Writer",
    "basename",
    "expand",
    "is_local",
    "is_pipe",
    "join",
    "local_path",
    "parent",
    "redact",
]
