"""Any scheme that fsspec knows. The back ends for gs://, az:// and hf:// build on this one.

Each call into a driver has a time limit, and raises our errors in place of the driver's.
"""

import contextlib
import io
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import TimeoutError as FutureTimeout
from typing import Any, ClassVar

import fsspec
import fsspec.asyn

from wdsload.errors import DeniedError, NotFoundError, StorageError, UsageError, WdsloadError
from wdsload.storage.backend import (
    CHECK_ADDRESS,
    Entry,
    RejectedError,
    Reply,
    Upload,
    Version,
    empty_reply,
)
from wdsload.storage.content_encoding import is_gzip
from wdsload.storage.retry import RETRYABLE_STATUSES, RetryPolicy, TransientError, UnreachableError
from wdsload.storage.settings import RETRY_OPTIONS, family
from wdsload.storage.urls import origin, redact, scheme, scrub
from wdsload.threads import Pool

_VERSION_KEYS = ("generation", "etag", "ETag", "mtime", "last_modified", "modify", "created")
_BYTES_PER_TIMEOUT = 2e6  # a driver shows no progress, so a larger call gets more time
_TIMEOUTS_FOR_LISTING = 20
_RETRYABLE_ERRORS = {  # by name: their libraries may not be installed
    *("ClientError", "TransportError", "IncompleteReadError", "ServiceResponseError"),
    *("ServiceRequestError", "ProxyError", "ConnectionError", "EOFError"),
}


class Filesystems:
    PIECE = 8 << 20
    atomic_writes = False  # whether an object appears only once it is whole
    upload_options: ClassVar[dict[str, Any]] = {}

    def __init__(self, options: Mapping[str, Any], policy: RetryPolicy) -> None:
        self.policy = policy
        self.options = {k: v for k, v in options.items() if k not in RETRY_OPTIONS}

    def get(self, url: str, start: int, stop: int | None, pinned: Version | None = None) -> Reply:
        before = pinned if pinned and pinned.size is not None else self.stat(url)
        size = before.size or 0
        at_once = before.gzipped and (start, stop) == (0, None)  # it is inflated from one reply
        stop = size if at_once else min(size if stop is None else stop, size, start + self.PIECE)
        if start >= stop:
            return empty_reply(before)
        try:
            data, after = self.read_piece(url, start, stop, before)
        except StorageError:
            if pinned and (now := self.stat(url)) != pinned:
                return empty_reply(now)
            raise
        if not pinned and after != before:
            raise TransientError("it is being rewritten")
        whole = len(data) > stop - start  # the server ignored the range
        if whole and after == before and len(data) != size:
            raise TransientError(f"{len(data)} bytes came instead of {stop - start}")
        return Reply(after, whole or at_once, io.BytesIO(data).read, lambda: None)

    def read_piece(self, url: str, start: int, stop: int, seen: Version) -> tuple[bytes, Version]:
        """The bytes and their version. fsspec's reads name none, so it is asked for afterwards."""
        data = self.call(url, "cat_file", self.timeout_for(stop - start), start=start, end=stop)
        return data, self.stat(url)

    def stat(self, url: str) -> Version:
        info = self.call(url, "info", self.policy.timeout)
        if info["type"] == "directory":
            raise NotFoundError(f"{redact(url)} is a folder, not a file. Check the URL.")
        tag = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")
        encoding = (info.get("content_settings") or {}).get("content_encoding")  # Azure's
        return Version(int(info["size"]), tag, is_gzip(encoding))

    def list(self, folder: str, starts_with: str, recursive: bool) -> list[Entry]:
        if origin(folder) not in self.policy.servers.reached:
            try:  # a listing may take minutes, so a wrong address is found with a short request
                self.policy.run(folder, lambda: self.first_contact(folder))
            except UnreachableError:
                raise
            except StorageError:
                pass
        method, timeout = "find" if recursive else "ls", _TIMEOUTS_FOR_LISTING * self.policy.timeout
        try:
            found = self.policy.run(folder, lambda: self.call(folder, method, timeout, detail=True))
        except NotFoundError:
            return []
        root = self.driver(folder)[0]._strip_protocol(folder).strip("/") + "/"
        return [
            Entry(folder + name[len(root) :], int(info["size"]))
            for info in (found.values() if recursive else found)
            if (name := info["name"].lstrip("/")).startswith(root)
            and info["type"] == "file"
            and not name.endswith("/")
        ]

    def upload(self, url: str) -> Upload:
        def connect() -> None:  # so that bad options fail before a shard is made
            with self._client(url):
                pass

        self.policy.run(url, connect)
        return StagedUpload(url, lambda file: self.policy.run(url, lambda: self.send(url, file)))

    def put_if(self, url: str, data: bytes, tag: str | None) -> bool:
        """fsspec has no conditional write. The caller has just seen the object unchanged."""
        self.send(url, io.BytesIO(data))
        return True

    def delete(self, url: str) -> None:
        self.call(url, "rm_file", self.policy.timeout)

    def call(self, url: str, method: str | Callable[..., Any], timeout: float, **named: Any) -> Any:
        """Runs the client's method of that name on the URL's path, or `method(client, path)`."""
        with self._client(url) as (client, path):
            arguments = (client, path) if callable(method) else (path,)
            if isinstance(method, str):
                method = getattr(client, f"_{method}" if client.async_impl else method)
            assert callable(method)
            if client.async_impl:
                return fsspec.asyn.sync(client.loop, method, *arguments, timeout=timeout, **named)
            self.forget_listings(client)
            return _within(timeout, method, *arguments, **named)

    def timeout_for(self, size: int) -> float:
        return self.policy.timeout * (1 + size / _BYTES_PER_TIMEOUT)

    def driver(self, url: str) -> tuple[Any, dict[str, Any]]:
        """The fsspec class for the URL, and its arguments."""
        name = family(scheme(url))
        try:
            return fsspec.get_filesystem_class(name), self.options
        except ValueError:
            raise UsageError(f"{redact(url)} has an unknown scheme. Check the URL.") from None
        except ImportError as error:
            raise UsageError(f"{name}:// URLs need another package. {error}") from None

    def prepare(self, client: Any) -> None:
        """Adjusts a new client."""

    def first_contact(self, folder: str) -> None:
        self.stat(folder)

    def forget_listings(self, client: Any) -> None:
        client.invalidate_cache()

    @contextlib.contextmanager
    def _client(self, url: str) -> Iterator[tuple[Any, str]]:
        with explained(url):
            kind, options = self.driver(url)
            options = kind._get_kwargs_from_urls(url) | options

            def connect() -> Any:
                if kind.async_impl:
                    uncached = options | {"use_listings_cache": False}
                    client = kind(skip_instance_cache=True, **uncached)
                else:  # these connect at once, and may never get an answer
                    timeout = _TIMEOUTS_FOR_LISTING * self.policy.timeout
                    client = _within(timeout, kind, skip_instance_cache=True, **options)
                self.prepare(client)
                return client

            key = os.getpid(), fsspec.utils.tokenize(kind, options)
            with _clients.setdefault(key, SharedClient()).borrow(connect) as client:
                yield client, kind._strip_protocol(url)

    def send(self, url: str, source: Any) -> None:
        timeout = self.timeout_for(2 * self.PIECE)
        source.seek(0)
        with self._client(url) as (client, path):
            name = path if self.atomic_writes else f"{path}.wdsload-partial"
            if not self.atomic_writes:
                _within(timeout, client.makedirs, client._parent(path), exist_ok=True)
            file = _within(
                timeout, client.open, name, "wb", block_size=self.PIECE, **self.upload_options
            )
            try:
                while piece := source.read(self.PIECE):
                    _within(timeout, file.write, piece)
                _within(timeout, file.close)
            except BaseException as error:
                if client.async_impl or not isinstance(error, FutureTimeout | KeyboardInterrupt):
                    with contextlib.suppress(Exception):
                        _within(min(self.policy.timeout, 5), file.discard)
                with contextlib.suppress(AttributeError):
                    file.closed = True  # or the garbage collector would publish the part
                raise
            if not self.atomic_writes:
                _within(timeout, client.mv, name, path)


