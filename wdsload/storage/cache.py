"""The disk cache: checksummed chunk files, under a size limit that all processes keep.

Any range is served from aligned chunks, each fetched by only one of the processes that want it.
A chunk file is one 8-byte xxh3 for each page, then the data. Nothing here needs a clean exit.
An answer file (see offline.py) is laid out the same way. The ledger holds the bytes in use.
"""

import contextlib
import errno
import hashlib
import itertools
import logging
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import filelock
import xxhash

from wdsload.errors import UsageError
from wdsload.storage.retry import check_cancelled

FOLDER = "wdsload-cache-1"  # another layout takes another folder
CHUNK = 2 << 20
PAGE = 1 << 16
_SUM = 8
_BLOCK = 4096
_OURS = re.compile(r"[0-9a-f]{32}(-\d+\.(chunk|lock)|\.answer)")
_EVICT_TO = 0.9  # of the limit, so that the folder is seldom scanned
_KEEP_FREE = 10**9
_LEDGER_TIMEOUT = 10.0
_STALE_LOCK_AGE = 3600
_POLL = 0.02
_CLAIMS_AT_ONCE = 8  # each holds a descriptor

_log = logging.getLogger("wdsload")


class ChunkFolder:
    def __init__(self, cache_dir: str, limit: int | None) -> None:
        self._root = os.path.join(cache_dir, FOLDER)
        self._limit = limit
        self._writing = threading.Lock()
        self._warned = False
        try:
            os.makedirs(self._root, exist_ok=True)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, getattr(errno, "EDQUOT", None)):
                raise UsageError(
                    f"Cannot keep a cache in {cache_dir}: {error.strerror}. "
                    "Choose another cache_dir."
                ) from None

    def load(
        self, name: str, size: int, start: int, stop: int, kind: str = "chunk"
    ) -> memoryview | None:
        """Bytes `start` to `stop` of a chunk of `size` bytes, if they are there and sound."""
        path = self._path(name, kind)
        first, last = start // PAGE, _pages(stop)
        try:
            with open(path, "rb", buffering=0) as file:
                sums = file.read(_pages(size) * _SUM)
                file.seek(first * PAGE, os.SEEK_CUR)
                data = memoryview(file.read(min(last * PAGE, size) - first * PAGE))
        except OSError:
            return None
        if _checksums(name, first, data) != sums[first * _SUM : last * _SUM] or not data:
            _log.warning("The cache file %s is damaged. It is fetched again.", path)
            with contextlib.suppress(OSError):
                os.remove(path)
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # eviction goes by this
        return data[start - first * PAGE : stop - first * PAGE]

    def load_answer(self, name: str) -> bytes | None:
        try:
            stored = os.path.getsize(self._path(name, "answer"))
        except OSError:
            return None
        size = max(0, stored - -(-stored // (PAGE + _SUM)) * _SUM)
        data = self.load(name, size, 0, size, "answer")
        return None if data is None else bytes(data)

    def store_answer(self, name: str, data: bytes) -> None:
        with contextlib.suppress(OSError):  # an older answer must go, even if this one cannot stay
            os.remove(self._path(name, "answer"))
        self.store(name, memoryview(data), "answer")

    def store(self, name: str, data: memoryview, kind: str = "chunk") -> None:
        """Never fails: what cannot be cached is fetched again."""
        sums = _checksums(name, 0, data)
        partial = os.path.join(self._root, "partial")  # one name: a kill leaves one at most
        try:
            with self._writing, self._ledger_lock():
                self._reserve(_on_disk(len(sums) + len(data)))
                try:
                    with open(partial, "wb") as file:
                        file.write(sums)
                        file.write(data)
                    os.makedirs(os.path.dirname(self._path(name, kind)), exist_ok=True)
                    os.replace(partial, self._path(name, kind))
                except OSError:
                    with contextlib.suppress(OSError):
                        os.remove(partial)
                    raise
        except OSError as error:
            if not self._warned:
                self._warned = True
                cause = error.strerror or error
                _log.warning("Cannot add to the cache %s: %s. Reading goes on.", self._root, cause)

    @contextlib.contextmanager
    def claim(self, name: str) -> Iterator[bool]:
        """Whether it falls to the caller to fetch a chunk, as nobody else is doing so."""
        path = self._path(name, "lock")
        lock = filelock.FileLock(path)
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            lock.acquire(timeout=0)
            ours = True
        except filelock.Timeout:
            ours = False
        except (OSError, NotImplementedError):  # a full or read-only disk: go on unlocked
            ours = True
        try:
            yield ours
        finally:
            if ours:
                lock.release()
                with contextlib.suppress(OSError):
                    os.remove(path)  # at worst, a race here fetches a chunk twice

    def _path(self, name: str, kind: str) -> str:
        return os.path.join(self._root, name[:2], f"{name}.{kind}")

    @contextlib.contextmanager
    def _ledger_lock(self) -> Iterator[None]:
        os.makedirs(self._root, exist_ok=True)  # the user may delete the cache at any time
        lock = filelock.FileLock(os.path.join(self._root, "ledger.guard"))
        try:
            lock.acquire(timeout=0.1 if self._warned else _LEDGER_TIMEOUT, poll_interval=0.002)
        except NotImplementedError:
            raise OSError("its file system has no locks") from None
        try:
            yield
        finally:
            lock.release()

    def _reserve(self, size: int) -> None:
        """The ledger is written first, so it errs on the high side. A scan puts it right."""
        if self._limit is None:
            disk = shutil.disk_usage(self._root)
            if disk.free - size < min(_KEEP_FREE, disk.total // 20):
                raise OSError("the disk is nearly full")
        elif size + _BLOCK > self._limit:
            raise OSError("cache_size is too small for one chunk")
        ledger = os.open(os.path.join(self._root, "ledger"), os.O_RDWR | os.O_CREAT, 0o666)
        with open(ledger, "r+b", buffering=0) as file:
            text = file.read(20)
            used = int(text) if len(text) == 20 and text.isdigit() else self._evict_to(None)
            if self._limit is not None and used + size > self._limit:
                used = self._evict_to(int(self._limit * _EVICT_TO) - size)
            file.seek(0)
            file.write(b"%020d" % (used + size))

    def _evict_to(self, target: int | None) -> int:
        """Deletes the chunks unused for longest, and returns the bytes that remain."""
        chunks = sorted(self._scan())
        used = _BLOCK + sum(size for _, size, _ in chunks)
        for _, size, path in chunks:
            if target is None or used <= target:
                break
            with contextlib.suppress(OSError):  # Windows keeps a file that is being read
                os.remove(path)
                used -= size
        return used

    def _scan(self) -> Iterator[tuple[int, int, str]]:
        for folder, _, names in os.walk(self._root):
            for name in filter(_OURS.fullmatch, names):
                path = os.path.join(folder, name)
                with contextlib.suppress(OSError):
                    status = os.stat(path)
                    if not name.endswith(".lock"):
                        yield status.st_mtime_ns, _on_disk(status.st_size), path
                    elif time.time() - status.st_mtime > _STALE_LOCK_AGE:
                        os.remove(path)


@dataclass(frozen=True)
class CachedObject:
    folder: ChunkFolder
    url: str
    identity: str  # names this version of this object; only its hash reaches the disk
    size: int
    fetch: Callable[[int, int, threading.Event | None], bytes]
    claim_timeout: float  # how long to wait for a chunk that another process is fetching

    def read(self, start: int, stop: int, cancel: threading.Event | None) -> bytes:
        numbers = range(start // CHUNK, -(-stop // CHUNK))
        found: dict[int, memoryview] = {}
        deadline = time.monotonic() + self.claim_timeout
        while missing := [n for n in numbers if not self._load(n, start, stop, found)]:
            check_cancelled(self.url, cancel)
            # Claim what is free, and never wait while holding a claim: neighbouring ranges
            # share a chunk, and would otherwise be fetched one after the other.
            with contextlib.ExitStack() as claims:
                free = (n for n in missing if claims.enter_context(self._claim(n, deadline)))
                ours = list(itertools.islice(free, _CLAIMS_AT_ONCE))
                absent = [n for n in ours if not self._load(n, start, stop, found)]
                for run in _runs(absent):
                    self._fetch_run(run, start, stop, found, cancel)
            if not ours:
                time.sleep(_POLL)
        return b"".join(found[n] for n in numbers)

    def _claim(self, number: int, deadline: float) -> contextlib.AbstractContextManager[bool]:
        if time.monotonic() > deadline:
            return contextlib.nullcontext(True)
        return self.folder.claim(self._name(number))

    def _name(self, number: int) -> str:
        return f"{hashed(self.identity)}-{number}"

    def _load(self, number: int, start: int, stop: int, found: dict[int, memoryview]) -> bool:
        if number not in found:
            base = number * CHUNK
            size = min(CHUNK, self.size - base)
            low, high = max(start - base, 0), min(stop - base, size)
            if (part := self.folder.load(self._name(number), size, low, high)) is not None:
                found[number] = part
        return number in found

    def _fetch_run(
        self,
        run: range,
        start: int,
        stop: int,
        found: dict[int, memoryview],
        cancel: threading.Event | None,
    ) -> None:
        data = memoryview(self.fetch(run.start * CHUNK, min(run.stop * CHUNK, self.size), cancel))
        for number in run:
            chunk = data[(number - run.start) * CHUNK :][:CHUNK]
            self.folder.store(self._name(number), chunk)
            found[number] = chunk[max(start - number * CHUNK, 0) : stop - number * CHUNK]


def hashed(identity: str) -> str:
    """A file name that gives no secret away."""
    return hashlib.sha256(identity.encode(errors="surrogatepass")).hexdigest()[:32]


def _pages(size: int) -> int:
    return -(-size // PAGE)


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _checksums(name: str, first_page: int, data: memoryview) -> bytes:
    seed = xxhash.xxh3_64_intdigest(name.encode()) + first_page  # a page is sound only in its place
    return b"".join(
        xxhash.xxh3_64_digest(data[at : at + PAGE], (seed + at // PAGE) % 2**64)
        for at in range(0, len(data), PAGE)
    )


def _runs(numbers: list[int]) -> list[range]:
    runs: list[range] = []
    for number in numbers:
        start = runs.pop().start if runs and runs[-1].stop == number else number
        runs.append(range(start, number + 1))
    return runs
