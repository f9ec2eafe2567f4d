"""The stages that rename and pick fields."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from wdsload.errors import UsageError
from wdsload.format import fields as patterns_of
from wdsload.stream.batch.batch import Batch
from wdsload.stream.batch.columns import Column, Fields
from wdsload.stream.stages.base import FieldNames, Stage, alternatives, find_field, require_field
from wdsload.stream.work.context import Context


class Rename(Stage):
    name = "rename()"
    only_rearranges = True

    def __init__(self, sources: Mapping[str, str | Sequence[str]], keep: bool) -> None:
        self.sources = {new: alternatives(old) for new, old in sources.items()}
        self._replaced = {name for names in self.sources.values() for name in names}
        self._patterns = [name for name in self._replaced if patterns_of.is_pattern(name)]
        self._keep = keep

    def __call__(self, batch: Batch, context: Context) -> Batch:
        renamed = {new: _pick(batch, old) for new, old in self.sources.items()}
        if not self._keep:
            return batch.with_fields(renamed)
        replaced = self._replaced.union(matching(batch.fields, self._patterns))
        return batch.with_fields(
            {k: v for k, v in batch.fields.items() if k not in replaced} | renamed
        )

    def follow(self, names: set[str]) -> set[str]:
        renamed = {new for new, old in self.sources.items() if patterns_of.matching(names, old)}
        return renamed | (names - self._replaced if self._keep else set())

    def fields_after(self, fields: frozenset[str]) -> FieldNames:
        _require_all(self, fields, self.sources.values())
        kept = fields - self._replaced if self._keep else frozenset()
        return kept.union(self.sources)


class ToTuple(Stage):
    name = "to_tuple()"
    only_rearranges = True

    def __init__(self, fields: Sequence[str | Sequence[str]], missing_is_error: bool) -> None:
        if len(fields) == 1 and isinstance(fields[0], str):
            fields = fields[0].split()
        if not fields:
            raise UsageError('to_tuple() needs fields, as in to_tuple("jpg", "cls").')
        self._fields = [alternatives(field) for field in fields]
        self._missing_is_error = missing_is_error

    def __call__(self, batch: Batch, context: Context) -> Batch:
        columns = [_pick(batch, names, self._missing_is_error) for names in self._fields]
        return batch.with_column(Fields.of(tuple, columns, len(batch)))

    def follow(self, names: set[str]) -> set[str]:
        return {
            str(n) for n, field in enumerate(self._fields) if patterns_of.matching(names, field)
        }

    def fields_after(self, fields: frozenset[str]) -> FieldNames:
        if self._missing_is_error:
            _require_all(self, fields, self._fields)
        return None


def matching(fields: Collection[str], patterns: Sequence[str]) -> list[str]:
    """The fields that match, with 2.jpg before 10.jpg."""
    return sorted(patterns_of.matching(fields, patterns), key=patterns_of.natural_order)


def _pick(batch: Batch, names: Sequence[str], missing_is_error: bool = True) -> Column:
    """The column of the first of `names`, or for a pattern the lists of all that match."""
    fields = batch.fields
    if names[0] in fields:
        return fields[names[0]]
    if _is_pattern(names):
        return Fields.of(list, [fields[name] for name in matching(fields, names)], len(batch))
    if not missing_is_error and fields.keys().isdisjoint(names):
        return Column([None] * len(batch))
    return fields[find_field(fields, names)]


def _is_pattern(names: Sequence[str]) -> bool:
    return any(map(patterns_of.is_pattern, names))


def _require_all(stage: Stage, fields: frozenset[str], wanted: Iterable[Sequence[str]]) -> None:
    for names in wanted:
        if not (_is_pattern(names) and matching(fields, names)):
            require_field(stage, fields, names)
