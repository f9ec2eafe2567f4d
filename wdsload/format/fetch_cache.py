"""Keeps the latest parts of index files in memory. Threads that want one part share a fetch."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

Key = tuple[str, int]


class FetchCache:
    """Holds at most `capacity` bytes, as `weigh` counts them. A pickled copy starts empty."""

    def __init__(self, capacity: int, weigh: Callable[[Any], int]) -> None:
        self._capacity = capacity
        self._weigh = weigh
        self._start()

    def __reduce__(self) -> tuple[Any, ...]:
        return FetchCache, (self._capacity, self._weigh)

    def get(
        self, file: str, numbers: Sequence[int], fetch: Callable[[list[int]], list[Any]]
    ) -> list[Any]:
        """The parts of `file` with these numbers. `fetch` is called once, for those not held."""
        if self._pid != os.getpid():  # the threads that held the lock did not survive the fork
            self._start()
        keys = [(file, number) for number in numbers]
        with self._changed:
            while not self._fetching.isdisjoint(keys):
                self._changed.wait()
            found = {key: self._items[key] for key in keys if key in self._items}
            for key in found:
                self._items.move_to_end(key)
            missing = [key for key in keys if key not in found]
            self._fetching.update(missing)
        if missing:
            fetched = {}
            try:
                fetched = dict(zip(missing, fetch([key[1] for key in missing]), strict=True))
            finally:
                with self._changed:
                    self._keep(fetched)
                    self._fetching.difference_update(missing)
                    self._changed.notify_all()
            found.update(fetched)
        return [found[key] for key in keys]

    def holds(self, file: str, number: int) -> bool:
        return (file, number) in self._items

    def _start(self) -> None:
        self._changed = threading.Condition()
        self._items: OrderedDict[Key, Any] = OrderedDict()
        self._fetching: set[Key] = set()
        self._memory = 0
        self._pid = os.getpid()

    def _keep(self, fetched: dict[Key, Any]) -> None:
        self._items.update(fetched)
        self._memory += sum(map(self._weigh, fetched.values()))
        while self._memory > self._capacity:
            self._memory -= self._weigh(self._items.popitem(last=False)[1])
