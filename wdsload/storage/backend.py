"""What a kind of store must offer, and what is known of the objects in it."""

import base64
import hashlib
import importlib
import re
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple, Protocol

from wdsload.errors import DamageError, StorageError, UsageError
from wdsload.storage.retry import RetryPolicy
from wdsload.storage.settings import family
from wdsload.storage.urls import redact, scheme

_PACKAGES_OF = {"gs": "gcsfs", "az": "adlfs", "hf": "huggingface_hub fsspec"}
CONNECTIONS = 32
CHECK_ADDRESS = "Check the address, the endpoint and the network."


class Entry(NamedTuple):
    url: str
    size: int


class Version(NamedTuple):
    size: int | None  # None where a web server does not tell
    tag: str  # an ETag, a generation or a time of change; empty where there is none
    gzipped: bool = False  # sent with Content-Encoding: gzip; `size` is then the compressed one


class Pins:
    """The first version seen of each object, which every later read must match."""

    def __init__(self) -> None:
        self._versions: dict[str, Version] = {}

    def get(self, url: str) -> Version | None:
        return self._versions.get(url)

    def forget(self, url: str) -> None:
        self._versions.pop(url, None)

    def check(self, url: str, version: Version, stated_size: int | None) -> None:
        pinned = self._versions.setdefault(url, version)
        resized = None not in (pinned.size, version.size) and pinned.size != version.size
        if resized or (pinned.tag and version.tag and pinned.tag != version.tag):
            raise StorageError(
                f"{redact(url)} changed while it was being read. Start the run again, and write "
                "new data to a new place rather than over data in use."
            )
        if version.tag and not pinned.tag:
            self._versions[url] = version
        if stated_size is not None and version.size is not None and version.size != stated_size:
            cause = "It was replaced or extended"
            if version.size < stated_size:
                cause = f"It is cut short at byte {version.size}"
            raise DamageError(
                f"{redact(url)} has {version.size} bytes, but its index says {stated_size}. "
                f"{cause}: copy it again, or index it again."
            )


def ends_early(url: str, actual: int, stop: int) -> DamageError:
    return DamageError(
        f"{redact(url)} ends at byte {actual}, but bytes up to {stop} are needed. "
        "It is cut short: copy it again."
    )


class RejectedError(StorageError):
    """The server answered, but neither with the object nor with "missing" or "forbidden"."""


class Reply(NamedTuple):
    version: Version
    whole: bool  # the body starts at byte 0, whatever was asked for
    read: Callable[[int], bytes]  # up to so many bytes; none at the end
    close: Callable[[], None]


class Upload(Protocol):
    def write(self, data: bytes, /) -> object: ...
    def finish(self) -> None: ...
    def abort(self) -> None: ...


class Backend(Protocol):
    """`list` and `upload` retry each request that they make. The others make one attempt."""

    policy: RetryPolicy

    def get(self, url: str, start: int, stop: int | None, pinned: Version | None) -> Reply: ...
    def stat(self, url: str) -> Version: ...
    def delete(self, url: str) -> None: ...
    def upload(self, url: str) -> Upload: ...

    def put_if(self, url: str, data: bytes, tag: str | None) -> bool:
        """Writes only if the object still has this version tag; for None, if there is none."""

    def list(self, folder: str, starts_with: str, recursive: bool) -> list[Entry]:
        """`folder` ends in a slash. `starts_with` is a hint: other names may come too."""


def empty_reply(version: Version) -> Reply:
    return Reply(version, False, lambda _: b"", lambda: None)


def content_md5(data: bytes | bytearray) -> str:
    """The checksum that every store accepts with an upload."""
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


def range_header(start: int, stop: int | None) -> str | None:
    if stop is None:
        return f"bytes={start}-" if start else None
    return f"bytes={start}-{stop - 1}"


def size_in_content_range(url: str, header: str, start: int) -> int | None:
    match = re.fullmatch(r"bytes[ =](\d+)-\d+/(\d+|\*)", header.strip())
    if not match or int(match[1]) != start:
        raise StorageError(
            f"The server of {redact(url)} was asked for bytes from {start}, and sent another "
            "range. Check for a faulty proxy, or copy the data elsewhere."
        )
    return None if match[2] == "*" else int(match[2])


def require(module: str, url: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = _PACKAGES_OF.get(family(scheme(url)), module)
        raise UsageError(
            f"{scheme(url)}:// URLs need more packages. Run: pip install {package}"
        ) from None
