"""Keeps samples in a temporary file, where they are larger than the plan took them to be.

The plan sizes the shuffle buffer from the shards' bytes. A compressed shard that another tool has
counted may inflate to many times that, and only reading shows it. The order cannot change by then,
so what does not fit waits on disk.
"""

import logging
import pickle
import tempfile
import threading
import weakref
from typing import Any, NamedTuple

from wdsload.errors import StorageError


class SpillFile:
    """Deleted when the last of its samples has left the buffer."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def store(self, record: Any) -> "Spilled":
        data = pickle.dumps(record, pickle.HIGHEST_PROTOCOL)
        with self._lock:
            offset = self._file.seek(0, 2)
            try:
                if self._file.write(data) != len(data):
                    raise OSError("the disk is full")
            except OSError as error:
                raise StorageError(
                    f"Cannot keep samples in {tempfile.gettempdir()}: {error}. Set TMPDIR to a "
                    "larger disk, or run `wdsload index` on the shards, so that none need be kept."
                ) from None
        return Spilled(self, offset, len(data))

    def read(self, offset: int, size: int) -> Any:
        with self._lock:
            self._file.seek(offset)
            return pickle.loads(self._file.read(size))


class Spilled(NamedTuple):
    file: SpillFile
    offset: int
    size: int


def restored(records: list[Any]) -> list[Any]:
    if Spilled not in set(map(type, records)):
        return records
    return [r.file.read(r.offset, r.size) if type(r) is Spilled else r for r in records]


def warn_of_spilling(url: str) -> None:
    logging.getLogger("wdsload").warning(
        "%s inflates to much more than its size, so part of the shuffle buffer is kept in "
        "temporary files. `wdsload index` records the true sizes, which avoids that.",
        url,
    )
