"""Copies batches to a device and makes their floats there, one ahead of the training step."""

import copy
from collections.abc import Callable, Generator, Iterator, MutableMapping
from concurrent.futures import Future
from dataclasses import fields, is_dataclass, replace
from functools import partial
from itertools import count
from time import perf_counter
from typing import Any

import torch

from wdsload.errors import UsageError
from wdsload.stream.batch.columns import Column, with_floats
from wdsload.stream.run.batch_builder import BuiltBatch
from wdsload.stream.stats import COPYING
from wdsload.stream.work.cores import keep_torch_to_this_thread
from wdsload.stream.work.memory import Allocate, empty_batch, pinned_memory
from wdsload.threads import Pool

_ON_MPS = {torch.float64: torch.float32, torch.complex128: torch.complex64}  # it has no doubles


def checked_device(device: Any) -> torch.device:
    try:
        checked = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise UsageError(f'device must be one of torch\'s, such as "cuda": {error}') from None
    if checked.type == "cuda" and (checked.index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"device={str(checked)!r}, but torch finds {torch.cuda.device_count()} CUDA device(s). "
            "Leave device out, or check the driver and that torch is a CUDA build."
        )
    return checked


class Copier:
    """Made as a loop starts, when "cuda" means the device that this rank has chosen.

    For CUDA, a thread copies from pinned memory on a stream of its own. With no device, it only
    makes the floats of what workers have sent.
    """

    def __init__(self, device: torch.device | None, allocate: Allocate) -> None:
        self._stream: Any = None
        self._training_stream: Any = None
        self.allocate = allocate
        if device and device.type == "cuda":
            index = torch.cuda.current_device() if device.index is None else device.index
            device = torch.device("cuda", index)
            self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
            self._training_stream = torch.cuda.current_stream(device)
            self.allocate = partial(_pinned_for, device)
        self._device = device

    def copies(
        self, batches: Iterator[BuiltBatch], pool: Pool, wait: Callable[[Future[Any]], Any]
    ) -> Generator[BuiltBatch, None, None]:
        if self._device and self._device.type not in ("cuda", "cpu"):
            pool = Pool(0, "copy")  # two threads that use Metal at once can end the process
        elif self._stream and pool.size:
            # A new thread starts on GPU 0, and every rank would take memory there.
            pool.submit(torch.cuda.set_device, self._device).result()
        for batch in pool.map(lambda _: self._copy(next(batches, None)), count(), 1, wait):
            if batch is None:
                return
            if self._stream:
                self._training_stream = torch.cuda.current_stream(self._device)
                _with_leaves(batch.column, self._hand_over)
            yield batch

    def _copy(self, batch: BuiltBatch | None) -> BuiltBatch | None:
        if batch is not None:
            started = perf_counter()
            if self._stream:
                with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
                    batch.column = with_floats(_with_leaves(batch.column, self._move_to_cuda))
                self._stream.synchronize()  # holds up this thread alone
            else:
                moved = _with_leaves(batch.column, self._move) if self._device else batch.column
                batch.column = with_floats(moved, partial(empty_batch, self.allocate))
            batch.seconds[COPYING] = perf_counter() - started
        return batch

    def _move(self, value: Any) -> Any:
        if self._device and self._device.type == "mps" and isinstance(value, torch.Tensor):
            value = value.to(_ON_MPS.get(value.dtype, value.dtype))
        # Tokenizers' outputs, graphs, packed sequences and their like move themselves.
        return value.to(self._device) if callable(getattr(value, "to", None)) else value

    def _move_to_cuda(self, value: Any) -> Any:
        if _is_dense(value):
            return (value.pin_memory() if value.is_cpu else value).to(
                self._device, non_blocking=True
            )
        # We cannot see the tensors in such an object, so they must belong to the training stream.
        with torch.cuda.stream(self._training_stream):
            return self._move(value)

    def _hand_over(self, value: Any) -> Any:
        # Or the allocator would reuse its memory while the training step still reads it.
        if _is_dense(value) and value.is_cuda:
            value.record_stream(self._training_stream)
        return value


def copy_pool(in_caller: bool) -> Pool:
    return Pool(0 if in_caller else 1, "copy", prepare=keep_torch_to_this_thread)


def _with_leaves(column: Column, change: Callable[[Any], Any]) -> Column:
    """With everything that its values hold passed through `change`."""
    return column.changed(lambda own: replace(own, data=_inside(own.data, change), notes=None))


def _inside(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) is dict:
        return {key: _inside(item, change) for key, item in value.items()}
    if hasattr(value, "to"):
        return change(value)
    if isinstance(value, MutableMapping):
        other = copy.copy(value)
        for key, item in value.items():
            other[key] = _inside(item, change)
        return other
    if is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in fields(value):
            object.__setattr__(record, field.name, _inside(getattr(value, field.name), change))
        return record
    if isinstance(value, tuple | list):
        items = [item if type(item) in (str, bytes) else _inside(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def _is_dense(value: Any) -> bool:
    plain = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return plain and not (value.is_nested or value.is_quantized)


def _pinned_for(device: torch.device, size: int) -> torch.Tensor:
    with torch.cuda.device(device):  # a new thread starts on device 0, and would claim memory there
        return pinned_memory(size)
