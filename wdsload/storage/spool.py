"""Whole copies of objects whose server ignores `Range`, so that each is downloaded once."""

import contextlib
import logging
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Generator
from typing import IO

from wdsload.errors import StorageError
from wdsload.storage.backend import ends_early
from wdsload.storage.urls import origin, redact

MAX_BYTES = 4 * 10**9
MAX_FILES = 64

_log = logging.getLogger("wdsload")


class _Copy:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.file: IO[bytes] | None = None  # nameless, so it goes with the process
        self.size = 0

    def __del__(self) -> None:  # an evicted copy may still have readers
        if self.file:
            self.file.close()


class Spool:
    def __init__(self) -> None:
        self._copies: OrderedDict[str, _Copy] = OrderedDict()
        self._servers: set[str] = set()
        self._lock = threading.Lock()

    def __contains__(self, url: str) -> bool:
        return url in self._copies

    def forget(self, url: str) -> None:
        with self._lock:
            self._copies.pop(url, None)

    def read(
        self, url: str, start: int, stop: int, download: Callable[[], Generator[bytes, None, None]]
    ) -> bytes:
        copy = self._copy_of(url)
        with copy.lock:
            if copy.file is None:
                copy.file = _download(url, download())
                copy.size = copy.file.tell()
            if stop > copy.size:
                raise ends_early(url, copy.size, stop)
            copy.file.seek(start)
            return copy.file.read(stop - start)

    def _copy_of(self, url: str) -> _Copy:
        with self._lock:
            if origin(url) not in self._servers:
                self._servers.add(origin(url))
                _log.warning(
                    "%s ignores Range requests, so whole files are downloaded to %s. "
                    "A server that honours them is much faster.",
                    origin(url),
                    tempfile.gettempdir(),
                )
            copy = self._copies.setdefault(url, _Copy())
            self._copies.move_to_end(url)
            while len(self._copies) > MAX_FILES or (
                sum(other.size for other in self._copies.values()) - copy.size > MAX_BYTES
            ):
                self._copies.popitem(last=False)
            return copy


def _download(url: str, chunks: Generator[bytes, None, None]) -> IO[bytes]:
    try:
        with contextlib.closing(chunks), contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile())
            file.writelines(chunks)
            file.flush()
            on_failure.pop_all()
            return file
    except OSError as error:
        raise StorageError(
            f"Cannot copy {redact(url)} to {tempfile.gettempdir()}: {error.strerror}. "
            "Free some space there, or set TMPDIR."
        ) from None
