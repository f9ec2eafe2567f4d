"""Samples to a batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_64_intdigest

from wdsload.codecs.arrays import owned, torch_has
from wdsload.errors import UsageError
from wdsload.format import Record
from wdsload.stream.batch.batch import Batch
from wdsload.stream.batch.columns import Column, Dense, Fields, Normalized
from wdsload.stream.stages import padding
from wdsload.stream.stages.base import COLLATION
from wdsload.stream.stages.padding import Padded, PaddedImages
from wdsload.stream.stages.runner import Runner
from wdsload.stream.work.blame import place_of
from wdsload.transforms.aspect_ratios import ResizeToNearest
from wdsload.transforms.callables import Place, name_of
from wdsload.transforms.engine.augmentation import ViewList
from wdsload.transforms.normalize import Empty
from wdsload.transforms.translation.kinds import place_of as place_to_run

Pad = bool | Mapping[Any, int]  # a mapping gives the axis whose lengths are wanted, by field

_ONE_SIZE = ResizeToNearest.adds_fields
_WORTH_PADDING = ("npy", "pt", "pth", "wav", "flac", "mp3", "opus")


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

    def __post_init__(self) -> None:
        axes = self.pad.values() if isinstance(self.pad, Mapping) else None
        if not (isinstance(self.pad, bool) or (axes and all(type(a) is int for a in axes))):
            raise UsageError(
                'pad must be True, False, or each field\'s axis, as in {"mel.npy": -1}, not '
                f"{self.pad!r}."
            )
        if bool(self.pad) + bool(self.lists) + bool(self.collate_fn) > 1:
            raise UsageError("pad, lists and collate_fn each say how to collate. Pass only one.")

    @cached_property
    def _place(self) -> Place:
        return place_to_run(self.collate_fn)

    def collate(self, samples: Batch, item: int, runner: Runner) -> Batch:
        """A batch of one row, whose value is the samples together. `item` seeds its draws."""
        key = samples.records[0].get("__key__")
        whole = Batch(samples.column, [0], [item], [Record.of({"__key__": [key] if key else None})])
        if function := self.collate_fn:
            context = runner.context(whole, f"collate_fn {name_of(function)}")
            seed = xxh3_64_intdigest(f"collate/0/{runner.seed}/{item}".encode())
            values = list(samples.values())
            results = context.call(
                name_of(function), self._place, lambda _, call: call(seed, function, values), [0]
            )
            column = Column(results)
        else:
            context, timer = runner.context(whole, COLLATION), runner.tally.time(COLLATION)
            try:
                column = _Collator(self, samples.records, runner.executor.empty).whole(
                    samples.column
                )
            except UsageError:  # it names its sample
                raise
            except Exception as error:
                context.fail(0, error)
            runner.tally.time(timer)
        if context.errors:  # a whole batch has nothing to stand in for it
            raise context.errors[0]
        return whole.with_column(column)


class _Collator:
    """Arrays and numbers become tensors, dicts and tuples keep their form, all else is a list.

    Each method turns a column of the samples into a column of one row.
    """

    def __init__(self, batched: Batched, records: Sequence[Record], empty: Empty) -> None:
        self.pad, self.lists, self.ragged = batched.pad, batched.lists, batched.ragged
        self.records = records  # to name samples in errors
        self.empty = empty
        self._used: set[Column] = set()  # a field that is picked twice must not share memory

    def whole(self, column: Column) -> Column:
        if type(column) is not Column:
            return self._column(column, None)
        samples = column.values()
        first = samples[0]
        if not isinstance(first, Mapping | tuple | list) or type(first) is ViewList:
            return self._values(samples, None)
        if any(type(sample) is dict and "__span__" in sample for sample in samples):
            samples = [{**sample, "__span__": sample.get("__span__")} for sample in samples]
            first = samples[0]  # parts and whole samples may share a batch
        if (self.ragged or self.lists) and all(type(sample) is dict for sample in samples):
            absent = dict.fromkeys(key for sample in samples for key in sample)
            samples = [absent | sample for sample in samples]
        elif (row := _first_unlike(samples)) is not None:
            raise UsageError(
                f"{place_of(self.records[row])} has {_form(samples[row])}, but another sample "
                f"of its batch has {_form(first)}. Pick what they share with to_tuple() "
                'or rename() ("jpg;png" takes either), or pass a collate_fn.'
            )
        return self._column(_transposed(samples), None)

    def _column(self, column: Column, name: Any) -> Column:
        if isinstance(column, Fields) and column.form is not list:
            return self._fields(column, name)
        if isinstance(column, Normalized):
            return self._normalized(column, name)
        if isinstance(column, Dense) and column not in self._used and not (self.pad or self.lists):
            self._used.add(column)
            if not self.ragged or column.data.dim() > 3:
                return Column([column.data])
        return self._values(column.values(), name)

    def _fields(self, column: Fields, name: Any) -> Column:
        if column.form is ViewList:
            return Fields.of(list, [self._column(view, name) for view in column.data.values()], 1)
        fields = {}
        for key, own in column.data.items():
            fields[key] = done = self._column(own, key)
            if column.form is dict and getattr(done, "form", None) in (Padded, PaddedImages):
                fields[key], *extras = done.data.values()
                names = [f"{key}.{part}" for part in done.form._fields[1:]]  # type: ignore[attr-defined]
                if clash := next((name for name in names if name in column.data), None):
                    raise UsageError(f"pad would add the field {clash!r}, which exists. Rename it.")
                fields.update(zip(names, extras, strict=True))
        return Fields(fields, form=column.form, length=1)

    def _normalized(self, column: Normalized, name: Any) -> Column:
        is_dense = isinstance(column.data, torch.Tensor)
        done = self._column((Dense if is_dense else Column)(column.data), name)
        if not isinstance(done, Fields):
            return replace(column, data=done.data[0], is_one_row=True)
        if done.form is not PaddedImages:  # or the padding would be normalised too
            return self._values(column.values(), name)
        images, sizes = done.data[0].data[0], done.data[1].data[0].tolist()
        pairs = zip(sizes, column.erasing, strict=True)
        erasing = [padding.zeros_beyond(size, images.shape[-2:], steps) for size, steps in pairs]
        done.data[0] = replace(column, data=images, erasing=erasing, is_one_row=True)
        return done

    def _values(self, values: Sequence[Any], name: Any) -> Column:
        first = values[0]
        if isinstance(first, str | bytes):
            if self.pad and isinstance(first, bytes) and str(name).endswith(_WORTH_PADDING):
                raise UsageError(
                    f"pad cannot pad {name!r}, since it is still bytes. Put decode() or "
                    'transform() before batched(); for sound, decode("audio").'
                )
            return Column([list(values)])
        if name == "__span__" and isinstance(first, tuple) and len(set(map(np.shape, values))) == 1:
            return Column([torch.from_numpy(np.array(values))])
        kinds = set(map(type, values))
        if kinds == {Unstacked}:
            return Column([[torch.from_numpy(np.asarray(value)) for value in values]])
        if all(issubclass(kind, torch.Tensor | np.ndarray) for kind in kinds):
            return self._arrays(values, name)
        if all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
            numbers = np.array(values)
            too_large = kinds == {int} and numbers.dtype.kind == "f"
            if torch_has(numbers.dtype) and not too_large:
                return Column([torch.from_numpy(numbers)])
        is_nested = kinds == {ViewList} or isinstance(first, Mapping | tuple)
        if is_nested and _first_unlike(values) is None:
            return self._fields(_transposed(values), name)
        return Column([list(values)])

    def _arrays(self, values: Sequence[Any], name: Any) -> Column:
        first = values[0]
        if not all(map(_suits_torch, values)):
            return Column([list(values)])
        tensors = list(map(_tensor_of, values))
        self._check_depth(tensors)
        self._check_rates(tensors)
        if self.pad and first.ndim:
            padded = self._padded(values, tensors, name)
            return Fields.of(type(padded), [Column([part]) for part in padded], 1)
        if (self.lists or self.ragged) and first.ndim:
            stacks = name in _ONE_SIZE or (not self.lists and first.ndim >= 3)
            if not (stacks and all(value.shape == first.shape for value in values)):
                return Column([tensors])
        return Column([self._stacked(tensors)])

    def _check_depth(self, tensors: list[torch.Tensor]) -> None:
        are_bytes = [tensor.dtype == torch.uint8 for tensor in tensors]
        if tensors[0].dim() == 3 and len(set(are_bytes)) > 1 and not self.lists:
            row = are_bytes.index(False)
            raise UsageError(
                f"{place_of(self.records[row])} has {tensors[row].dtype} values, but another "
                "sample of its batch has 8 bits, so one tensor would mix two scales. Bring them to "
                'one, as with decode("torchrgb8") or a map(), or use batched(n, lists=True).'
            )

    def _check_rates(self, tensors: list[torch.Tensor]) -> None:
        rates = [getattr(tensor, "sample_rate", None) for tensor in tensors]
        known = [rate for rate in rates if rate]
        if len(set(known)) > 1 and not self.lists:
            row = next(row for row, rate in enumerate(rates) if rate and rate != known[0])
            raise UsageError(
                f"{place_of(self.records[row])} has {rates[row]:,} samples a second, but another "
                f"sound of its batch has {known[0]:,}. Give them one rate, as with "
                "transform(field, T.Resample(16000))."
            )

    def _padded(
        self, values: Sequence[Any], tensors: list[torch.Tensor], name: Any
    ) -> Padded | PaddedImages:
        first = values[0]
        for row, tensor in enumerate(tensors):
            if tensor.dim() != first.ndim:
                raise self._unlike_shapes(row, tensor, first, "Give them as many axes, with map().")
        axis = self.pad.get(name) if isinstance(self.pad, Mapping) else None
        if axis is None and all(map(padding.is_image, values)):
            for row, tensor in enumerate(tensors):
                if len(tensor) != len(first):
                    raise self._unlike_shapes(row, tensor, first, "Give them as many channels.")
            return padding.pad_images(tensors, self.empty)
        # Sound and spectrograms are tensors with time last. Arrays and clips have theirs first.
        usual_axis = -1 if isinstance(first, torch.Tensor) and first.ndim < 4 else 0
        return padding.pad_arrays(tensors, self.empty, name, axis, usual_axis)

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
        batch = self.empty((len(tensors), *tensors[0].shape), first.dtype)
        torch.stack(tensors, out=batch)
        return batch.movedim(-1, -3) if channels_last else batch

    def _unlike_shapes(self, row: int, tensor: Any, first: Any, remedy: str) -> UsageError:
        return UsageError(
            f"{place_of(self.records[row])} has the shape {tuple(tensor.shape)}, but another "
            f"sample of its batch has {tuple(first.shape)}. {remedy}"
        )


def _transposed(values: Sequence[Any]) -> Fields:
    """Of dicts with the same keys, or of tuples or lists of one length."""
    first = values[0]
    if isinstance(first, Mapping):
        columns = {key: Column([value[key] for value in values]) for key in first}
        return Fields(columns, form=dict, length=len(values))
    form = type(first) if hasattr(first, "_fields") or type(first) is ViewList else tuple
    return Fields.of(form, map(Column, zip(*values, strict=True)), len(values))


def _suits_torch(value: Any) -> bool:
    return not isinstance(value, np.ndarray) or torch_has(value.dtype)


def _tensor_of(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    takes = value.flags.writeable and value.dtype.isnative and min(value.strides, default=0) >= 0
    return torch.from_numpy(value if takes else owned(value))


def _first_unlike(values: Sequence[Any]) -> int | None:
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
