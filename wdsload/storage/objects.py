"""What is known of stored objects, whatever holds them."""

from typing import NamedTuple, Protocol

from wdsload.errors import DamageError, StorageError
from wdsload.storage.urls import redact


class Entry(NamedTuple):
    url: str
    size: int


class Version(NamedTuple):
    size: int | None  # None where a web server does not tell
    tag: str  # an ETag, a generation or a time of change; empty where there is none
    gzipped: bool = False  # sent with Content-Encoding: gzip; `size` is then the compressed one


class Writer(Protocol):
    def write(self, data: bytes, /) -> object: ...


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
        if stated_size is not None and version.size not in (None, stated_size):
            raise wrong_size(url, version.size or 0, stated_size)


def wrong_size(url: str, actual: int, stated: int) -> DamageError:
    cause = (
        f"It is cut short at byte {actual}" if actual < stated else "It was replaced or extended"
    )
    return DamageError(
        f"{redact(url)} has {actual} bytes, but its index says {stated}. {cause}: "
        "copy it again, or index it again."
    )


def ends_early(url: str, actual: int, stop: int) -> DamageError:
    return DamageError(
        f"{redact(url)} ends at byte {actual}, but bytes up to {stop} are needed. "
        "It is cut short: copy it again."
    )
