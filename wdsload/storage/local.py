"""Local files. No descriptor outlives a call, so forks and early exits need no care."""

import contextlib
import errno
import hashlib
import os
import sys
from collections.abc import Generator, Iterator, Sequence
from typing import BinaryIO

from wdsload.errors import DeniedError, NotFoundError, StorageError
from wdsload.storage.backend import Entry, Pins, Version, ends_early
from wdsload.storage.urls import join, local_path

STREAM_CHUNK = 1 << 20
_PARTIAL = ".wdsload-partial"
_LOCK_TIMEOUT = 60
_LONGEST_NAME = 255  # bytes, on most file systems
_SHARING_VIOLATION = 32  # Windows' error for a file that is open elsewhere
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF)  # FUSE and network mounts


class LocalFiles:
    def __init__(self, pins: Pins) -> None:
        self._pins = pins

    def read_ranges(
        self, url: str, ranges: Sequence[tuple[int, int]], size: int | None
    ) -> list[bytes]:
        with self.opened(url, ranges, size) as file:
            return [_read_range(url, file, start, stop) for start, stop in ranges]

    @contextlib.contextmanager
    def opened(
        self, url: str, ranges: Sequence[tuple[int, int]], size: int | None
    ) -> Iterator[BinaryIO]:
        """The file, checked to be unchanged and to have these ranges."""
        stop = max((stop for _, stop in ranges), default=0)
        try:
            with open(local_path(url), "rb", buffering=0) as file:
                actual = self._check(url, os.fstat(file.fileno()), size).size or 0
                if stop > actual:
                    raise ends_early(url, actual, stop)
                try:
                    yield file
                except EOFError:
                    raise ends_early(url, os.fstat(file.fileno()).st_size, stop) from None
        except OSError as error:
            raise _explain("read", url, error) from None

    def stream(self, url: str, size: int | None) -> Generator[bytes, None, None]:
        with _explained("read", url), open(local_path(url), "rb", buffering=0) as file:
            regular = file.seekable()  # a named pipe has no version
            while True:
                chunk = file.read(STREAM_CHUNK)
                if regular:
                    self._check(url, os.fstat(file.fileno()), size)
                if not chunk:
                    return
                yield chunk

    def read_all(self, url: str) -> bytes:
        with _explained("read", url), open(_file_path(url), "rb") as file:
            return file.read()

    def size(self, url: str) -> int:
        with _explained("read", url):
            return os.stat(_file_path(url)).st_size

    def names(self, prefix: str) -> list[str]:
        try:
            return os.listdir(local_path(prefix))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise _explain("list", prefix, error) from None

    def list(self, prefix: str) -> list[Entry]:
        entries = []
        for name in self.names(prefix):
            # Folders are left out, and so is what another writer has deleted meanwhile.
            with contextlib.suppress(NotFoundError):
                if not name.endswith(_PARTIAL):
                    entries.append(Entry(url := join(prefix, name), self.size(url)))
        return sorted(entries)

    def swap(self, url: str, old: bytes | None, new: bytes, lock_path: str) -> bool:
        import filelock

        try:
            os.makedirs(os.path.dirname(lock_path), exist_ok=True)
            with filelock.FileLock(lock_path, timeout=_LOCK_TIMEOUT, mode=0o666):
                try:
                    now = self.read_all(url)
                except NotFoundError:
                    now = None
                if now != old:
                    return False
                file = FileWriter(url)
                try:
                    file.write(new)
                    file.finish()
                except BaseException:
                    file.abort()
                    raise
                return True
        except filelock.Timeout:
            raise StorageError(
                f"Another program has held {lock_path} for a minute. End it, or delete that file."
            ) from None
        except OSError as error:
            raise _explain("write", url, error) from None

    def pin(self, url: str, size: int | None) -> Version:
        with _explained("read", url):
            return self._check(url, os.stat(local_path(url)), size)

    def sync(self, paths: Sequence[str]) -> None:
        mode = "r+b" if sys.platform == "win32" else "rb"
        for path in paths:
            with _explained("write", path), open(path, mode) as file:
                _fsync(file.fileno())
        for folder in {os.path.dirname(os.path.abspath(path)) for path in paths}:
            _sync_folder(folder)

    def delete(self, url: str) -> None:
        with _explained("delete", url), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.remove(local_path(url))

    def _check(self, url: str, status: os.stat_result, size: int | None) -> Version:
        version = Version(status.st_size, str(status.st_mtime_ns))
        self._pins.check(url, version, size)
        return version


