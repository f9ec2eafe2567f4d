"""The stages that rename and pick fields."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from wdsload.errors import UsageError
from wdsload.format import fields as patterns_of
from wdsload.stream.stages.base import (
    Context,
    Fields,
    Stage,
    alternatives,
    find_field,
    not_a_dict,
    require_field,
)
from wdsload.stream.stages.blame import MissingFieldError


class Rename(Stage):
    name = "rename()"
    only_rearranges = True

    def __init__(self, sources: Mapping[str, str | Sequence[str]], keep: bool) -> None:
        self.sources = {new: alternatives(old) for new, old in sources.items()}
        self._replaced = {name for names in self.sources.values() for name in names}
        self._patterns = [name for name in self._replaced if patterns_of.is_pattern(name)]
        self._keep = keep

    def __call__(self, value: Any, context: Context) -> Any:
        renamed = {new: _pick(value, old) for new, old in self.sources.items()}
        if not self._keep:
            return renamed
        replaced = self._replaced
        if self._patterns:
            replaced = replaced.union(matching(value, self._patterns))
        return {k: v for k, v in value.items() if k not in replaced} | renamed

    def follow(self, names: set[str]) -> set[str]:
        renamed = {new for new, old in self.sources.items() if patterns_of.matching(names, old)}
        return renamed | (names - self._replaced if self._keep else set())

    def fields_after(self, fields: frozenset[str]) -> Fields:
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

    def __call__(self, value: Any, context: Context) -> Any:
        return tuple([_pick(value, names, self._missing_is_error) for names in self._fields])

    def follow(self, names: set[str]) -> set[str]:
        return {
            str(n) for n, field in enumerate(self._fields) if patterns_of.matching(names, field)
        }

    def fields_after(self, fields: frozenset[str]) -> Fields:
        if self._missing_is_error:
            _require_all(self, fields, self._fields)
        return None


def matching(sample: Any, patterns: Sequence[str]) -> list[str]:
    """The sample's fields that match, with 2.jpg before 10.jpg."""
    if not isinstance(sample, Mapping | frozenset):
        raise not_a_dict(sample)
    return sorted(patterns_of.matching(sample, patterns), key=patterns_of.natural_order)


def _pick(sample: Any, names: Sequence[str], missing_is_error: bool = True) -> Any:
    """The value of the first of `names`, or for a pattern the list of all that match."""
    if type(sample) is dict and names[0] in sample:
        return sample[names[0]]
    if _is_pattern(names):
        return [sample[name] for name in matching(sample, names)]
    try:
        return sample[find_field(sample, names)]
    except MissingFieldError:
        if missing_is_error:
            raise
        return None


def _is_pattern(names: Sequence[str]) -> bool:
    return any(map(patterns_of.is_pattern, names))


def _require_all(stage: Stage, fields: frozenset[str], wanted: Iterable[Sequence[str]]) -> None:
    for names in wanted:
        if not (_is_pattern(names) and matching(fields, names)):
            require_field(stage, fields, names)
