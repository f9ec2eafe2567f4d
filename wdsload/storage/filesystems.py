"""Any scheme that fsspec knows. The back ends for gs://, az:// and hf:// build on this one."""

import contextlib
import io
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import TimeoutError as FutureTimeout
from typing import Any, ClassVar

import fsspec
import fsspec.asyn

from wdsload.errors import NotFoundError, StorageError, UsageError
from wdsload.storage import backend
from wdsload.storage.backend import Reply, Upload
from wdsload.storage.content_encoding import is_gzip
from wdsload.storage.fsspec_clients import explained, shared_client, within
from wdsload.storage.objects import Entry, Version
from wdsload.storage.retry import RetryPolicy, TransientError, UnreachableError
from wdsload.storage.settings import RETRY_OPTIONS, family
from wdsload.storage.urls import origin, redact, scheme

_VERSION_KEYS = ("generation", "etag", "ETag", "mtime", "last_modified", "modify", "created")
_BYTES_PER_TIMEOUT = 2e6  # a driver shows no progress, so a larger call gets more time
_TIMEOUTS_FOR_LISTING = 20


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
            return backend.empty_reply(before)
        try:
            data, after = self.read_piece(url, start, stop, before)
        except StorageError:
            if pinned and (now := self.stat(url)) != pinned:
                return backend.empty_reply(now)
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
            return within(timeout, method, *arguments, **named)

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
                    client = within(timeout, kind, skip_instance_cache=True, **options)
                self.prepare(client)
                return client

            with shared_client(kind, options).borrow(connect) as client:
                yield client, kind._strip_protocol(url)

    def send(self, url: str, source: Any) -> None:
        timeout = self.timeout_for(2 * self.PIECE)
        source.seek(0)
        with self._client(url) as (client, path):
            name = path if self.atomic_writes else f"{path}.wdsload-partial"
            if not self.atomic_writes:
                within(timeout, client.makedirs, client._parent(path), exist_ok=True)
            file = within(
                timeout, client.open, name, "wb", block_size=self.PIECE, **self.upload_options
            )
            try:
                while piece := source.read(self.PIECE):
                    within(timeout, file.write, piece)
                within(timeout, file.close)
            except BaseException as error:
                if client.async_impl or not isinstance(error, FutureTimeout | KeyboardInterrupt):
                    with contextlib.suppress(Exception):
                        within(min(self.policy.timeout, 5), file.discard)
                with contextlib.suppress(AttributeError):
                    file.closed = True  # or the garbage collector would publish the part
                raise
            if not self.atomic_writes:
                within(timeout, client.mv, name, path)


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
