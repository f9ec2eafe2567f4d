"""The stage behind packed(): lays the documents of a row end to end."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from wdsload.codecs.arrays import view_npy
from wdsload.codecs.parts import Part
from wdsload.errors import DamageError, SampleError, UsageError, WdsloadError
from wdsload.format import Record
from wdsload.stream.batch.batch import Batch, as_padding
from wdsload.stream.stages.base import Stage, alternatives, find_field, require_field
from wdsload.stream.stages.collate import Unstacked
from wdsload.stream.stages.runner import Runner
from wdsload.stream.work.context import Context

MEMBERS = "__members__"  # the key under which the reader hands over a group's samples
MEMBER_ITEMS = "__items__"  # and their items
WHOLE_LENGTH = "__length__"  # of the document that a part is split from, by its column
_TOO_MANY = (
    "more than the column of lengths says. If a map() makes them longer, give packed() a column "
    "with the final lengths, as by=."
)
_ADDED = ("position_ids", "cu_seqlens")


class _Tokens(Stage):
    """Turns one document's packed fields into arrays of one length."""

    name = "packed()"

    def __init__(self, fields: Sequence[str]) -> None:
        self.fields = {field: alternatives(field) for field in fields}

    def __call__(self, batch: Batch, context: Context) -> Batch:
        values = batch.with_fields(batch.fields).values()
        return batch.with_values(context.each(lambda row: self._with_tokens(values[row])))

    def _with_tokens(self, value: dict[str, Any]) -> dict[str, Any]:
        for field, names in self.fields.items():
            found = find_field(value, names)
            data = value.pop(found)
            tokens = _as_array(data)
            if not tokens.ndim or tokens.dtype.kind not in "biuf":
                raise SampleError(
                    f"field {field!r} holds a {type(data).__name__}, and packed() needs an array "
                    "of tokens. Put decode(), or a map() that tokenizes, before it."
                )
            value[names[0]] = tokens
        if len(lengths := {len(value[names[0]]) for names in self.fields.values()}) > 1:
            raise SampleError(f"the fields {list(self.fields)} have unlike lengths, {lengths}.")
        if clash := next((name for name in _ADDED if name in value), None):
            raise UsageError(f"it adds the field {clash!r}, which exists. Rename that one first.")
        return value


def _as_array(value: Any) -> Any:
    if isinstance(value, Part) and value.span.axes == (0,) and not value.span.in_seconds:
        return view_npy(value.data)[int(value.span.starts[0]) : int(value.span.stops[0])]
    return np.asarray(view_npy(value) if isinstance(value, bytes) else value)


