"""Reads that survive faults, on any back end. One `Remote` serves one process."""

import contextlib
import json
import re
import threading
from collections.abc import Callable, Generator
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain, takewhile
from typing import TYPE_CHECKING

from wdsload.errors import DeniedError, NotFoundError, StorageError, UsageError
from wdsload.storage.backend import Backend, Entry, Pins, Version, require
from wdsload.storage.content_encoding import inflated, must_inflate
from wdsload.storage.retry import Attempts, RetryPolicy, Servers, TransientError, check_cancelled
from wdsload.storage.settings import Options, family
from wdsload.storage.spool import Spool
from wdsload.storage.urls import is_http, redact, scheme
from wdsload.threads import Pool

if TYPE_CHECKING:
    from wdsload.storage.cache import ChunkFolder

FIRST_PIECE = 2 << 20
PIECE = 4 << 20
PIECES_AHEAD = 4
_HIDDEN = ("._", ".wdsload")  # what macOS leaves beside a copied file, and our own folder


class _RangeIgnored(Exception):
    pass


class Remote:
    def __init__(
        self, options: Options, pins: Pins, servers: Servers, cache: "ChunkFolder | None"
    ) -> None:
        self.cache = cache
        self._options = options
        self._pins = pins
        self._servers = servers
        self._backends: dict[str, Backend] = {}
        self._spool = Spool()
        self._answer: Callable[[str, str, Callable[[], bytes]], bytes] = lambda _, __, ask: ask()
        if cache:
            from wdsload.storage.offline import LastAnswers

            self._answer = LastAnswers(cache, options, servers).get

    def backend(self, url: str) -> Backend:
        name = family(scheme(url))
        if name not in self._backends:
            options = self._options.of(name)
            made = _backend_class(name, url)(options, RetryPolicy(options, self._servers))
            self._backends.setdefault(name, made)
        return self._backends[name]

    def stat(self, url: str, cancel: threading.Event | None = None) -> Version:
        backend = self.backend(url)

        def ask() -> bytes:
            return json.dumps(backend.policy.run(url, lambda: backend.stat(url), cancel)).encode()

        return Version(*json.loads(self._answer("version", url, ask)))

    def glob(self, pattern: str) -> list[str]:
        """One listing, narrowed by the text before the first wildcard."""
        fixed = re.split(r"[*?[]", pattern, maxsplit=1)[0]
        if is_http(pattern) or fixed.count("/") < 3:
            raise UsageError(
                f"Cannot expand {redact(pattern)}: web servers and bucket names cannot be listed. "
                "Name the shards with braces, as in shard-{000..099}.tar."
            )
        folder = fixed[: fixed.rindex("/") + 1]
        parts = pattern[len(folder) :].split("/")
        entries = self.list(folder, fixed[len(folder) :], len(parts) > 1 or "**" in parts)
        return sorted(url for url, _ in entries if _matches(parts, url[len(folder) :].split("/")))

    def list(self, folder: str, starts_with: str, recursive: bool) -> list[Entry]:
        def ask() -> bytes:
            entries = self.backend(folder).list(folder, starts_with, recursive)
            return json.dumps([(url[len(folder) :], size) for url, size in entries]).encode()

        names = json.loads(self._answer(f"list {recursive} {starts_with}", folder, ask))
        return [Entry(folder + name, size) for name, size in names]

    def read_all(self, url: str) -> bytes:
        def ask() -> bytes:
            return b"".join(self._fetch(url, 0, None, None, Pins(), None, small=True))

        return self._answer("content", url, ask)

    def swap(self, url: str, old: bytes | None, new: bytes) -> bool:
        backend = self.backend(url)
        refusals = Attempts(backend.policy, url, None)
        while True:
            pins, now = Pins(), None
            with contextlib.suppress(NotFoundError, DeniedError):  # S3 says either of a missing one
                now = b"".join(self._fetch(url, 0, None, None, pins, None, small=True))
            if now != old:
                return now == new  # an earlier attempt worked, and its answer was lost
            version = pins.get(url)
            tag = version.tag if version and now is not None else None
            if backend.policy.run(url, partial(backend.put_if, url, new, tag)):
                return True
            refusals.failed(TransientError("the server refuses a conditional write"))

    def pin(self, url: str, size: int | None, cancel: threading.Event | None = None) -> Version:
        version = self._pins.get(url) or self.stat(url, cancel)
        if must_inflate(url, version, size):
            version = Version(None, version.tag)
        self._pins.check(url, version, size)
        return version

    def forget(self, url: str) -> None:
        self._spool.forget(url)

    def read(
        self, url: str, start: int, stop: int, size: int | None, cancel: threading.Event | None
    ) -> bytes:
        """May come short, but only where the object ends."""
        if url not in self._spool:
            with contextlib.suppress(_RangeIgnored):
                return b"".join(self._fetch(url, start, stop, size, self._pins, cancel))
        data = self._spool.read(
            url, start, stop, lambda: self._fetch(url, 0, None, size, self._pins, cancel)
        )
        self.pin(url, size, cancel)
        return data

    def size(self, url: str) -> int:
        size = self.stat(url).size
        if size is None:
            return sum(map(len, self._fetch(url, 0, None, None, Pins(), None)))
        return size

    def stream(self, url: str, size: int | None) -> Generator[bytes, None, None]:
        try:
            first = b"".join(self._fetch(url, 0, FIRST_PIECE, size, self._pins, None))
        except _RangeIgnored:
            yield from self._fetch(url, 0, None, size, self._pins, None)
            return
        total = self.pin(url, size).size
        if total is not None:
            yield from read_ahead(
                first, total, lambda start, stop, cancel: self.read(url, start, stop, size, cancel)
            )
        elif first:
            yield first
            if len(first) == FIRST_PIECE:
                yield from self._fetch(url, FIRST_PIECE, None, size, self._pins, None)

    def _fetch(
        self,
        url: str,
        start: int,
        stop: int | None,
        size: int | None,
        pins: Pins,
        cancel: threading.Event | None,
        small: bool = False,
    ) -> Generator[bytes, None, None]:
        """After a failure, asks again from the first missing byte."""
        backend = self.backend(url)
        attempts = Attempts(backend.policy, url, cancel)
        position = start
        while True:
            check_cancelled(url, cancel)
            asked_from = position
            try:
                with contextlib.ExitStack() as replies:
                    reply = backend.get(url, position, stop, pins.get(url))
                    replies.callback(reply.close)
                    if must_inflate(url, reply.version, size, small):
                        if stop is not None:
                            raise _RangeIgnored
                        if not reply.whole:
                            reply = backend.get(url, 0, None, pins.get(url))
                            replies.callback(reply.close)
                        reply = inflated(url, reply, small)
                    pins.check(url, reply.version, size)
                    total = reply.version.size
                    end = min((n for n in (stop, total) if n is not None), default=None)
                    if reply.whole:
                        # Some servers answer so only when the range covers the object.
                        if stop is not None and (start or end != total):
                            raise _RangeIgnored
                        _skip(reply.read, position)
                    while end is None or position < end:
                        check_cancelled(url, cancel)
                        # A range is read in one call, which fills its bytes object in place.
                        wanted = PIECE if end is None else end - position
                        chunk = reply.read(wanted if stop is not None else min(wanted, PIECE))
                        if not chunk:
                            break
                        position += len(chunk)
                        attempts.succeeded()
                        yield chunk
                if total is None and stop is None and size is not None:
                    pins.check(url, Version(position, reply.version.tag), size)
                if end is None or position >= end or (total is None and position == asked_from):
                    return
                if position == asked_from:
                    raise TransientError(f"the reply ended at byte {position}")
            except TransientError as error:
                attempts.failed(error)
                if position > start and pins.get(url) == Version(None, ""):
                    raise StorageError(
                        f"The download of {redact(url)} broke off, and its server gives no size or "
                        "version to continue from safely. Try again, or copy the data elsewhere."
                    ) from None


