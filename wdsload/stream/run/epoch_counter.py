"""A bare Dataset's epoch, shared with the workers of a stock DataLoader.

Nothing tells the parent that workers have begun a loop, and workers cannot talk to each other. So
each worker notes its recent loops in shared memory, and joins a loop that another has just begun.
"""

import ctypes
import multiprocessing
import os
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from wdsload.plan.hashing import Ints, derive

_ROWS, _REMEMBERED = 256, 4  # a row for the parent and each worker
_TOKEN_BITS = 32  # an entry is the loop's number, then a token for the DataLoader that ran it


class EpochCounter:
    def __init__(self, epoch: int = 0) -> None:
        self.times_set = 0
        self._adopt(_new_memory())
        self._cells()[0] = epoch

    @property
    def epoch(self) -> int:
        """The epoch that was last set."""
        return int(self._cells()[0])

    def set(self, epoch: int) -> None:
        cells = self._cells()
        cells[1:] = 0
        cells[0] = epoch
        self.times_set += 1

    def epoch_of(self, loop: int) -> int:
        return self.epoch + int(self._cells()[1]) + loop

    def call_loop(self, loop: int, epoch: int) -> None:
        """Makes this loop that epoch, so that later loops count on from it."""
        self._cells()[1] = epoch - loop - self.epoch

    def note_end(self, loop: int) -> None:
        self._cells()[2] = loop + 1

    def has_ended(self, loop: int) -> bool:
        return int(self._cells()[2]) == loop + 1

    def begin_loop(self) -> int:
        """How many loops there have been since the epoch was set, before this one."""
        worker = get_worker_info()
        log = self._cells()[3:].reshape(_ROWS, _REMEMBERED)
        own = log[1 + worker.id % (_ROWS - 1) if worker else 0]
        token = derive(worker.seed - worker.id, worker.num_workers) >> _TOKEN_BITS if worker else 0
        seen = log.ravel().copy()
        begun = seen[(seen % (1 << _TOKEN_BITS) == token) & (seen > own.min())]
        to_join = np.setdiff1d(begun, own)
        if worker and len(to_join):
            entry = int(to_join[-1])
        else:
            entry = (int(seen.max()) >> _TOKEN_BITS) + 1 << _TOKEN_BITS | token
        own[own.argmin()] = entry
        return (entry >> _TOKEN_BITS) - 1

    def _cells(self) -> Ints:
        if self._owner != os.getpid() and get_worker_info() is None:
            # A rank that was forked or spawned with this dataset counts for itself.
            self._adopt(_new_memory(bytes(self._memory)))
        return np.frombuffer(self._memory, np.int64)

    def _adopt(self, memory: Any) -> None:
        self._memory = memory
        self._owner = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        self._cells()
        # Shared memory can be handed to a process that is being started, and to nothing else.
        return vars(self) | ({} if get_spawning_popen() else {"_memory": bytes(self._memory)})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self._memory, bytes):
            self._adopt(_new_memory(self._memory))


def _new_memory(content: bytes = b"") -> Any:
    memory = multiprocessing.RawArray(ctypes.c_int64, 3 + _ROWS * _REMEMBERED)
    ctypes.memmove(memory, content, len(content))
    return memory
