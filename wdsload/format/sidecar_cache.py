"""Fetches the sidecar pages that reads need, once each, and keeps the latest."""

import threading
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from wdsload.errors import DamageError, NotFoundError, UsageError
from wdsload.format.fetch_cache import FetchCache
from wdsload.format.shard import Shard, SidecarRef
from wdsload.format.sidecar import Header, NewerVersionError, Page, parse_header, parse_page
from wdsload.storage import Storage, redact

SMALL_SIDECAR = 256 << 10  # comes in one request

_HEADER = -1
_REMEDY = "Copy it again, or run `wdsload index --force` on the dataset."


class SidecarCache:
    def __init__(self, storage: Storage, capacity: int) -> None:
        self._storage = storage
        self._cache = FetchCache(capacity, attrgetter("memory"))

    def header(self, shard: Shard, cancel: threading.Event | None = None) -> Header:
        ref = _ref(shard)

        def fetch(_: list[int]) -> list[Header]:
            stop = ref.size if ref.size <= SMALL_SIDECAR else ref.header_size
            return [parse_header(self._read(ref, 0, stop, cancel), ref)]

        header: Header = self._get(ref, [_HEADER], fetch)[0]
        if header.rows[-1] != shard.samples:
            raise DamageError(
                f"{redact(shard.url)}: the index states {shard.samples} samples, and the sidecar "
                f"{header.rows[-1]}. Run `wdsload index --force` on the dataset."
            )
        return header

    def pages(
        self,
        shard: Shard,
        header: Header,
        numbers: Sequence[int],
        cancel: threading.Event | None = None,
    ) -> list[Page]:
        """`numbers` ascend. Those not at hand come in one request."""
        ref = _ref(shard)
        tar_size = shard.inflated_size or shard.size or 0

        def fetch(missing: list[int]) -> list[Page]:
            start, stop = int(header.offsets[missing[0]]), int(header.offsets[missing[-1] + 1])
            if stop <= len(header.data):
                start, data = 0, memoryview(header.data)
            else:
                data = memoryview(self._read(ref, start, stop, cancel))
            bounds = header.offsets - start
            return [
                parse_page(data[bounds[number] : bounds[number + 1]], header, number, tar_size)
                for number in missing
            ]

        return self._get(ref, numbers, fetch)

    def all_pages(self, shard: Shard) -> Iterator[Page]:
        header = self.header(shard)
        numbers = range(len(header.checksums))
        for first in numbers[::16]:
            yield from self.pages(shard, header, numbers[first : first + 16])

    def _get(
        self, ref: SidecarRef, numbers: Sequence[int], fetch: Callable[[list[int]], list[Any]]
    ) -> list[Any]:
        try:
            return self._cache.get(ref.digest, numbers, fetch)
        except NewerVersionError as error:
            raise UsageError(f"{redact(ref.url)} {error}. Upgrade wdsload.") from None
        except UsageError:
            raise
        except ValueError as error:
            raise DamageError(
                f"{redact(ref.url)}: the sidecar is damaged or out of date ({error}). {_REMEDY}"
            ) from None

    def _read(
        self, ref: SidecarRef, start: int, stop: int, cancel: threading.Event | None
    ) -> bytes:
        try:
            return self._storage.read(
                ref.url, start, stop, size=ref.size, digest=ref.digest, cancel=cancel
            )
        except NotFoundError:
            raise NotFoundError(
                f"{redact(ref.url)}: the index names this sidecar, but it is missing. {_REMEDY}"
            ) from None


def _ref(shard: Shard) -> SidecarRef:
    if shard.sidecar is None:
        raise UsageError(f"{redact(shard.url)} has no sidecar. Run `wdsload index` on the dataset.")
    return shard.sidecar
