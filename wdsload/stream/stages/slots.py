"""A batch's memory, handed out a row at a time so that samples are written straight into it."""

import math
import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

# Uninitialised bytes, as a uint8 tensor.
Allocate = Callable[[int], torch.Tensor]

_LARGEST_BATCH = 1 << 30  # values


def torch_has(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" and dtype.char not in "gG"  # not longdouble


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


class _Column(NamedTuple):
    form: tuple[tuple[int, ...], np.dtype[Any], str]
    batch: torch.Tensor
    rows: NDArray[Any]  # the same memory
    values: Sequence[Any]  # each row, as its sample shows it
    geometry: tuple[Any, ...]  # of each value, until something like squeeze_() changes it


def _geometry(value: Any) -> tuple[Any, ...]:
    return value.shape, value.strides if isinstance(value, np.ndarray) else value.stride()


class Slots:
    def __init__(self, rows: int, allocate: Allocate) -> None:
        self._rows = rows
        self._allocate = allocate
        self._columns: dict[Hashable, _Column] = {}
        self._lock = threading.Lock()
        self.met_user_code = False  # which may have changed a row's shape in place

    def claim(
        self, name: Hashable, row: int, shape: tuple[int, ...], dtype: np.dtype[Any], kind: str
    ) -> tuple[NDArray[Any], Any] | None:
        """An array to fill, and the value that stands for it. None if the rows do not match."""
        column = self._columns.get(name)
        if column is None:
            # One sample of an odd size must not claim that much for every row.
            if not torch_has(dtype) or math.prod(shape) * self._rows > _LARGEST_BATCH:
                return None
            with self._lock:
                if name not in self._columns:
                    self._columns[name] = self._new_column(shape, dtype, kind)
                column = self._columns[name]
        if column.form != (shape, dtype, kind):
            return None
        return column.rows[row], column.values[row]

    def batch_of(self, values: Sequence[Any]) -> torch.Tensor | None:
        """The batch that `values` are the rows of, if no later stage has replaced any."""
        for name, column in self._columns.items():
            if len(values) == self._rows and all(map(operator.is_, values, column.values)):
                del self._columns[name]  # a field that is picked twice must not share memory
                changed = self.met_user_code and set(map(_geometry, values)) != {column.geometry}
                return None if changed else column.batch
        return None

    def _new_column(self, shape: tuple[int, ...], dtype: np.dtype[Any], kind: str) -> _Column:
        torch_dtype = torch.from_numpy(np.empty(0, dtype)).dtype
        batch = empty_batch(self._allocate, (self._rows, *shape), torch_dtype)
        rows = batch.numpy()
        if kind == "image":
            batch = batch.movedim(-1, -3)
        values = list(rows) if kind == "array" else batch.unbind()
        return _Column((shape, dtype, kind), batch, rows, values, _geometry(values[0]))
