"""The stage behind packed(): lays the documents of a row end to end."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from wdsload.codecs.arrays import view_npy
from wdsload.errors import DamageError, SampleError, UsageError, WdsloadError
from wdsload.plan.hashing import derive
from wdsload.stream.batch.batch import Batch, as_padding
from wdsload.stream.stages.base import Stage, alternatives, find_field, require_field
from wdsload.stream.stages.collate import Unstacked
from wdsload.stream.stages.runner import Runner
from wdsload.stream.work.context import Context

MEMBERS = "__members__"  # the key under which the reader hands over a group's samples
_ADDED = ("position_ids", "cu_seqlens")


class _Tokens(Stage):
    """Turns one document's packed fields into arrays of one length."""

    name = "packed()"

    def __init__(self, fields: Sequence[str], cut_to: int | None) -> None:
        self.fields = {field: alternatives(field) for field in fields}
        self._cut_to = cut_to

    def __call__(self, batch: Batch, context: Context) -> Batch:
        values = batch.with_fields(batch.fields).values()
        return batch.with_values(context.each(lambda row: self._with_tokens(values[row])))

    def _with_tokens(self, value: dict[str, Any]) -> dict[str, Any]:
        for field, names in self.fields.items():
            found = find_field(value, names)
            data = value.pop(found)
            tokens = np.asarray(view_npy(data) if isinstance(data, bytes) else data)
            if not tokens.ndim or tokens.dtype.kind not in "biuf":
                raise SampleError(
                    f"field {field!r} holds a {type(data).__name__}, and packed() needs an array "
                    "of tokens. Put decode(), or a map() that tokenizes, before it."
                )
            value[names[0]] = tokens[: self._cut_to]
        if len(lengths := {len(value[names[0]]) for names in self.fields.values()}) > 1:
            raise SampleError(f"the fields {list(self.fields)} have unlike lengths, {lengths}.")
        if clash := next((name for name in _ADDED if name in value), None):
            raise UsageError(f"it adds the field {clash!r}, which exists. Rename that one first.")
        return value


class TokenRow(Stage):
    """`earlier` are the stages that stood before packed(). They run on each document."""

    def __init__(
        self,
        fields: Sequence[str],
        length: int,
        pad_value: float,
        cuts: bool,
        skips: bool,
        earlier: Sequence[Stage],
    ) -> None:
        self._tokens = _Tokens(fields, length if cuts else None)
        self._stages = (*earlier, self._tokens)
        self._length = length
        self._pad_value = pad_value
        self._skips = skips
        self.name = f"packed({length})"
        self.is_user_code = any(stage.is_user_code for stage in earlier)
        self.uses_entry_points = any(stage.uses_entry_points for stage in earlier)

    def fields_after(self, fields: frozenset[str]) -> frozenset[str] | None:
        for stage in self._stages[:-1]:
            if (after := stage.fields_after(fields)) is None:
                return None
            fields = after
        for names in self._tokens.fields.values():
            require_field(self, fields, names)
        return fields.union(_ADDED, (names[0] for names in self._tokens.fields.values()))

    def __call__(self, batch: Batch, context: Context) -> Batch:
        """A bad document is left out of its row, so that the others still come."""
        groups, padding = (batch.fields[name].values() for name in (MEMBERS, "__padding__"))
        documents = iter(self._documents(groups, padding, batch.items, context))
        rows = []
        for row, group in enumerate(groups):
            own = list(islice(documents, len(group)))
            good = [document for document in own if not isinstance(document, WdsloadError)]
            errors = [error for error in own if isinstance(error, WdsloadError)]
            fatal = [
                e for e in errors if not (self._skips and isinstance(e, SampleError | DamageError))
            ]
            if not fatal:
                context.tally.skipped += errors if good else errors[1:]
            rows.append(
                self._row(good, padding[row]) if good and not fatal else (fatal or errors)[0]
            )
            if isinstance(rows[-1], WdsloadError):
                context.errors[row] = rows[-1]
        return batch.with_values(rows)

    def _documents(
        self, groups: Sequence[Any], padding: Sequence[bool], items: Sequence[int], context: Context
    ) -> list[Any]:
        """Those of all the rows, with an error in place of a bad one."""
        records: list[Any] = []
        own_items: list[int] = []
        for group, is_padding, item in zip(groups, padding, items, strict=True):
            records += [as_padding(record) for record in group] if is_padding else group
            own_items += [derive(item, number) >> 2 for number in range(len(group))]
        runner = Runner(replace(context.executor, stacks=False), context.seed, context.tally)
        found: dict[int, Any] = {}
        for done in runner.run(self._stages, runner.start(records, own_items)):
            found.update(zip(done.places, done.values(), strict=True))
        found.update(runner.errors)
        return [found[place] for place in range(len(records))]

    def _row(self, documents: list[dict[str, Any]], is_padding: bool) -> Any:
        packed = [names[0] for names in self._tokens.fields.values()]
        lengths = np.array([len(document[packed[0]]) for document in documents])
        ends = np.cumsum(lengths)
        names = dict.fromkeys(name for document in documents for name in document)
        row: dict[str, Any] = {name: [each.get(name) for each in documents] for name in names}
        if ends[-1] > self._length:
            return UsageError(
                f"The documents {row.get('__key__')} have {ends[-1]:,} tokens, more than their "
                f"column of lengths says, and do not fit a row of {self._length:,}. If a map() "
                "makes them longer, give packed() a column with the final lengths, as by=."
            )
        for name in packed:
            if len(shapes := {tokens.shape[1:] for tokens in row[name]}) > 1:
                return UsageError(f"packed() cannot join {name!r} of the shapes N x {shapes}.")
            tokens = np.concatenate(row[name])
            dtype = np.int64 if tokens.dtype.kind in "iu" else tokens.dtype
            padded = np.full((self._length, *tokens.shape[1:]), self._pad_value, dtype)
            padded[: len(tokens)] = tokens
            row[name] = padded
        positions = np.zeros(self._length, np.int64)
        positions[: ends[-1]] = np.arange(ends[-1]) - np.repeat(ends - lengths, lengths)
        bounds = np.insert(ends, 0, 0).astype(np.int32).view(Unstacked)
        return row | {"__padding__": is_padding, "position_ids": positions, "cu_seqlens": bounds}
