"""gs://, az:// and every other scheme that fsspec knows."""

import contextlib
import io
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import TimeoutError as FutureTimeout
from typing import Any

import fsspec
import fsspec.asyn

from wdsload.errors import DeniedError, NotFoundError, StorageError, UsageError, WdsloadError
from wdsload.storage import backend
from wdsload.storage.backend import Reply, Upload
from wdsload.storage.objects import Entry, Version
from wdsload.storage.retry import RETRYABLE_STATUSES, RetryPolicy, TransientError
from wdsload.storage.settings import RETRY_OPTIONS, family
from wdsload.storage.urls import origin, redact, scheme, scrub
from wdsload.threads import Pool

_PIECE = 8 << 20
_ATOMIC_WRITES = ("gs", "az", "hf")
_VERSION_KEYS = ("generation", "etag", "ETag", "mtime", "last_modified", "modify", "created")
_RETRYABLE_ERRORS = {  # by name: their libraries may not be installed
    *("ClientError", "TransportError", "IncompleteReadError", "ServiceResponseError"),
    *("ServiceRequestError", "ProxyError", "ConnectionError", "EOFError"),
}
# Never freed: a forked child that finalised its parent's client would wait on a dead event loop.
_filesystems: dict[tuple[int, str], Any] = {}


class Filesystems:
    def __init__(self, options: Mapping[str, Any], policy: RetryPolicy) -> None:
        self.policy = policy
        self._options = {k: v for k, v in options.items() if k not in RETRY_OPTIONS}
        self._connecting = threading.Lock()
        self._one_at_a_time = threading.Lock()  # blocking clients are seldom thread-safe

    def get(self, url: str, start: int, stop: int | None, pinned: Version | None = None) -> Reply:
        """fsspec's reads name no version, so each lies between two looks at the object."""
        before = pinned or self.stat(url)
        size = before.size or 0
        stop = min(size if stop is None else stop, size, start + _PIECE)
        if start >= stop:
            return backend.empty_reply(before)
        try:
            patience = self.policy.timeout * (1 + (stop - start) / 2e6)
            data = self._call(url, "cat_file", patience, start=start, end=stop)
        except StorageError:
            if pinned and (now := self.stat(url)) != pinned:
                return backend.empty_reply(now)
            raise
        after = self.stat(url)
        if not pinned and after != before:
            raise TransientError("it is being rewritten")
        whole = len(data) > stop - start  # the server ignored the range
        if whole and after == before and len(data) != size:
            raise TransientError(f"{len(data)} bytes came instead of {stop - start}")
        return Reply(after, whole, io.BytesIO(data).read, lambda: None)

    def stat(self, url: str) -> Version:
        # These libraries retry for minutes by themselves, even at a wrong address.
        reached = origin(url) in self.policy.reached
        info = self._call(url, "info", self.policy.timeout if reached else self._first_patience())
        if info["type"] == "directory":
            raise NotFoundError(f"{redact(url)} is a folder, not a file. Check the URL.")
        tag = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")
        return Version(int(info["size"]), tag)

    def list(self, folder: str, starts_with: str, recursive: bool) -> list[Entry]:
        if origin(folder) not in self.policy.reached:
            with contextlib.suppress(NotFoundError, DeniedError):
                self.policy.run(folder, lambda: self.stat(folder))
        method, patience = "find" if recursive else "ls", 20 * self.policy.timeout
        try:
            found = self.policy.run(
                folder, lambda: self._call(folder, method, patience, detail=True)
            )
        except NotFoundError:
            return []
        root = self._open(folder)[1].strip("/") + "/"
        return [
            Entry(folder + name[len(root) :], int(info["size"]))
            for info in (found.values() if recursive else found)
            if (name := info["name"].lstrip("/")).startswith(root)
            and info["type"] == "file"
            and not name.endswith("/")
        ]

    def upload(self, url: str) -> Upload:
        self.policy.run(url, lambda: self._open(url))
        return _StagedUpload(url, lambda file: self.policy.run(url, lambda: self._send(url, file)))

    def delete(self, url: str) -> None:
        self._call(url, "rm_file", self.policy.timeout)

    def _first_patience(self) -> float:
        return min(self.policy.timeout, 5.0)

    def _send(self, url: str, source: Any) -> None:
        filesystem, path = self._open(url)
        atomic = family(scheme(url)) in _ATOMIC_WRITES
        name = path if atomic else f"{path}.wdsload-partial"
        patience = self.policy.timeout * (1 + _PIECE / 1e6)
        source.seek(0)
        with self._explained(url), self._exclusive(filesystem):
            if not atomic:
                _within(patience, filesystem.makedirs, filesystem._parent(path), exist_ok=True)
            file = _within(patience, filesystem.open, name, "wb", block_size=_PIECE)
            try:
                while piece := source.read(_PIECE):
                    _within(patience, file.write, piece)
                _within(patience, file.close)
            except BaseException:
                with contextlib.suppress(Exception):
                    _within(self._first_patience(), file.discard)
                with contextlib.suppress(AttributeError):
                    file.closed = True  # or the garbage collector would publish the part
                raise
            if not atomic:
                _within(patience, filesystem.mv, name, path)

    def _call(self, url: str, method: str, patience: float, **arguments: Any) -> Any:
        filesystem, path = self._open(url)
        with self._explained(url), self._exclusive(filesystem):
            self._forget_listings(filesystem)
            if filesystem.async_impl:
                call = getattr(filesystem, f"_{method}")
                return fsspec.asyn.sync(filesystem.loop, call, path, timeout=patience, **arguments)
            return _within(patience, getattr(filesystem, method), path, **arguments)

    def _forget_listings(self, filesystem: Any) -> None:
        if not filesystem.async_impl:  # the others are made without a cache
            filesystem.invalidate_cache()

    def _exclusive(self, filesystem: Any) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if filesystem.async_impl else self._one_at_a_time

    def _open(self, url: str) -> tuple[Any, str]:
        with self._connecting, self._explained(url):
            kind, options = self._kind(url)
            options = kind._get_kwargs_from_urls(url) | options
            key = os.getpid(), fsspec.utils.tokenize(kind, options)
            if key not in _filesystems:
                _filesystems[key] = kind(skip_instance_cache=True, **options)
                with contextlib.suppress(AttributeError):  # Azure's own first pause is 15 s
                    _filesystems[key].service_client._config.retry_policy.total_retries = 0
            return _filesystems[key], kind._strip_protocol(url)

    def _kind(self, url: str) -> tuple[Any, dict[str, Any]]:
        name, options = family(scheme(url)), dict(self._options)
        if name == "gs":
            # The default class also talks gRPC, which another endpoint does not offer.
            module = "gcsfs.core" if "endpoint_url" in options else "gcsfs"
            kind = backend.require(module, url).GCSFileSystem
            if options.pop("anon", False):
                options["token"] = "anon"
        elif name == "az":
            kind = backend.require("adlfs", url).AzureBlobFileSystem
        else:
            try:
                kind = fsspec.get_filesystem_class(name)
            except ValueError:
                raise UsageError(f"{redact(url)} has an unknown scheme. Check the URL.") from None
            except ImportError as error:
                raise UsageError(f"{name}:// URLs need another package. {error}") from None
        return kind, options | ({"use_listings_cache": False} if kind.async_impl else {})

    @contextlib.contextmanager
    def _explained(self, url: str) -> Iterator[None]:
        try:
            yield
        except (WdsloadError, TransientError):
            raise
        except Exception as error:
            raise _explain(url, error) from None


