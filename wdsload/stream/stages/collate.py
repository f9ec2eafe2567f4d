"""Samples to a batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_64_intdigest

from wdsload.codecs.arrays import owned
from wdsload.errors import UsageError
from wdsload.stream.stages.base import COLLATION
from wdsload.stream.stages.blame import blame, place_of
from wdsload.stream.stages.deferred import Deferred, resolve
from wdsload.stream.stages.padding import Padded, PaddedImages, is_image, pad_arrays, pad_images
from wdsload.stream.stages.slots import Allocate, Slots, empty_batch, torch_has
from wdsload.transforms.aspect_ratios import ResizeToNearest
from wdsload.transforms.callables import name_of
from wdsload.transforms.randomness import SeededCalls

Pad = bool | Mapping[Any, int]  # a mapping gives the axis whose lengths are wanted, by field

_ONE_SIZE = ResizeToNearest.adds_fields
_WORTH_PADDING = ("npy", "pt", "pth", "wav", "flac", "mp3", "opus")


class ViewList(list[Any]):
    """Several views of one sample. A batch of these is a list with one batch for each view."""


class Unstacked(np.ndarray[Any, Any]):
    """An array whose length varies by nature. A batch of these is always a list of tensors."""


@dataclass(frozen=True)
class Batched:
    """The step behind batched(). `pad` and `lists` say what becomes of arrays of unlike shapes."""

    size: int  # 0 if it varies
    drop_last: bool = False
    even: bool = True
    collate_fn: Callable[[list[Any]], Any] | None = None
    pad: Pad = False
    lists: bool = False
    ragged: bool = False  # set by the chain, if a stage `makes_ragged`
    calls: SeededCalls = field(default_factory=lambda: SeededCalls("collate_fn"), compare=False)

    def __post_init__(self) -> None:
        axes = self.pad.values() if isinstance(self.pad, Mapping) else None
        if not (isinstance(self.pad, bool) or (axes and all(type(a) is int for a in axes))):
            raise UsageError(
                'pad must be True, False, or each field\'s axis, as in {"mel.npy": -1}, not '
                f"{self.pad!r}."
            )
        if bool(self.pad) + bool(self.lists) + bool(self.collate_fn) > 1:
            raise UsageError("pad, lists and collate_fn each say how to collate. Pass only one.")

    def collate(
        self,
        samples: list[Any],
        default: "Collator",
        defers: bool,
        seconds: dict[str, float],
        draw_name: bytes | None = None,
    ) -> Any:
        """`draw_name` seeds what a collate_fn draws from torch."""
        started = perf_counter()
        account = name_of(self.collate_fn) if self.collate_fn else COLLATION
        try:
            if self.collate_fn:
                samples = resolve(samples) if defers else samples
                if draw_name is None:
                    batch = self.collate_fn(samples)
                else:
                    batch = self.calls(xxh3_64_intdigest(draw_name), self.collate_fn, samples)
            elif self.pad or self.lists or self.ragged:
                batch = replace(default, pad=self.pad, lists=self.lists, ragged=self.ragged)(
                    samples
                )
            else:
                batch = default(samples)
        except Exception as error:
            if isinstance(error, UsageError) and not self.collate_fn:  # it names its sample
                raise
            name = f"collate_fn {account}" if self.collate_fn else account
            blamed = blame(error, name, bool(self.collate_fn), default.place)
            raise blamed from blamed.__cause__
        seconds[account] = seconds.get(account, 0.0) + perf_counter() - started
        return batch


@dataclass(frozen=True)
class Collator:
    """Arrays and numbers become tensors, dicts and tuples keep their form, all else is a list."""

    records: Sequence[Any]  # to name samples in errors
    allocate: Allocate
    slots: Slots | None = None
    pad: Pad = False
    lists: bool = False
    ragged: bool = False  # like `lists`, but images of one size are stacked; fields may be absent

    @property
    def place(self) -> dict[str, Any] | None:
        """Stands for the whole batch in errors."""
        first = next((record for record in self.records if isinstance(record, dict)), {})
        return {"__key__": [first["__key__"]]} if "__key__" in first else None

    def __call__(self, samples: list[Any]) -> Any:
        first = samples[0]
        if not isinstance(first, Mapping | tuple | list) or type(first) is ViewList:
            return self._column(samples, None)
        if (self.ragged or self.lists) and all(type(sample) is dict for sample in samples):
            absent = dict.fromkeys(key for sample in samples for key in sample)
            samples = [absent | sample for sample in samples]
        elif (row := _first_unlike(samples)) is not None:
            raise UsageError(
                f"{place_of(self.records[row])} has {_form(samples[row])}, but another sample "
                f"of its batch has {_form(first)}. Pick what they share with to_tuple() "
                'or rename() ("jpg;png" takes either), or pass a collate_fn.'
            )
        return self._transpose(samples)

    def _transpose(self, values: list[Any]) -> Any:
        first = values[0]
        if not isinstance(first, Mapping):
            places = enumerate(zip(*values, strict=True))
            columns = [self._column(list(column), place) for place, column in places]
            return type(first)(*columns) if hasattr(first, "_fields") else tuple(columns)
        batch = {}
        for key in first:
            batch[key] = column = self._column([value[key] for value in values], key)
            if type(column) in (Padded, PaddedImages):
                batch[key], *extras = column
                names = [f"{key}.{name}" for name in column._fields[1:]]
                if clash := next((name for name in names if name in first), None):
                    raise UsageError(f"pad would add the field {clash!r}, which exists. Rename it.")
                batch.update(zip(names, extras, strict=True))
        return batch

    def _column(self, values: list[Any], name: Any) -> Any:
        first = values[0]
        if isinstance(first, str | bytes):
            if self.pad and isinstance(first, bytes) and str(name).endswith(_WORTH_PADDING):
                raise UsageError(
                    f"pad cannot pad {name!r}, since it is still bytes. Put decode() or "
                    "transform() before batched()."
                )
            return values
        kinds = set(map(type, values))
        if kinds == {Unstacked}:
            return [torch.from_numpy(np.asarray(value)) for value in values]
        if Deferred in kinds:
            return self._deferred(values, name)
        if all(issubclass(kind, torch.Tensor | np.ndarray) for kind in kinds):
            return self._arrays(values, name)
        if all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
            numbers = np.array(values)
            too_large = kinds == {int} and numbers.dtype.kind == "f"
            return (
                torch.from_numpy(numbers) if torch_has(numbers.dtype) and not too_large else values
            )
        if kinds == {ViewList} and _first_unlike(values) is None:
            return [self._column(list(views), name) for views in zip(*values, strict=True)]
        if isinstance(first, Mapping | tuple) and _first_unlike(values) is None:
            return self._transpose(values)
        return values

    def _deferred(self, values: list[Any], name: Any) -> Any:
        if not all(type(value) is Deferred for value in values):
            return self._column([resolve(value) for value in values], name)
        function = values[0].function
        if any(value.function is not function and value.function != function for value in values):
            return self._column([resolve(value) for value in values], name)
        batch = self._column([value.value for value in values], name)
        steps = [value.steps for value in values]
        if isinstance(batch, list):
            return [Deferred(value, function, own) for value, own in zip(batch, steps, strict=True)]
        if isinstance(batch, PaddedImages):
            return batch._replace(
                values=Deferred(batch.values, function, steps, batch.mask[:, None])
            )
        if isinstance(batch, Padded):  # or the padding would be normalised too
            return self._column([resolve(value) for value in values], name)
        return Deferred(batch, function, steps if any(steps) else ())

    def _arrays(self, values: list[Any], name: Any) -> Any:
        first = values[0]
        if self.pad or self.lists or self.ragged:
            if not all(map(_suits_torch, values)):
                return values
            if self.pad and first.ndim:
                return self._padded(values, name)
            stacks = name in _ONE_SIZE or (not self.lists and first.ndim >= 3)
            if first.ndim and not (stacks and all(v.shape == first.shape for v in values)):
                return list(map(_tensor_of, values))
        if self.slots and (batch := self.slots.batch_of(values)) is not None:
            return batch
        return (
            self._stacked(list(map(_tensor_of, values)))
            if all(map(_suits_torch, values))
            else values
        )

    def _padded(self, values: list[Any], name: Any) -> Any:
        first, tensors = values[0], list(map(_tensor_of, values))
        for row, tensor in enumerate(tensors):
            if tensor.dim() != first.ndim:
                raise self._unlike_shapes(row, tensor, first, "Give them as many axes, with map().")
        axis = self.pad.get(name) if isinstance(self.pad, Mapping) else None
        if axis is None and all(map(is_image, values)):
            return pad_images(tensors, self.allocate)
        # Sound and spectrograms are tensors with time last. Arrays and clips have theirs first.
        usual_axis = -1 if isinstance(first, torch.Tensor) and first.ndim < 4 else 0
        return pad_arrays(tensors, self.allocate, name, axis, usual_axis)

    def _stacked(self, tensors: list[torch.Tensor]) -> torch.Tensor:
        first = tensors[0]
        for row, tensor in enumerate(tensors):
            if tensor.shape != first.shape:
                remedy = (
                    "Bring them to one size with transform(), or batch them with "
                    "batched(n, pad=True) or batched(n, lists=True)."
                )
                raise self._unlike_shapes(row, tensor, first, remedy)
        plain = first.is_cpu and first.layout == torch.strided and not first.requires_grad
        if not plain or any(tensor.dtype != first.dtype for tensor in tensors):
            return torch.stack(tensors)
        channels_last = first.dim() in (3, 4) and first.stride(-3) == 1 and first.shape[-3] > 1
        if channels_last:
            tensors = [tensor.movedim(-3, -1) for tensor in tensors]
        batch = empty_batch(self.allocate, (len(tensors), *tensors[0].shape), first.dtype)
        torch.stack(tensors, out=batch)
        return batch.movedim(-1, -3) if channels_last else batch

    def _unlike_shapes(self, row: int, tensor: Any, first: Any, remedy: str) -> UsageError:
        return UsageError(
            f"{place_of(self.records[row])} has the shape {tuple(tensor.shape)}, but another "
            f"sample of its batch has {tuple(first.shape)}. {remedy}"
        )


def _suits_torch(value: Any) -> bool:
    return not isinstance(value, np.ndarray) or torch_has(value.dtype)


def _tensor_of(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    takes = value.flags.writeable and value.dtype.isnative and min(value.strides, default=0) >= 0
    return torch.from_numpy(value if takes else owned(value))


def _first_unlike(values: list[Any]) -> int | None:
    """The first row that has other keys, or another length, than row 0."""
    first = values[0]
    if isinstance(first, Mapping):
        keys = first.keys()
        alike = [hasattr(value, "keys") and keys == value.keys() for value in values]
    else:
        length = len(first)
        alike = [isinstance(value, (tuple, list)) and len(value) == length for value in values]
    return None if all(alike) else alike.index(False)


def _form(sample: Any) -> str:
    if isinstance(sample, Mapping):
        return f"the fields {[key for key in sample if not str(key).startswith('__')]}"
    if isinstance(sample, tuple | list):
        return f"{len(sample)} values"
    return f"a {type(sample).__name__}"
