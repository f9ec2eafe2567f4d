"""How many threads a rank should use, and keeping torch from starting more inside them."""

import ctypes
import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from wdsload.threads import Pool

_MOST_THREADS = 32  # beyond this they only queue for the GIL
_PATIENCE = 30.0  # on closing, for a user's function to return


def share_of_cores() -> int:
    """The cores that this process may use, divided among the ranks on its machine."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = min(cores or 1, _container_quota())
    if ranks := _number("LOCAL_WORLD_SIZE"):
        cores //= ranks
    elif allotted := _number("SLURM_CPUS_PER_TASK"):
        cores = min(cores, allotted)
    elif torch.distributed.is_available() and torch.distributed.is_initialized():
        ranks = torch.distributed.get_world_size()
        cores //= min(ranks, torch.cuda.device_count() or ranks)
    return max(1, min(cores, _MOST_THREADS))


def stage_pool(threads: int) -> Pool:
    return Pool(threads, "stage", prepare=keep_torch_to_this_thread, patience=_PATIENCE)


def keep_torch_to_this_thread() -> None:
    """Unlike `torch.set_num_threads`, OpenMP's own setting affects the calling thread alone."""
    torch.get_num_threads()  # torch sets a new thread's count at first use; get that over with
    if set_threads := _omp_set_num_threads():
        set_threads(1)


@cache
def _omp_set_num_threads() -> Callable[[int], object] | None:
    for library in (torch._C.__file__, "libiomp5md.dll"):
        with suppress(OSError, AttributeError):
            return ctypes.CDLL(library).omp_set_num_threads
    return None


def _number(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0


def _container_quota() -> int:
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text("ascii").split()
        return math.ceil(int(quota) / int(period))
    return 1 << 30
