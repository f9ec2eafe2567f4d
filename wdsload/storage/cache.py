"""Serves any range from aligned chunks, each fetched by only one of the processes that want it."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from wdsload.storage.chunks import ChunkFolder, hashed
from wdsload.storage.retry import check_cancelled

CHUNK = 2 << 20
_POLL = 0.02
_CLAIMS_AT_ONCE = 8  # each holds a descriptor


@dataclass(frozen=True)
class CachedObject:
    folder: ChunkFolder
    url: str
    identity: str  # names this version of this object; only its hash reaches the disk
    size: int
    fetch: Callable[[int, int, threading.Event | None], bytes]
    claim_timeout: float  # how long to wait for a chunk that another process is fetching

    def read(self, start: int, stop: int, cancel: threading.Event | None) -> bytes:
        numbers = range(start // CHUNK, -(-stop // CHUNK))
        found: dict[int, memoryview] = {}
        deadline = time.monotonic() + self.claim_timeout
        while missing := [n for n in numbers if not self._load(n, start, stop, found)]:
            check_cancelled(self.url, cancel)
            # Claim what is free, and never wait while holding a claim: neighbouring ranges
            # share a chunk, and would otherwise be fetched one after the other.
            with contextlib.ExitStack() as claims:
                free = (n for n in missing if claims.enter_context(self._claim(n, deadline)))
                ours = list(itertools.islice(free, _CLAIMS_AT_ONCE))
                absent = [n for n in ours if not self._load(n, start, stop, found)]
                for run in _runs(absent):
                    self._fetch_run(run, start, stop, found, cancel)
            if not ours:
                time.sleep(_POLL)
        return b"".join(found[n] for n in numbers)

    def _claim(self, number: int, deadline: float) -> contextlib.AbstractContextManager[bool]:
        if time.monotonic() > deadline:
            return contextlib.nullcontext(True)
        return self.folder.claim(self._name(number))

    def _name(self, number: int) -> str:
        return f"{hashed(self.identity)}-{number}"

    def _load(self, number: int, start: int, stop: int, found: dict[int, memoryview]) -> bool:
        if number not in found:
            base = number * CHUNK
            size = min(CHUNK, self.size - base)
            low, high = max(start - base, 0), min(stop - base, size)
            if (part := self.folder.load(self._name(number), size, low, high)) is not None:
                found[number] = part
        return number in found

    def _fetch_run(
        self,
        run: range,
        start: int,
        stop: int,
        found: dict[int, memoryview],
        cancel: threading.Event | None,
    ) -> None:
        data = memoryview(self.fetch(run.start * CHUNK, min(run.stop * CHUNK, self.size), cancel))
        for number in run:
            chunk = data[(number - run.start) * CHUNK :][:CHUNK]
            self.folder.store(self._name(number), chunk)
            found[number] = chunk[max(start - number * CHUNK, 0) : stop - number * CHUNK]


def _runs(numbers: list[int]) -> list[range]:
    runs: list[range] = []
    for number in numbers:
        start = runs.pop().start if runs and runs[-1].stop == number else number
        runs.append(range(start, number + 1))
    return runs