class _StagedUpload:
    """Gathers the object in a nameless file, so that a failed upload can start again."""

    def __init__(self, url: str, send: Callable[[Any], None]) -> None:
        self._url = url
        self._send = send
        self._file = tempfile.SpooledTemporaryFile(_PIECE)  # noqa: SIM115

    def write(self, data: bytes) -> None:
        try:
            self._file.write(data)
        except OSError as error:
            raise StorageError(
                f"Cannot stage {redact(self._url)} in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space there, or set TMPDIR."
            ) from None

    def finish(self) -> None:
        with self._file:
            self._send(self._file)

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()


def _within(seconds: float, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    pool = Pool(1, "fsspec", patience=0.1)
    with pool:
        return pool.submit(lambda: function(*args, **kwargs)).result(seconds)


def _explain(url: str, error: BaseException) -> Exception:
    cause = scrub(str(error)) or type(error).__name__
    link: BaseException | None = error
    while link is not None:  # these libraries wrap one another's errors
        status = _status(link)
        kinds = {kind.__name__ for kind in type(link).__mro__}
        if isinstance(link, FileNotFoundError) or status == 404:
            return NotFoundError(f"{redact(url)} does not exist. Check the URL.")
        if isinstance(link, PermissionError) or status in (401, 403):
            return DeniedError(f"Access to {redact(url)} was refused: {cause}. Check the login.")
        if status in RETRYABLE_STATUSES:
            return TransientError(f"HTTP {status}")
        if isinstance(link, TimeoutError | FutureTimeout | fsspec.FSTimeoutError):
            return TransientError("no answer in time", advice=backend.CHECK_ADDRESS)
        if kinds & _RETRYABLE_ERRORS:
            return TransientError(cause, advice=backend.CHECK_ADDRESS)
        link = link.__cause__
    return StorageError(f"Cannot use {redact(url)}: {cause}. Check the URL and storage options.")


def _status(error: BaseException) -> Any:
    if str(error).startswith("Forbidden"):  # gcsfs
        return 403
    holders = (error, getattr(error, "response", None))
    codes = (getattr(holder, name, None) for holder in holders for name in ("status_code", "code"))
    return next((code for code in codes if isinstance(code, int)), None)
