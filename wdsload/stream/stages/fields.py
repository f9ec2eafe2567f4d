"""The stages that rename and pick fields."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from wdsload.errors import UsageError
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
        self._patterns = [name for name in self._replaced if "*" in name]
        self._keep = keep

    def __call__(self, value: Any, context: Context) -> Any:
        renamed = {new: _pick(value, old) for new, old in self.sources.items()}
        if not self._keep:
            return renamed
        replaced = self._replaced
        if self._patterns:
            replaced = replaced.union(matching(value, self._patterns))
        return {k: v for k, v in value.items() if k not in replaced} | renamed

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

    def fields_after(self, fields: frozenset[str]) -> Fields:
        if self._missing_is_error:
            _require_all(self, fields, self._fields)
        return None


def matching(sample: Any, patterns: Sequence[str]) -> list[str]:
    """The fields that match a pattern, with 2.jpg before 10.jpg. "*.jpg" also matches "jpg"."""
    if not isinstance(sample, Mapping | frozenset):
        raise not_a_dict(sample)
    names = [name for name in sample if isinstance(name, str) and not name.startswith("__")]
    found = [name for name in names if any(_matches(name, pattern) for pattern in patterns)]
    return sorted(found, key=_natural_order) if len(found) > 1 else found


@lru_cache(maxsize=4096)
def _matches(name: str, pattern: str) -> bool:
    return name in (pattern, pattern.removeprefix("*.")) or fnmatchcase(name, pattern)


def _natural_order(name: str) -> list[Any]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", name))]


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
    return any("*" in name for name in names)


def _require_all(stage: Stage, fields: frozenset[str], wanted: Iterable[Sequence[str]]) -> None:
    for names in wanted:
        if not (_is_pattern(names) and matching(fields, names)):
            require_field(stage, fields, names)
