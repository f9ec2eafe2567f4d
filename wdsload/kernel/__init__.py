"""The C kernel: the loops over a batch's bytes and pixels, which run without the GIL.

Everything works without it. docs/contributing/kernel.md explains the C.
"""

import functools
import importlib
import os
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from wdsload.errors import UsageError

# What became of a job. The first three are done; the others say why it was handed back.
OUTCOMES = (
    *("kernel", "kernel with entry points", "kernel, not a JPEG"),
    *("not a JPEG", "progressive", "not baseline", "CMYK or RGB", "unusual sampling"),
    *("irregular header", "irregular scan", "out of memory", "bad job"),
)
DONE = 3
_BAD_JOB = OUTCOMES.index("bad job")

BILINEAR, BICUBIC, NEAREST = 1, 2, 3  # as Pillow's are
PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
MOST_CHANNELS = 4
LONGEST_SIDE = 1 << 24
SHORT_MEMBER = 16  # bytes; `read_members` leaves the checksum of such a member to Python

# The columns of a table of crops. A span is start, stop, size, low, high and flip: the source's
# `start:stop` is resized to `size`, and of that `low:high` is kept, with padding beyond `0:size`.
OUT, FRAME, DOWN, ACROSS = 0, 1, slice(2, 8), slice(8, 14)
FILTER, PADDING, FILL, FIRST_STEP, STEPS = 14, 15, slice(16, 20), 20, 21
CROP_COLUMNS = 22

_SWITCH = "WDSLOAD_KERNEL"
_SETTINGS = ("auto", "on", "portable", "off")
_HOW_TO_BUILD = (
    "It was not built when wdsload was installed. Install a C compiler and Python's headers, and "
    "then install wdsload again with pip's --no-cache-dir."
)

try:
    native: Any = importlib.import_module("wdsload.kernel._native")
except ImportError:
    native = None


class _Scratch(threading.local):
    """Where one thread does one job after another. Only the pages that are used take memory."""

    def __init__(self) -> None:
        self.buffer = np.empty(8 << 20, np.uint8)


_scratch = _Scratch()


class Jobs:
    """Crops to make. A job is one source, with all its crops.

    A source is a JPEG, a mask's PNG, or H x W x C pixels.

    Job `n` has the rows `first_crops[n]:first_crops[n + 1]` of `crops`. Each names a frame of one
    of `outs`, which are contiguous F x H x W x C, and some rows of the table of `steps`.
    """

    def __init__(
        self,
        sources: Sequence[bytes | NDArray[np.uint8]],
        entry_points: Sequence[bytes | None],
        outs: Sequence[NDArray[np.uint8]],
        first_crops: NDArray[Any],
        crops: NDArray[Any],
        steps: NDArray[np.float64],
    ) -> None:
        self._objects = tuple(sources), tuple(entry_points), tuple(outs)
        self._tables = (
            np.ascontiguousarray(first_crops, np.int32),
            np.ascontiguousarray(crops, np.int32),
            np.ascontiguousarray(steps, np.float64),
            steps.shape[1],
        )
        self._progress = np.zeros(1 + len(sources), np.int32)

    def run(self) -> None:
        """Does jobs until none is left. Any number of threads may call it at once."""
        native.render(*self._objects, *self._tables, self._progress, _scratch.buffer, uses_avx2())

    def outcomes(self) -> list[int]:
        """Places in `OUTCOMES`. A job that was handed back may be partly written."""
        outcomes: list[int] = self._progress[1:].tolist()
        if _BAD_JOB in outcomes:
            raise ValueError(f"The crops of job {outcomes.index(_BAD_JOB)} do not fit its arrays.")
        return outcomes


def is_available() -> bool:
    setting = _setting()
    if native is None and setting in ("on", "portable"):
        raise UsageError(f"{_SWITCH}={setting} needs the C kernel. {_HOW_TO_BUILD}")
    return native is not None and setting != "off"


def why_unavailable() -> str | None:
    """For work on images, which is so much slower without it that this warns."""
    if is_available():
        return None
    if _setting() == "off":
        return f"{_SWITCH}=off"
    _warn_once()
    return "the kernel is not built"


def uses_avx2() -> bool:
    """Which of the kernel's two forms runs. They give the same bytes."""
    return bool(native.has_avx2) and _setting() != "portable"


def read_sizes(values: Sequence[object], are_masks: bool = False) -> NDArray[np.int32]:
    """A row for each value: 0 or the outcome that hands it back, its height, and its width."""
    table = np.empty((len(values), 3), np.int32)
    native.read_sizes(tuple(values), are_masks, table)
    return table


def read_members(shard: int | bytes, table: NDArray[np.int64]) -> list[bytes]:
    """From a file descriptor, or from bytes. Raises EOFError if the shard is too short.

    Each row of `table` has a member's offset and size, and gets its checksum and header sum.
    """
    file, data = (shard, b"") if isinstance(shard, int) else (-1, shard)
    values: list[bytes] = native.read_members(file, data, table, uses_avx2())
    return values


def split_entry_points(data: bytes, table: NDArray[np.uint64]) -> tuple[dict[str, list[Any]], int]:
    """For each field, the points or None of each record; and how many records are damaged.

    A row of `table` has a record's start and stop in `data`, and its checksum's seed.
    """
    columns, damaged = native.split_entry_points(data, np.ascontiguousarray(table), uses_avx2())
    return columns, damaged


def read_files(paths: Sequence[str], sizes: Sequence[int]) -> list[bytes | None]:
    """None for a file that is unreadable or has another size, and for all without the kernel."""
    if not is_available():
        return [None] * len(paths)
    values: list[bytes | None] = native.read_files(tuple(map(os.fsencode, paths)), tuple(sizes))
    return values


def checksums(values: Sequence[bytes]) -> list[int]:
    """The 64-bit XXH3 of each."""
    if not is_available():
        return list(map(xxh3_64_intdigest, values))
    table = np.zeros(len(values), np.uint64)
    native.checksums(tuple(values), table, uses_avx2())
    pairs = zip(table.tolist(), values, strict=True)
    return [known or xxh3_64_intdigest(value) for known, value in pairs]  # short ones have 0


def find_entry_points(jpegs: Sequence[bytes]) -> list[bytes]:
    """Each JPEG's: at most 2% of its size, and only of use with exactly these bytes.

    Empty for a file that is tiny, damaged or not one that the kernel takes.
    """
    # Several are searched at once, and so the last, which are left alone, should be the smallest.
    order = sorted(range(len(jpegs)), key=lambda number: -len(jpegs[number]))
    found = native.find_entry_points(tuple(jpegs[number] for number in order), uses_avx2())
    return [points for _, points in sorted(zip(order, found, strict=True))]


def _setting() -> str:
    setting = os.environ.get(_SWITCH) or "auto"
    if setting not in _SETTINGS:
        raise UsageError(f"{_SWITCH} must be one of {', '.join(_SETTINGS)}, not {setting!r}.")
    return setting


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        f"wdsload is cropping JPEGs on its slow path, for lack of its C kernel. {_HOW_TO_BUILD} "
        f"Set {_SWITCH}=off to stay on the slow path without this warning.",
        stacklevel=2,
    )
