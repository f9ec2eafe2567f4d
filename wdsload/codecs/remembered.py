"""Keeps what was worked out from a field's bytes, so that its next part need not do it again."""

from collections.abc import Callable
from operator import itemgetter
from typing import TypeVar

from wdsload.format.fetch_cache import FetchCache

Value = TypeVar("Value")


class Remembered:
    """At most `capacity` bytes of the latest results. It does not keep the fields alive."""

    def __init__(self, capacity: int) -> None:
        self._cache = FetchCache(capacity, itemgetter(1))

    def get(self, data: bytes, what: str, make: Callable[[], tuple[Value, int]]) -> Value:
        """`make` gives the result that is called `what`, and its size in bytes."""
        # A bytes object keeps its hash, so only the first of its parts pays for this.
        (entry,) = self._cache.get(f"{what} {len(data)}", [hash(data)], lambda _: [make()])
        value: Value = entry[0]
        return value


PACKET_LISTS = Remembered(64 << 20)
WHOLE_VALUES = Remembered(512 << 20)  # of what can only be decoded whole: .gz files and images