def read_ahead(
    first: bytes, total: int, read: Callable[[int, int, threading.Event], bytes]
) -> Generator[bytes, None, None]:
    """The first bytes of an object, then the others, fetched a few pieces ahead."""
    with Pool(PIECES_AHEAD, "fetch") as pool:

        def piece(start: int) -> bytes:
            return read(start, min(start + PIECE, total), pool.closing) if start else first

        if first:
            starts = chain([0], range(len(first), total, PIECE))
            yield from pool.map(piece, starts, PIECES_AHEAD)


def _matches(patterns: list[str], names: list[str]) -> bool:
    if not patterns or not names:
        return not patterns and not names
    if names[0].startswith(_HIDDEN) and patterns[0] != "**" and not patterns[0].startswith("."):
        return False
    if patterns[0] == "**":
        visible = len(list(takewhile(lambda name: not name.startswith(_HIDDEN), names)))
        return any(_matches(patterns[1:], names[skip:]) for skip in range(visible + 1))
    return fnmatchcase(names[0], patterns[0]) and _matches(patterns[1:], names[1:])


def _skip(read: Callable[[int], bytes], count: int) -> None:
    while count:
        if not (chunk := read(min(count, PIECE))):
            raise TransientError("the reply ended early")
        count -= len(chunk)


def _backend_class(name: str, url: str) -> Callable[..., Backend]:
    if name == "http":
        from wdsload.storage.http import Http

        return Http
    if name == "s3":
        require("botocore", url)
        from wdsload.storage.s3 import S3

        return S3
    if name == "hf":
        require("huggingface_hub", url)
        require("fsspec", url)
        from wdsload.storage.hub import Hub

        return Hub
    require("fsspec", url)
    if name == "gs":
        from wdsload.storage.gcs import Gcs

        return Gcs
    if name == "az":
        from wdsload.storage.azure import Azure

        return Azure
    from wdsload.storage.filesystems import Filesystems

    return Filesystems
