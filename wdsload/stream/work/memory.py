"""The memory that batches are written into."""

import math
import os
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

# Uninitialised bytes, as a uint8 tensor.
Allocate = Callable[[int], torch.Tensor]

_WORTH_REUSING = 1 << 18
_ALIGNMENT = 64


def private_memory(size: int) -> torch.Tensor:
    return torch.from_numpy(np.empty(size, np.uint8))  # NumPy asks for huge pages; torch does not


def pinned_memory(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, pin_memory=True)


def shared_memory(size: int) -> torch.Tensor:
    """For workers: the parent maps it, where any other tensor would be copied first."""
    storage = torch.UntypedStorage._new_shared(size)  # type: ignore[no-untyped-call]
    return torch.empty(0, dtype=torch.uint8).set_(storage)


def empty_batch(allocate: Allocate, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    size = math.prod(shape) * dtype.itemsize
    return allocate(size).view(dtype).view(*shape) if size else torch.empty(shape, dtype=dtype)


class Buffer(NamedTuple):
    """Its last byte is not handed out. It is 1 while another process uses the others."""

    tensor: torch.Tensor
    array: NDArray[np.uint8]  # the same memory


class ReusedMemory:
    """Hands a buffer out again once no tensor uses it. Fresh pages cost as much as filling them."""

    def __init__(self, allocate: Allocate, most_idle: int) -> None:
        self._allocate = allocate
        self._idle: deque[Buffer] = deque(maxlen=most_idle)
        self._in_use: dict[int, Buffer] = {}  # by address

    def __call__(self, size: int) -> torch.Tensor:
        if size < _WORTH_REUSING:
            return self._allocate(size)
        buffer = self._idle_buffer(size)
        if buffer is None:
            tensor = self._allocate(size + -size % _ALIGNMENT + _ALIGNMENT)
            buffer = Buffer(tensor, tensor.numpy())
            buffer.array[-1] = 0
        address = buffer.tensor.data_ptr()
        self._in_use[address] = buffer
        return _watched(buffer.array[:size], _give_back, weakref.ref(self), address)

    def buffer_of(self, tensor: torch.Tensor) -> Buffer | None:
        return self._in_use.get(tensor.untyped_storage().data_ptr())

    def clear(self) -> None:
        self._idle.clear()

    def _idle_buffer(self, size: int) -> Buffer | None:
        for _ in range(len(self._idle)):
            try:
                buffer = self._idle.popleft()
            except IndexError:  # another thread was quicker
                break
            if size < len(buffer.array) <= 2 * size and not buffer.array[-1]:
                return buffer
            self._idle.append(buffer)
        return None


def borrowed(storage: torch.UntypedStorage) -> torch.Tensor:
    """In the parent: a worker's buffer, which goes back to it when no tensor uses it."""
    array = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
    return _watched(array[:-_ALIGNMENT], _return_to_worker, array, os.getpid())


def _watched(view: NDArray[np.uint8], when_unused: Callable[..., None], *args: Any) -> torch.Tensor:
    weakref.finalize(view, when_unused, *args).atexit = False
    return torch.from_numpy(view)


def _give_back(owner: "weakref.ref[ReusedMemory]", address: int) -> None:
    if memory := owner():
        memory._idle.append(memory._in_use.pop(address))


def _return_to_worker(array: NDArray[np.uint8], borrower: int) -> None:
    if os.getpid() == borrower:  # and not a fork of it
        array[-1] = 0
