"""Copies batches to a device, one ahead of the training step."""

from collections.abc import Generator, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import count
from time import perf_counter
from typing import Any

import torch

from wdsload.errors import UsageError
from wdsload.stream.run.batch_builder import BuiltBatch
from wdsload.stream.run.cores import keep_torch_to_this_thread
from wdsload.stream.stages.deferred import resolve
from wdsload.stream.stages.slots import Allocate, pinned_memory, private_memory
from wdsload.stream.stats import COPYING
from wdsload.threads import Pool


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
    """Made as a loop starts, when "cuda" means the device that this rank has chosen."""

    def __init__(self, device: torch.device) -> None:
        self._stream: Any = None
        self.allocate: Allocate = private_memory
        if device.type == "cuda":
            index = torch.cuda.current_device() if device.index is None else device.index
            device = torch.device("cuda", index)
            self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
            self.allocate = partial(_pinned_for, device)
        self._device = device

    def copies(
        self, batches: Iterator[BuiltBatch], pool: Pool
    ) -> Generator[BuiltBatch, None, None]:
        for batch in pool.map(lambda _: self._copy(next(batches, None)), count(), ahead=1):
            if batch is None:
                return
            if self._stream:
                resolve(batch.values, self._hand_over)
            yield batch

    def _copy(self, batch: BuiltBatch | None) -> BuiltBatch | None:
        if batch is not None:
            started = perf_counter()
            with torch.cuda.stream(self._stream) if self._stream else nullcontext():
                batch.values = resolve(batch.values, self._move)
            if self._stream:
                self._stream.synchronize()  # holds up this thread alone
            batch.seconds[COPYING] = perf_counter() - started
        return batch

    def _move(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and self._stream and value.is_cpu:
            return value.pin_memory().to(self._device, non_blocking=True)
        # Tokenizers' outputs and their like move themselves.
        return value.to(self._device) if callable(getattr(value, "to", None)) else value

    def _hand_over(self, value: Any) -> Any:
        # Or the allocator would reuse its memory while the training step still reads it.
        if isinstance(value, torch.Tensor) and value.is_cuda:
            value.record_stream(torch.cuda.current_stream(value.device))
        elif hasattr(value, "values") and hasattr(value, "keys"):
            resolve(list(value.values()), self._hand_over)
        return value


def copy_pool(in_caller: bool) -> Pool:
    return Pool(0 if in_caller else 1, "copy", prepare=keep_torch_to_this_thread)


def _pinned_for(device: torch.device, size: int) -> torch.Tensor:
    with torch.cuda.device(device):  # a new thread starts on device 0, and would claim memory there
        return pinned_memory(size)
