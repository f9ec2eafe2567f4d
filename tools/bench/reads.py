"""Records every read of a local file that wdsload makes: shards, sidecars and the index."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

from wdsload.storage.local import LocalFiles


class Read(NamedTuple):
    file: str
    start: int
    stop: int


@contextmanager
def recorded() -> Iterator[list[Read]]:
    reads: list[Read] = []
    opened, read_all = LocalFiles.opened, LocalFiles.read_all

    def ranged(files: LocalFiles, url: str, ranges: list[tuple[int, int]], size: int | None) -> Any:
        reads.extend(Read(url, *each) for each in ranges)
        return opened(files, url, ranges, size)

    def whole(files: LocalFiles, url: str) -> bytes:
        content = read_all(files, url)
        reads.append(Read(url, 0, len(content)))
        return content

    unexpected = mock.Mock(side_effect=RuntimeError("Indexed shards should be read by range."))
    with mock.patch.multiple(LocalFiles, opened=ranged, read_all=whole, stream=unexpected):
        yield reads


def bytes_in(reads: list[Read]) -> int:
    return sum(read.stop - read.start for read in reads)
