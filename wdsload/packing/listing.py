"""All the records of a job, in a scratch file, with a few integers each in memory.

A record's place in the shuffled order is a hash of its number, so it is known on arrival. The file
is written in runs that are sorted by it. A shard's records are then one stretch of every run, and
a global shuffle costs one sequential write and one forward read.
"""

import marshal
import tempfile
import threading
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import xxhash
from numpy.typing import NDArray

from wdsload.errors import StorageError
from wdsload.format import sample_size
from wdsload.packing.records import Record

RUN_SIZE = 64 * 10**6
PIECE_SIZE = 256 * 10**6
_MARSHAL_VERSION = 2  # the last whose bytes depend on the values alone
_BYTES_OVERHEAD = 100  # what Python spends on holding one record of a run


def thaw(frozen: bytes) -> Record:
    return Record(*marshal.loads(frozen))


def text_hash(text: str, seed: int = 0) -> int:
    return xxhash.xxh3_64_intdigest(text.encode("utf-8", "surrogatepass"), seed)


class Listing:
    """`seed` None keeps the source's order. Call `flush` between `add` and reading."""

    def __init__(self, seed: int | None, scratch: str | None) -> None:
        self.sizes = array("q")  # in the tar, before any conversion
        self.priorities = array("Q")
        self.key_hashes = array("Q")
        self.contents = xxhash.xxh3_128()  # the same for a copy of the source
        self.stamps = xxhash.xxh3_128()  # covers paths and times of change too
        self._seed = seed
        self._scratch = scratch or tempfile.gettempdir()
        self._offsets = array("q")
        self._lengths = array("q")
        self._run: list[bytes] = []
        self._run_size = 0
        self._reading = threading.Lock()
        with self._explained():
            # It has no name, so not even a kill leaves it behind.
            self._file = tempfile.TemporaryFile(dir=self._scratch, buffering=1 << 16)  # noqa: SIM115

    def __len__(self) -> int:
        return len(self.sizes)

    def add(self, record: Record, key: str, position: int | None = None) -> None:
        """Stores `record` under `key`, which may differ from its own by a number or prefix.

        `position` is its place in the order, where that is given and not drawn.
        """
        sizes = {} if record.label is None else {"cls": 1}
        for name, value in record.fields.items():
            if isinstance(value, bytes):
                sizes[name] = len(value)
                self.contents.update(value)
            else:
                sizes[name] = value[1]
        self.contents.update(marshal.dumps((record.key, sizes, record[3:6]), _MARSHAL_VERSION))
        self.contents.update(record.columns)
        frozen = marshal.dumps((key, *record[1:]), _MARSHAL_VERSION)
        self.stamps.update(frozen)

        number = len(self.sizes)
        if position is not None:
            number = position
        elif self._seed is not None:
            number = xxhash.xxh3_64_intdigest(number.to_bytes(8, "little"), self._seed)
        self.priorities.append(number)
        self.sizes.append(sample_size(key, sizes))
        self.key_hashes.append(text_hash(key))
        self._lengths.append(len(frozen))
        self._run.append(frozen)
        self._run_size += len(frozen) + _BYTES_OVERHEAD
        if self._run_size >= RUN_SIZE:
            self.flush()

    def flush(self) -> None:
        priorities = np.asarray(self.priorities[len(self._offsets) :])
        offsets = [0] * len(self._run)
        with self._explained():
            position = self._file.tell()
            for row in np.argsort(priorities, kind="stable").tolist():
                offsets[row] = position
                position += self._file.write(self._run[row])
            self._file.flush()
        self._offsets.extend(offsets)
        self._run, self._run_size = [], 0

    def order(self) -> NDArray[np.int64]:
        return np.argsort(np.asarray(self.priorities), kind="stable").astype(np.int64)

    def frozen_size(self, numbers: NDArray[np.int64]) -> int:
        return int(np.asarray(self._lengths)[numbers].sum())

    def frozen(self, numbers: NDArray[np.int64]) -> list[bytes]:
        """These records, for `thaw`. The file is read front to back."""
        found = [b""] * len(numbers)
        offsets = np.asarray(self._offsets)[numbers]
        lengths = np.asarray(self._lengths)[numbers].tolist()
        rows, starts = np.argsort(offsets).tolist(), offsets.tolist()
        with self._explained(), self._reading:
            for row in rows:
                self._file.seek(starts[row])
                found[row] = self._file.read(lengths[row])
        return found

    def in_pieces(self, numbers: NDArray[np.int64]) -> Iterator[bytes]:
        """As `frozen`, but a shard larger than the usual ones is not held whole."""
        pieces = np.cumsum(np.asarray(self._lengths)[numbers]) // PIECE_SIZE
        for piece in np.split(numbers, np.flatnonzero(np.diff(pieces)) + 1):
            yield from self.frozen(piece)

    def record(self, number: int) -> Record:
        return thaw(self.frozen(np.array([number]))[0])

    def close(self) -> None:
        with suppress(OSError):  # a full disk has been reported already
            self._file.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"Cannot keep a scratch file in {self._scratch}: {error.strerror or error}. "
                "Name a folder with room for it with --scratch (scratch=)."
            ) from None
