"""The one way in to stored bytes."""

import builtins
import contextlib
import functools
import glob
import logging
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from wdsload.arguments import parse_size
from wdsload.errors import NotFoundError, UsageError
from wdsload.storage import pipe, urls
from wdsload.storage.backend import Entry, Pins, Upload, ends_early
from wdsload.storage.local import FileWriter, LocalFiles
from wdsload.storage.remote import FIRST_PIECE, Remote, read_ahead
from wdsload.storage.retry import RetryPolicy, Servers
from wdsload.storage.settings import Options

if TYPE_CHECKING:
    from wdsload.storage.cache import CachedObject
    from wdsload.storage.hub import Hub

T = TypeVar("T")

FOLDER = ".wdsload"  # beside a dataset's shards, for its other files
LOCK_NAME = "lock"
_PIPE_TIMEOUTS = 10  # a command may be retrying by itself

_log = logging.getLogger("wdsload")


class Storage:
    """Picklable, and safe in threads and across a fork.

    The first version read of each URL is pinned: any other is a StorageError. `size` is an
    object's size as its index states it: any other is a DamageError. `digest` is the index's
    content id, which the cache goes by where a server names no version.
    """

    def __init__(
        self,
        options: Mapping[str, Any] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_size: int | str | None = None,
    ) -> None:
        self._options = Options(options)
        self._cache_dir = _checked_cache_dir(cache_dir, cache_size)
        self._cache_size = None if cache_size is None else parse_size("cache_size", cache_size)
        self._pins = Pins()
        self._local = LocalFiles(self._pins)
        self._servers = Servers()
        self._uncacheable: set[str] = set()
        # By process id: a connection or a lock inherited over a fork must never be used.
        self._remotes: dict[int, Remote] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_remotes": {}}

    def reads_directly(self, url: str) -> bool:
        """Whether this is a file that is read where it lies, so that small reads are cheap."""
        return self._cache_dir is None and urls.is_local(url)

    def note_named(self, named: Iterable[str]) -> None:
        """Notes URLs that the user gave. From now on, headers go to their servers alone."""
        servers = {urls.origin(url) for url in named if urls.is_http(url)}
        self._servers.named = servers | (self._servers.named or set())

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
        """Exactly the bytes from `start` to `stop`. Setting `cancel` ends the retries."""
        start, stop = _checked_range(url, start, stop)
        if self.reads_directly(url):
            return self._local.read_ranges(url, [(start, stop)], size)[0]
        if start == stop:
            return b""
        if cached := self._cached(url, size, digest, cancel):
            if stop > cached.size:
                raise ends_early(url, cached.size, stop)
            return cached.read(start, stop, cancel)
        return self._fetch(url, size, start, stop, cancel)

    def read_ranges(
        self,
        url: str,
        ranges: Iterable[tuple[int, int]],
        *,
        size: int | None = None,
        digest: str | None = None,
        cancel: threading.Event | None = None,
    ) -> builtins.list[bytes]:
        """`read` for each (start, stop). A local file is opened only once."""
        if self.reads_directly(url):
            return self._local.read_ranges(url, [_checked_range(url, *r) for r in ranges], size)
        return [self.read(url, *r, size=size, digest=digest, cancel=cancel) for r in ranges]

    def read_with(
        self,
        read: Callable[[int], T],
        url: str,
        ranges: Sequence[tuple[int, int]],
        size: int | None,
    ) -> T:
        """Lets `read` take these ranges from the descriptor of a file that `reads_directly`."""
        with self._local.opened(url, ranges, size) as file:
            return read(file.fileno())

    def stream(
        self, url: str, *, size: int | None = None, digest: str | None = None
    ) -> Generator[bytes, None, None]:
        """The whole object, front to back. Closing the generator ends what it started."""
        if self.reads_directly(url) or (urls.is_local(url) and not os.path.isfile(url)):
            yield from self._local.stream(url, size)
        elif urls.is_pipe(url):
            timeout = RetryPolicy(self._options.of("pipe")).timeout
            yield from pipe.stream(url, _PIPE_TIMEOUTS * timeout)
        elif cached := self._cached(url, size, digest, None):
            first = cached.read(0, min(FIRST_PIECE, cached.size), None)
            yield from read_ahead(first, cached.size, cached.read)
        else:
            yield from self._remote(url).stream(url, size)

    def read_all(self, url: str) -> bytes:
        """A small object as it is now: not pinned, and from the cache only if offline."""
        if urls.is_local(url):
            return self._local.read_all(url)
        if urls.is_pipe(url):
            return b"".join(self.stream(url))
        return self._remote(url).read_all(url)

    def read_if_there(self, url: str) -> bytes | None:
        try:
            return self.read_all(url)
        except NotFoundError:
            return None

    def size(self, url: str) -> int:
        if urls.is_local(url):
            return self._local.size(url)
        return self._remote(url).size(url)

    def list(self, prefix: str) -> list[Entry]:
        """The files directly under a folder or prefix, sorted. A web server lists none."""
        if urls.is_local(prefix):
            return self._local.list(prefix)
        folder = prefix.removesuffix("/") + "/"
        return sorted(self._remote(prefix).list(folder, "", False))

    def names(self, prefix: str) -> builtins.list[str]:
        """The names in a folder. On a network disk that is far quicker than `list`."""
        if urls.is_local(prefix):
            return self._local.names(prefix)
        return [urls.basename(entry.url) for entry in self.list(prefix)]

    def glob(self, pattern: str) -> builtins.list[str]:
        if urls.is_local(pattern):
            return sorted(glob.iglob(urls.local_path(pattern), recursive=True))
        return self._remote(pattern).glob(pattern)

    @contextlib.contextmanager
    def create(self, url: str) -> Iterator[Upload]:
        """The object gets its name only on a clean exit."""
        upload: Upload = (
            FileWriter(url) if urls.is_local(url) else self._remote(url).backend(url).upload(url)
        )
        try:
            yield upload
            upload.finish()
        except BaseException:
            upload.abort()
            raise
        self._unpin(url)

    def swap(self, url: str, old: bytes | None, new: bytes) -> bool:
        """Replaces a small object in one step, if it still holds `old`. None means no object."""
        self._unpin(url)
        if not urls.is_local(url):
            return self._remote(url).swap(url, old, new)
        folder = urls.parent(url)
        if urls.basename(folder) != FOLDER:
            folder = urls.join(folder, FOLDER)
        return self._local.swap(url, old, new, urls.join(folder, LOCK_NAME))

    def update(self, url: str, make: Callable[[bytes | None], bytes]) -> None:
        """Gives a small object what `make` returns for it, whoever else writes it meanwhile."""
        while True:
            old = self.read_if_there(url)
            if (new := make(old)) == old or self.swap(url, old, new):
                return

    def together(self, url: str) -> contextlib.AbstractContextManager[None]:
        """Writes within it may be held back until its end, where the store limits their number."""
        if urls.scheme(url) != "hf":
            return contextlib.nullcontext()
        return cast("Hub", self._remote(url).backend(url)).gathered()

    def sync(self, urls_to_keep: Iterable[str]) -> None:
        """Makes local files and their names survive a power cut. A bucket does that by itself."""
        self._local.sync([urls.local_path(url) for url in urls_to_keep if urls.is_local(url)])

    def delete(self, url: str) -> None:
        if urls.is_local(url):
            self._local.delete(url)
        else:
            backend = self._remote(url).backend(url)
            with contextlib.suppress(NotFoundError):
                backend.policy.run(url, lambda: backend.delete(url))
        self._unpin(url)

    def _unpin(self, url: str) -> None:
        self._pins.forget(url)
        if remote := self._remotes.get(os.getpid()):
            remote.forget(url)

    def _remote(self, url: str) -> Remote:
        if urls.is_pipe(url):
            raise UsageError(
                f"{urls.redact(url)} can only be read from front to back. Use a path or a URL here."
            )
        if (pid := os.getpid()) not in self._remotes:
            cache = None
            if self._cache_dir is not None:
                from wdsload.storage.cache import ChunkFolder

                cache = ChunkFolder(self._cache_dir, self._cache_size)
            self._remotes.setdefault(pid, Remote(self._options, self._pins, self._servers, cache))
        return self._remotes[pid]

    def _fetch(
        self, url: str, size: int | None, start: int, stop: int, cancel: threading.Event | None
    ) -> bytes:
        if urls.is_local(url):
            return self._local.read_ranges(url, [(start, stop)], size)[0]
        remote = self._remote(url)
        data = remote.read(url, start, stop, size, cancel)
        if len(data) < stop - start:
            actual = remote.pin(url, size, cancel).size
            raise ends_early(url, start + len(data) if actual is None else actual, stop)
        return data

    def _cached(
        self, url: str, size: int | None, digest: str | None, cancel: threading.Event | None
    ) -> "CachedObject | None":
        remote = self._remote(url)
        if remote.cache is None:
            return None
        from wdsload.storage.cache import CachedObject

        # The server's version comes before the digest: otherwise a damaged shard, once cached,
        # would outlive its repair.
        version = (
            self._local.pin(url, size) if urls.is_local(url) else remote.pin(url, size, cancel)
        )
        total = size if version.size is None else version.size
        if total is None or not (version.tag or digest):
            if urls.origin(url) not in self._uncacheable:
                self._uncacheable.add(urls.origin(url))
                _log.warning("Not caching %s: it gives no size or version.", urls.origin(url))
            return None
        # With a digest the query is not needed, so a URL that is signed anew still hits.
        name = urls.redact(url) if digest else url
        return CachedObject(
            folder=remote.cache,
            url=url,
            identity=repr((name, int(total), version.tag, digest)),
            size=int(total),
            fetch=functools.partial(self._fetch, url, size),
            claim_timeout=max(2 * RetryPolicy(self._options.of(urls.scheme(url))).timeout, 10),
        )


def _checked_range(url: str, start: int, stop: int) -> tuple[int, int]:
    if not 0 <= start <= stop:
        raise UsageError(f"Bytes {start} to {stop} of {urls.redact(url)} are not a range.")
    return int(start), int(stop)


def _checked_cache_dir(cache_dir: str | os.PathLike[str] | None, cache_size: object) -> str | None:
    if cache_dir is None:
        if cache_size is not None:
            raise UsageError("cache_size has no effect without cache_dir. Give both.")
        return None
    if not isinstance(cache_dir, str | os.PathLike) or not urls.is_local(os.fspath(cache_dir)):
        raise UsageError("cache_dir must be the path of a local folder.")
    return os.path.abspath(os.path.expanduser(urls.local_path(os.fspath(cache_dir))))