class FileWriter:
    """The temporary name is fixed, so that a rerun replaces what a killed run left."""

    def __init__(self, url: str) -> None:
        self._path = local_path(url)
        folder, name = os.path.split(os.path.abspath(self._path))
        if len(os.fsencode(f".{name}{_PARTIAL}")) > _LONGEST_NAME:
            name = hashlib.sha256(os.fsencode(name)).hexdigest()
        self._partial = os.path.join(folder, f".{name}{_PARTIAL}")
        with _explained("write", self._path):
            os.makedirs(folder, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                os.remove(self._partial)  # another live writer keeps its own, now nameless, file
            self._file = open(self._partial, "xb", buffering=STREAM_CHUNK)  # noqa: SIM115
            self._identity = os.fstat(self._file.fileno())

    def write(self, data: bytes) -> int:
        try:
            return self._file.write(data)
        except OSError as error:
            raise _explain("write", self._path, error) from None

    def finish(self) -> None:
        with _explained("write", self._path):
            self._file.flush()
            # After a power cut, a name that was given before the data was written is an empty file.
            if replacing := os.path.exists(self._path):
                _fsync(self._file.fileno())
            self._close()
            if not self._is_ours():
                raise StorageError(
                    f"Another process is writing {self._path} too. Run one writer at a time."
                )
            os.replace(self._partial, self._path)
            if replacing:
                _sync_folder(os.path.dirname(self._partial))

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            self._close()
        with contextlib.suppress(OSError):
            if self._is_ours():
                os.remove(self._partial)

    def _close(self) -> None:
        if not self._file.closed:
            with self._file:
                with contextlib.suppress(OSError):  # closing tries again, and says why not
                    self._file.flush()
                # On exFAT, macOS gives a file its inode number only with its first bytes.
                self._identity = os.fstat(self._file.fileno())

    def _is_ours(self) -> bool:
        try:
            return os.path.samestat(os.stat(self._partial), self._identity)
        except FileNotFoundError:
            return False


def _read_range(url: str, file: BinaryIO, start: int, stop: int) -> bytes:
    file.seek(start)
    data = file.read(stop - start)
    while len(data) < stop - start:  # one system call returns 2 GB at most
        if not (more := file.read(stop - start - len(data))):
            raise ends_early(url, start + len(data), stop)
        data += more
    return data


def _fsync(descriptor: int) -> None:
    if sys.platform == "darwin":  # its fsync leaves the data in the drive's own cache
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def _sync_folder(path: str) -> None:
    with contextlib.suppress(OSError):  # Windows cannot open a folder
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _fsync(descriptor)
        finally:
            os.close(descriptor)


def _file_path(url: str) -> str:
    path = local_path(url)
    if os.path.isdir(path):
        raise NotFoundError(f"{url} is a folder, not a file. Check the path.")
    return path


@contextlib.contextmanager
def _explained(action: str, url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _explain(action, url, error) from None


def _explain(action: str, url: str, error: OSError) -> StorageError:
    if action == "read" and isinstance(error, FileNotFoundError | NotADirectoryError):
        return NotFoundError(f"{url} does not exist. Check the path.")
    if getattr(error, "winerror", None) == _SHARING_VIOLATION:
        return DeniedError(f"Cannot {action} {url}. Another process has it open: end that first.")
    text = f"Cannot {action} {url}: {error.strerror or error}."
    if isinstance(error, PermissionError):
        return DeniedError(f"{text} Check its permissions.")
    remedy = "Check the path and the free space." if action == "write" else "Check the path."
    return StorageError(f"{text} {remedy}")
