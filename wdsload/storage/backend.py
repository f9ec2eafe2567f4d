"""What a kind of remote store must offer."""

import base64
import hashlib
import importlib
import re
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple, Protocol

from wdsload.errors import StorageError, UsageError
from wdsload.storage.objects import Entry, Version
from wdsload.storage.retry import RetryPolicy
from wdsload.storage.settings import family
from wdsload.storage.urls import redact, scheme

_PACKAGES_OF = {"gs": "gcsfs", "az": "adlfs", "hf": "huggingface_hub fsspec"}
CONNECTIONS = 32
CHECK_ADDRESS = "Check the address, the endpoint and the network."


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
