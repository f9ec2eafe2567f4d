"""The one way in to stored bytes."""

import builtins
import contextlib
import os
import threading
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from wdsload.storage.local import LocalFiles
from wdsload.storage.objects import Entry, Pins, Writer


class Storage:
    def __init__(
        self,
        options: Mapping[str, Any] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_size: int | str | None = None,
    ) -> None:
        self._pins = Pins()
        self._local = LocalFiles(self._pins)

    def read(
        self,
        url: str,
        start: int,
        stop: int,
        *,
        size: int | None = None,
        digest: str | None = None,
        cancel: threading.Event | None = None,
    ) -> bytes:
        return self._local.read(url, start, stop, size)

    def stream(
        self, url: str, *, size: int | None = None, digest: str | None = None
    ) -> Generator[bytes, None, None]:
        return self._local.stream(url, size)

    def read_all(self, url: str) -> bytes:
        return self._local.read_all(url)

    def size(self, url: str) -> int:
        return self._local.size(url)

    def list(self, prefix: str) -> list[Entry]:
        return self._local.list(prefix)

    def glob(self, pattern: str) -> builtins.list[str]:
        return sorted(self._local.glob(pattern))

    @contextlib.contextmanager
    def create(self, url: str) -> Iterator[Writer]:
        with self._local.create(url) as writer:
            yield writer
        self._pins.forget(url)

    def delete(self, url: str) -> None:
        self._local.delete(url)
        self._pins.forget(url)
