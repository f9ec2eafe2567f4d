"""The stage behind decode()."""

import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from wdsload.codecs.arrays import torch_has
from wdsload.codecs.decode import (
    SPECS,
    Handler,
    ask_handlers,
    decode_column,
    decode_field,
    decode_part,
)
from wdsload.codecs.extensions import codec_of
from wdsload.codecs.failures import field_error
from wdsload.codecs.limits import Limits
from wdsload.codecs.parts import Part, view_of
from wdsload.errors import UsageError
from wdsload.plan.hashing import derive
from wdsload.stream.batch.batch import Batch
from wdsload.stream.batch.columns import Column, Dense
from wdsload.stream.stages.base import DECODING, Stage, alternatives, require_field
from wdsload.stream.work.context import Context
from wdsload.transforms.callables import Place
from wdsload.transforms.engine.palettes import may_have_palette
from wdsload.transforms.op import SeededCall

_WORTH_THREADS = 16 << 10  # bytes of a value that is no image


class Decode(Stage):
    name = "decode()"
    timer_name = DECODING
    may_expand = True

    def __init__(
        self, specs: Sequence[str | Handler], only: str | Sequence[str] | None, limits: Limits
    ) -> None:
        for spec in specs:
            if not callable(spec) and not (isinstance(spec, str) and spec in SPECS):
                raise UsageError(
                    f"decode() takes handler functions and the specs {sorted(SPECS)}, not {spec!r}."
                )
        self._specs = tuple(spec for spec in specs if isinstance(spec, str))
        self._handlers = tuple(specs) if len(self._specs) < len(specs) else ()
        modules = {str(getattr(spec, "__module__", "")) for spec in specs if callable(spec)}
        self.is_user_code = not all(module.startswith("webdataset.") for module in modules)
        self._only = only.replace(";", " ").split() if isinstance(only, str) else only
        self._limits = limits
        self._left: set[str] = set()

    def leaving(self, fields: Sequence[str]) -> "Decode":
        """The same stage, except that these fields stay encoded."""
        other = copy.copy(self)
        other._left = self._left.union(*map(alternatives, fields))
        return other

    def looks_at(self, field: str) -> bool:
        is_wanted = field not in self._left and (self._only is None or field in self._only)
        return is_wanted and not str(field).startswith("__")

    def __call__(self, batch: Batch, context: Context) -> Batch:
        fields = dict(batch.fields)
        for field, column in fields.items():
            if type(column) is Column and self.looks_at(field):
                quickly = None if self._handlers else decode_column(field, column.data)
                fields[field] = Column(quickly) if quickly else self._decoded(field, batch, context)
        return batch.with_fields(fields)

    def _decoded(self, field: str, batch: Batch, context: Context) -> Column:
        column = batch.fields[field]
        if Part in map(type, column.data):
            return self._decoded_parts(field, column, context)
        sizes = [len(value) for value in column.data if type(value) is bytes]
        if not sizes:
            return column
        # What is left to decode in each row: the name that says how, or None, and the value.
        left = [(field if type(value) is bytes else None, value) for value in column.data]

        def ask(row: int, call: SeededCall) -> None:
            if left[row][0]:
                seed = derive("decode", context.seed, batch.items[row], field)
                left[row] = _in_field(field, call, seed, ask_handlers, *left[row], *asked)

        def decode(row: int) -> Any:
            name, value = left[row]
            return (
                _in_field(field, decode_field, name, value, self._limits, self._specs)
                if name
                else value
            )

        if self._handlers:
            asked = self._limits, self._handlers
            place = Place.AS_THE_USER_SAYS if self.is_user_code else Place.ANY_THREAD
            context.call(DECODING, place, ask, range(len(batch)))
        is_image = codec_of(field).raster == "image"
        values = context.each(decode, is_image or sum(sizes) > _WORTH_THREADS * len(sizes))
        if all(map(operator.is_, values, column.data)):
            return column
        files = (
            [data if may_have_palette(data) else None for data in column.data] if is_image else []
        )
        return Column(values, files if any(files) else None)

    def _decoded_parts(self, field: str, column: Column, context: Context) -> Column:
        if self._handlers:
            raise UsageError(
                f"decode()'s handler functions take whole files, but {field!r} is cut by parts(). "
                "Decode it in a decode() without them, and give that one only=[...]."
            )

        if context.executor.stacks and (stacked := self._stacked_parts(field, column, context)):
            return stacked

        def decode(row: int) -> Any:
            value = column.data[row]
            if isinstance(value, Part):
                return _in_field(field, decode_part, field, value, self._limits, self._specs)
            if isinstance(value, bytes):  # of another source in a mix
                return _in_field(field, decode_field, field, value, self._limits, self._specs)
            return value

        files = [value.data for value in column.data if isinstance(value, Part)]
        return Column(context.each(decode, max(map(len, files)) > _WORTH_THREADS))

    def _stacked_parts(self, field: str, column: Column, context: Context) -> Dense | None:
        """Parts of arrays that are alike go straight into the batch, and are copied only once."""
        parts = column.data
        if not all(type(p) is Part and p.name.endswith("npy") and not p.is_timed for p in parts):
            return None
        views = context.each(lambda row: _in_field(field, view_of, parts[row], self._limits))
        if context.errors or len({(view.shape, view.dtype) for view in views}) > 1:
            return None
        if not torch_has(views[0].dtype):
            return None
        dtype = torch.from_numpy(np.empty(0, views[0].dtype.newbyteorder("="))).dtype
        batch = context.executor.empty((len(views), *views[0].shape), dtype)
        rows = batch.numpy()
        context.each(lambda row: np.copyto(rows[row], views[row]), views[0].nbytes > _WORTH_THREADS)
        return Dense(batch, are_arrays=True)

    def fields_after(self, fields: frozenset[str]) -> frozenset[str]:
        if self._only:
            require_field(self, fields, self._only)
        return fields


def _in_field(field: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        raise field_error(field, error) from error
