"""How many threads a rank should use, and keeping torch from starting more inside them."""

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from wdsload.processes import usable_cores
from wdsload.threads import Pool

_MOST_THREADS = 32  # beyond this they only queue for the GIL
_JOIN_TIMEOUT = 30.0  # on closing, for a user's function to return
_CPUSET = Path("/sys/fs/cgroup/cpuset.cpus.effective")


def share_of_cores() -> int:
    """This rank's part of its machine. A rank that is bound to cores of its own gets them all."""
    cores = usable_cores()
    ranks = _number("LOCAL_WORLD_SIZE") or _number("OMPI_COMM_WORLD_LOCAL_SIZE")
    if not ranks and (allotted := _number("SLURM_CPUS_PER_TASK")):
        cores = min(cores, allotted)
    elif not ranks and torch.distributed.is_available() and torch.distributed.is_initialized():
        ranks = torch.distributed.get_world_size()
        ranks = min(ranks, torch.cuda.device_count() or ranks)
    if ranks:
        cores = min(cores, _cores_of_all_ranks(cores) // ranks)
    return max(1, min(cores, _MOST_THREADS))


def stage_pool(threads: int) -> Pool:
    return Pool(threads, "stage", prepare=thread_setup(), join_timeout=_JOIN_TIMEOUT)


def thread_setup() -> Callable[[], None]:
    """For a new thread that runs stages: "cuda" means there what it means in the caller."""
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else 0  # type: ignore[no-untyped-call]

    def set_up() -> None:
        keep_torch_to_this_thread()
        if gpu:
            torch.cuda.set_device(gpu)

    return set_up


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


def _cores_of_all_ranks(own: int) -> int:
    """What the ranks on this machine have between them, given that this one may use `own`."""
    machine = os.cpu_count() or own
    if own < (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine):
        return own  # a container's quota, which they share
    limits = (machine, _number("SLURM_CPUS_ON_NODE"), _cores_of_container())
    return min((limit for limit in limits if limit >= own), default=own)


def _cores_of_container() -> int:
    with suppress(OSError, ValueError):
        ranges = [part.split("-") for part in _CPUSET.read_text("ascii").split(",")]  # 0-3,8
        return sum(int(ends[-1]) - int(ends[0]) + 1 for ends in ranges)
    return 0
