"""The C kernel: decodes only the blocks under a crop, resizes them, and writes them in place."""

import functools
import importlib
import os
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdsload.errors import UsageError

BILINEAR, BICUBIC = 0, 1  # both antialiased, as Pillow's are

# What `render` says of a job that it has done. Anything else is why it handed the job back.
DONE = frozenset({"kernel", "kernel with entry points", "kernel resize"})

_SWITCH = "WDSLOAD_KERNEL"
_SETTINGS = ("auto", "on", "portable", "off")

# start, stop, size, low, high, flip: the source's `start:stop` is resized to `size`. Of that,
# `low:high` is kept, and then maybe flipped.
Span = tuple[int, int, int, int, int, bool]


class Crop(NamedTuple):
    out: NDArray[np.uint8]  # H x W x C or H x W. Rows may lie apart; a row's bytes may not
    down: Span
    across: Span
    filter: int = BILINEAR


class Job(NamedTuple):
    source: bytes | NDArray[np.uint8]  # a JPEG, or pixels laid out like `Crop.out`
    entry_points: bytes | None
    crops: Sequence[Crop]


class _Scratch(threading.local):
    """Where one thread does one job after another. Only the pages that are used take memory."""

    def __init__(self) -> None:
        self.buffer = np.empty(8 << 20, np.uint8)


_scratch = _Scratch()

try:
    native: Any = importlib.import_module("wdsload.codecs.jpeg._kernel")
except ImportError:
    native = None


def unavailable() -> str | None:
    """Why the kernel must not be called, or None if it may be."""
    setting = _setting()
    if setting == "off":
        return f"{_SWITCH}=off"
    if native is not None:
        return None
    if setting != "auto":
        raise UsageError(f"{_SWITCH}={setting} needs the C kernel. {_HOW_TO_BUILD}")
    _warn_once()
    return "the kernel is not built"


def instructions() -> str:
    """Which of the kernel's two forms runs: "avx2" or "portable"."""
    return "avx2" if native.has_avx2 and _setting() != "portable" else "portable"


def read_sizes(values: Sequence[object]) -> list[tuple[int, int] | str]:
    """For each value, the height and width of a JPEG that the kernel takes, or why it does not."""
    sizes: list[tuple[int, int] | str] = native.read_sizes(values)
    return sizes


def render(jobs: Sequence[Job | tuple[Any, ...]]) -> list[str]:
    """Fills every crop's `out`, without the GIL. Gives for each job one of `DONE`, or a reason.

    Plain tuples may stand for jobs and crops. A job that is handed back may be partly written.
    """
    outcomes: list[str] = native.render(tuple(jobs), _scratch.buffer, instructions() == "avx2")
    return outcomes


def _setting() -> str:
    setting = os.environ.get(_SWITCH) or "auto"
    if setting not in _SETTINGS:
        raise UsageError(f"{_SWITCH} must be one of {', '.join(_SETTINGS)}, not {setting!r}.")
    return setting


_HOW_TO_BUILD = (
    "It was not built when wdsload was installed. Install a C compiler and Python's headers, and "
    "then install wdsload again with pip's --no-cache-dir."
)


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        f"wdsload is cropping JPEGs on its slow path, for lack of its C kernel. {_HOW_TO_BUILD} "
        f"Set {_SWITCH}=off to stay on the slow path without this warning.",
        stacklevel=2,
    )