class StagedUpload:
    """Gathers the object in a nameless file, so that a failed upload can start again."""

    def __init__(self, url: str, send: Callable[[Any], None]) -> None:
        self._url = url
        self._send = send
        self._file = tempfile.SpooledTemporaryFile(Filesystems.PIECE)  # noqa: SIM115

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


class SharedClient:
    """A process's one client for a driver and its options, made on first use."""

    def __init__(self) -> None:
        self.filesystem: Any = None
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def borrow(self, connect: Callable[[], Any]) -> Iterator[Any]:
        """An asynchronous client serves many threads at once, and a blocking one only one."""
        with self._lock:
            if self.filesystem is None:
                self.filesystem = connect()
            if not self.filesystem.async_impl:
                try:
                    yield self.filesystem
                except (FutureTimeout, KeyboardInterrupt):
                    self.filesystem = None  # the abandoned call may still be using it
                    raise
                return
        yield self.filesystem


# Never freed: a forked child that finalised its parent's client would wait on a dead event loop.
_clients: dict[tuple[int, str], SharedClient] = {}


def _within(seconds: float, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A blocking call cannot be stopped, so after `seconds` it is left to its thread."""
    with Pool(1, "fsspec", join_timeout=0.1) as pool:
        return pool.submit(lambda: function(*args, **kwargs)).result(seconds)


@contextlib.contextmanager
def explained(url: str) -> Iterator[None]:
    try:
        yield
    except (WdsloadError, TransientError):
        raise
    except Exception as error:
        raise _explain(url, error) from None


def _explain(url: str, error: BaseException) -> Exception:
    cause = scrub(str(error)) or type(error).__name__
    failure = StorageError
    link: BaseException | None = error
    while link is not None:  # these libraries wrap one another's errors
        status = status_of(link)
        kinds = {kind.__name__ for kind in type(link).__mro__}
        if isinstance(link, FileNotFoundError) or status == 404:
            return NotFoundError(f"{redact(url)} does not exist. Check the URL.")
        if isinstance(link, PermissionError) or status in (401, 403):
            return DeniedError(f"Access to {redact(url)} was refused: {cause}. Check the login.")
        if status in RETRYABLE_STATUSES:
            headers = getattr(getattr(link, "response", None), "headers", None)
            return TransientError(f"HTTP {status}", headers=headers)
        if isinstance(link, TimeoutError | FutureTimeout | fsspec.FSTimeoutError):
            return TransientError("no answer in time", advice=CHECK_ADDRESS)
        if kinds & _RETRYABLE_ERRORS:
            return TransientError(cause, advice=CHECK_ADDRESS)
        if status in range(400, 500):
            failure = RejectedError
        link = link.__cause__
    return failure(f"Cannot use {redact(url)}: {cause}. Check the URL and storage options.")


def status_of(error: BaseException) -> Any:
    if str(error).startswith("Forbidden"):  # gcsfs
        return 403
    holders = (error, getattr(error, "response", None))
    codes = (getattr(holder, name, None) for holder in holders for name in ("status_code", "code"))
    return next((code for code in codes if isinstance(code, int)), None)