class TokenRow(Stage):
    """Each document first goes through its source's `own` stages, and then the `earlier` ones."""

    def __init__(
        self,
        fields: Sequence[str],
        length: int,
        pad_value: float | Mapping[str, float],
        too_long: str,
        skips: Sequence[bool],
        own: Sequence[Sequence[Stage]],
        earlier: Sequence[Stage],
    ) -> None:
        self._tokens = _Tokens(fields)
        self._pad_values = _pad_values(self._tokens.fields, pad_value)
        self._own, self._stages = own, (*earlier, self._tokens)
        self._length = length
        self._too_long = too_long
        self._skips = skips
        self.name = f"packed({length})"
        self.is_user_code = any(stage.is_user_code for each in (*own, earlier) for stage in each)

    def fields_after(self, fields: frozenset[str]) -> frozenset[str] | None:
        for names in self._tokens.fields.values():
            require_field(self, fields, names)
        return fields.union(_ADDED, (names[0] for names in self._tokens.fields.values()))

    def __call__(self, batch: Batch, context: Context) -> Batch:
        """A bad document is left out of its row, so that the others still come."""
        names = MEMBERS, MEMBER_ITEMS, "__padding__"
        groups, items, padding = (batch.fields[name].values() for name in names)
        documents = iter(self._documents(groups, items, padding, context))
        rows = []
        for row, group in enumerate(groups):
            own = list(islice(documents, len(group)))
            good = [document for document in own if not isinstance(document, WdsloadError)]
            errors = [error for error in own if isinstance(error, WdsloadError)]
            pairs = zip(own, items[row], strict=True) if errors else ()
            fatal = [error for error, item in pairs if self._is_fatal(error, item)]
            if not fatal:
                context.tally.skipped += errors if good else errors[1:]
            rows.append(
                self._row(good, padding[row]) if good and not fatal else (fatal or errors)[0]
            )
            if isinstance(rows[-1], WdsloadError):
                context.errors[row] = rows[-1]
        return batch.with_values(rows)

    def _is_fatal(self, document: Any, item: int) -> bool:
        if isinstance(document, SampleError | DamageError):
            return not self._skips[item % len(self._skips)]
        return isinstance(document, WdsloadError)

    def _documents(
        self, groups: Sequence[Any], items: Sequence[Any], padding: Sequence[bool], context: Context
    ) -> list[Any]:
        """Those of all the rows, with an error in place of a bad one."""
        records: list[Any] = []
        for group, is_padding in zip(groups, padding, strict=True):
            records += [as_padding(record) for record in group] if is_padding else group
        runner = Runner(replace(context.executor, stacks=False), context.seed, context.tally)
        started = runner.start(records, [item for own in items for item in own])
        found: dict[int, Any] = {}
        for done in runner.run(self._stages, runner.run_by_source(self._own, started)):
            for place, document in zip(done.places, done.values(), strict=True):
                found[place] = self._shortened(document, records[place])
        found.update(runner.errors)
        return [found[place] for place in range(len(records))]

    def _shortened(self, document: dict[str, Any], record: Record) -> Any:
        start, stop = 0, self._length
        if self._too_long == "split":
            start, stop = record.get("__span__")
            tokens = len(document[next(iter(self._pad_values))])
            if tokens > document.pop(WHOLE_LENGTH, record.get(WHOLE_LENGTH)):
                return UsageError(f"{record.get('__key__')!r} has {tokens:,} tokens, {_TOO_MANY}")
        elif self._too_long != "cut":
            return document
        return document | {name: document[name][start:stop] for name in self._pad_values}

    def _row(self, documents: list[dict[str, Any]], is_padding: bool) -> Any:
        packed = list(self._pad_values)
        # An empty document has no segment. At the end, it leaves the others' numbers as they are.
        documents = sorted(documents, key=lambda document: not len(document[packed[0]]))
        lengths = np.array([len(document[packed[0]]) for document in documents])
        ends = np.cumsum(lengths)
        names = dict.fromkeys(name for document in documents for name in document)
        row: dict[str, Any] = {name: [each.get(name) for each in documents] for name in names}
        if ends[-1] > self._length:
            return UsageError(
                f"The documents {row.get('__key__')} have {ends[-1]:,} tokens, and do not fit a "
                f"row of {self._length:,}. That is {_TOO_MANY}"
            )
        for name in packed:
            if len(shapes := {tokens.shape[1:] for tokens in row[name]}) > 1:
                return UsageError(f"packed() cannot join {name!r} of the shapes N x {shapes}.")
            tokens = np.concatenate(row[name])
            dtype = np.int64 if tokens.dtype.kind in "iu" else tokens.dtype
            padded = np.full((self._length, *tokens.shape[1:]), self._pad_values[name], dtype)
            padded[: len(tokens)] = tokens
            row[name] = padded
        # The padding is a segment too: attention kernels leave unwritten what none covers.
        edges = np.unique(np.concatenate([[0], ends, [self._length]]))
        positions = np.arange(self._length) - np.repeat(edges[:-1], np.diff(edges))
        bounds = edges.astype(np.int32).view(Unstacked)
        return row | {"__padding__": is_padding, "position_ids": positions, "cu_seqlens": bounds}


def _pad_values(fields: Mapping[str, Sequence[str]], given: Any) -> dict[str, float]:
    """By the name that each field has in a row. A field that a dict leaves out gets 0."""
    by_field = given if isinstance(given, Mapping) else dict.fromkeys(fields, given)
    if not set(by_field) <= set(fields) or not all(isinstance(v, Real) for v in by_field.values()):
        raise UsageError(
            f"pad_value must be a number, or a dict of numbers for {list(fields)}, not {given!r}."
        )
    return {names[0]: by_field.get(field, 0) for field, names in fields.items()}
