"""A file of pages that are read one by one: a rank needs only its own part of a saved view."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from wdsload.errors import DamageError, NotFoundError, StorageError
from wdsload.format.fetch_cache import FetchCache
from wdsload.plan.hashing import Ints
from wdsload.storage import Storage, redact

# A reader that jumps about in a file up to this size fetches the whole of it, after a few pages.
_READ_WHOLE, _FEW_PAGES = 32 << 20, 3
_CACHE_BYTES = 32 << 20
_NBYTES = attrgetter("nbytes")


def write_pages(storage: Storage, url: str, pages: Iterable[tuple[int, bytes]]) -> Ints:
    """Stores each page under its first number. Returns the directory: first, end and checksum."""
    directory, end = [], 0
    with storage.create(url) as file:
        for first, data in pages:
            file.write(data)
            end += len(data)
            directory.append((first, end, _checksum(data)))
    return np.array(directory, np.int64).reshape(-1, 3)


@dataclass(frozen=True, eq=False)
class Pages:
    storage: Storage
    url: str
    directory: Ints
    parse: Callable[[bytes], Any]  # its result has `nbytes`
    _parsed: FetchCache = field(default_factory=lambda: FetchCache(_CACHE_BYTES, _NBYTES))
    _fetched: set[int] = field(default_factory=set)
    _whole: FetchCache = field(default_factory=lambda: FetchCache(_READ_WHOLE, len))

    def runs(self, numbers: Ints) -> Iterator[tuple[int, Any, slice]]:
        """For each run of `numbers` within one page: the page's first number, it, and the run."""
        firsts = self.directory[:, 0]
        pages = np.searchsorted(firsts, numbers, side="right") - 1
        starts = np.flatnonzero(np.diff(pages, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(numbers)], strict=False):
            (page,) = self._parsed.get("", [int(pages[start])], self._fetch)
            yield int(firsts[pages[start]]), page, slice(start, stop)

    def _fetch(self, wanted: list[int]) -> list[Any]:
        (number,) = wanted
        start = int(self.directory[number - 1, 1]) if number else 0
        stop, size = int(self.directory[number, 1]), int(self.directory[-1, 1])

        def read(start: int, stop: int) -> bytes:
            return self.storage.read(self.url, start, stop, size=size)

        # No sample is at fault, so this is no DamageError, which on_error="skip" would pass over.
        remedy = "Copy the view again, or save it anew."
        try:
            if size > _READ_WHOLE or len(self._fetched) < _FEW_PAGES:
                self._fetched.add(number)
                data = read(start, stop)
            else:
                data = self._whole.get("", [0], lambda _: [read(0, size)])[0][start:stop]
        except NotFoundError:
            raise NotFoundError(f"{redact(self.url)} is missing from its view. {remedy}") from None
        except DamageError:
            data = b""
        if _checksum(data) != self.directory[number, 2]:
            raise StorageError(f"{redact(self.url)} is damaged. {remedy}")
        return [self.parse(data)]


def _checksum(data: bytes) -> int:
    return xxh3_64_intdigest(data) >> 1
