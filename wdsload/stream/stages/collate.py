"""Samples to a batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import torch

from wdsload.codecs.arrays import owned
from wdsload.errors import UsageError
from wdsload.stream.stages.base import COLLATION
from wdsload.stream.stages.deferred import Deferred, resolve
from wdsload.stream.stages.functions import name_of
from wdsload.stream.stages.running import blame, place_of
from wdsload.stream.stages.slots import Allocate, Slots, empty_batch


@dataclass(frozen=True)
class Batched:
    size: int
    drop_last: bool = False
    even: bool = True
    collate_fn: Callable[[list[Any]], Any] | None = None

    def collate(
        self, samples: list[Any], default: "Collator", defers: bool, seconds: dict[str, float]
    ) -> Any:
        started = perf_counter()
        account = name_of(self.collate_fn) if self.collate_fn else COLLATION
        if self.collate_fn:
            try:
                batch = self.collate_fn(resolve(samples) if defers else samples)
            except Exception as error:
                raise blame(error, f"collate_fn {account}", True, default.place) from error
        else:
            batch = default(samples)
        seconds[account] = seconds.get(account, 0.0) + perf_counter() - started
        return batch


@dataclass(frozen=True)
class Collator:
    """Arrays and numbers become tensors, dicts and tuples keep their form, all else is a list."""

    records: Sequence[Any]  # to name samples in errors
    allocate: Allocate
    slots: Slots | None = None

    @property
    def place(self) -> dict[str, Any] | None:
        """Stands for the whole batch in errors."""
        first = next((record for record in self.records if isinstance(record, dict)), {})
        return {"__key__": [first["__key__"]]} if "__key__" in first else None

    def __call__(self, samples: list[Any]) -> Any:
        first = samples[0]
        if isinstance(first, Mapping | tuple | list):
            for row, sample in enumerate(samples):
                if not _alike(first, sample):
                    raise UsageError(
                        f"{place_of(self.records[row])} has {_form(sample)}, but another sample "
                        f"of its batch has {_form(first)}. Pick what they share with to_tuple() "
                        'or rename() ("jpg;png" takes either), or pass a collate_fn.'
                    )
            return self._transpose(samples)
        return self._column(samples)

    def _transpose(self, values: list[Any]) -> Any:
        first = values[0]
        if isinstance(first, Mapping):
            return {key: self._column([value[key] for value in values]) for key in first}
        columns = [self._column(list(column)) for column in zip(*values, strict=True)]
        return type(first)(*columns) if hasattr(first, "_fields") else tuple(columns)

    def _column(self, values: list[Any]) -> Any:
        first = values[0]
        if isinstance(first, str | bytes):
            return values
        kinds = set(map(type, values))
        if Deferred in kinds:
            if len(kinds) == 1 and all(value.function == first.function for value in values):
                return Deferred(self._column([value.value for value in values]), first.function)
            return self._column([resolve(value) for value in values])
        if all(issubclass(kind, torch.Tensor | np.ndarray) for kind in kinds):
            return self._stack(values)
        if all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
            numbers = np.array(values)
            too_large = numbers.dtype == object or (kinds == {int} and numbers.dtype.kind == "f")
            return values if too_large else torch.from_numpy(numbers)
        if isinstance(first, Mapping | tuple) and all(_alike(first, value) for value in values):
            return self._transpose(values)
        return values

    def _stack(self, values: list[Any]) -> Any:
        if self.slots and (batch := self.slots.batch_of(values)) is not None:
            return batch
        if any(isinstance(v, np.ndarray) and v.dtype.kind not in "biufc" for v in values):
            return values
        tensors = [_tensor_of(value) for value in values]
        first = tensors[0]
        for row, tensor in enumerate(tensors):
            if tensor.shape != first.shape:
                raise UsageError(
                    f"{place_of(self.records[row])} has the shape {tuple(tensor.shape)}, but "
                    f"another sample of its batch has {tuple(first.shape)}. Bring them to one "
                    "size with transform(), or pass a collate_fn."
                )
        plain = first.is_cpu and first.layout == torch.strided and not first.requires_grad
        if not plain or any(tensor.dtype != first.dtype for tensor in tensors):
            return torch.stack(tensors)
        channels_last = first.dim() == 3 and first.stride(0) == 1 and first.shape[0] > 1
        if channels_last:
            tensors = [tensor.permute(1, 2, 0) for tensor in tensors]
        batch = empty_batch(self.allocate, (len(tensors), *tensors[0].shape), first.dtype)
        torch.stack(tensors, out=batch)
        return batch.permute(0, 3, 1, 2) if channels_last else batch


def _tensor_of(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    takes = value.flags.writeable and value.dtype.isnative and min(value.strides, default=0) >= 0
    return torch.from_numpy(value if takes else owned(value))


def _alike(first: Any, other: Any) -> bool:
    if type(first) is dict is type(other) or isinstance(first, Mapping):
        return hasattr(other, "keys") and bool(first.keys() == other.keys())
    return isinstance(other, tuple | list) and len(first) == len(other)


def _form(sample: Any) -> str:
    if isinstance(sample, Mapping):
        return f"the fields {[key for key in sample if not str(key).startswith('__')]}"
    if isinstance(sample, tuple | list):
        return f"{len(sample)} values"
    return f"a {type(sample).__name__}"
