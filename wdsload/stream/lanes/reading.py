"""What the lanes of one process share while they read, and what they hand over."""

import os
import weakref
from dataclasses import dataclass, field
from typing import Any

from wdsload.errors import WdsloadError
from wdsload.format import ShardReader
from wdsload.storage import is_local
from wdsload.stream.recipe import Recipe
from wdsload.threads import Pool

# A disk is fastest with one reader. A bucket needs many requests in flight.
_LOCAL_THREADS, _LOCAL_AHEAD = 1, 16 << 20
_REMOTE_THREADS, _REMOTE_AHEAD = 12, 96 << 20
_SAMPLE_OVERHEAD = 1024  # about what a dict and its key take in memory
_CHUNK_BYTES = 1 << 19
_PHOTOS_TOGETHER, _PHOTO_CHUNK_BYTES = 6, 1 << 21  # see transforms/direct.py


def size_of(record: Any) -> int:
    values = record.values() if type(record) is dict else ()
    return _SAMPLE_OVERHEAD + sum([len(value) for value in values if type(value) is bytes])


def chunk_length(record: Any) -> int:
    """How many samples like this one to handle at a time: small ones go together, to save calls."""
    size = size_of(record)
    if size == _SAMPLE_OVERHEAD:  # decoded already, and so of any size
        return 1
    return max(1, _CHUNK_BYTES // size, min(_PHOTOS_TOGETHER, _PHOTO_CHUNK_BYTES // size))


@dataclass
class Group:
    """The samples of one batch, or of a few steps of an unbatched stream, still encoded."""

    lane: int
    records: list[Any]
    items: list[int]  # seed each record's draws, and say which source it is from
    is_padding: bool = False  # a step with no records, to be filled by one repeat
    replayed: int = 0  # steps that were passed over to resume, in a group that holds nothing else
    dropped: list[WdsloadError] = field(default_factory=list)  # bad samples that filters lost
    seconds: dict[str, float] = field(default_factory=dict)


@dataclass
class Cached:
    readers: list[ShardReader] = field(default_factory=list)  # they hold sidecar pages
    residents: dict[int, list[Any]] = field(default_factory=dict)  # samples, by source


class Carried:
    """What a process keeps from one epoch to the next. Another process starts with nothing."""

    def __init__(self) -> None:
        self._cached: dict[int, Cached] = {}  # by process id
        self._streams: dict[tuple[int, ...], Any] = {}  # uncounted lanes, where they stopped
        weakref.finalize(self, _close_streams, self._streams)

    def cached(self) -> Cached:
        return self._cached.setdefault(os.getpid(), Cached())

    def keep(self, lane: int, lanes: int, stream: Any) -> None:
        if displaced := self.take(lane, lanes):
            displaced.close()
        self._streams[os.getpid(), lane, lanes] = stream

    def take(self, lane: int, lanes: int) -> Any:
        return self._streams.pop((os.getpid(), lane, lanes), None)

    def close(self) -> None:
        self._cached.clear()
        _close_streams(self._streams)

    def __reduce__(self) -> tuple[Any, ...]:
        return Carried, ()


def _close_streams(streams: dict[tuple[int, ...], Any]) -> None:
    for key in [key for key in streams if key[0] == os.getpid()]:
        streams.pop(key).close()


class Reading:
    def __init__(self, recipe: Recipe, cached: Cached, lanes: int, in_caller: bool) -> None:
        """`lanes` is how many read at once on this rank. `in_caller` asks for no threads."""
        self.recipe = recipe
        self.residents = cached.residents
        self.readers = cached.readers = cached.readers or [
            ShardReader(source.storage, source.limits.max_member_size) for source in recipe.sources
        ]
        if all(is_local(shard.url) for s in recipe.sources for shard in s.catalog.shards[:1]):
            self.pool = Pool(0 if in_caller else _LOCAL_THREADS, "read")
            self.ahead = _LOCAL_AHEAD // lanes
        else:
            self.pool = Pool(_REMOTE_THREADS, "read", patience=0.5)
            self.ahead = _REMOTE_AHEAD // lanes

    def close(self) -> None:
        self.pool.close()
