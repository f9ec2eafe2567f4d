"""The stages that rename and pick fields."""

from collections.abc import Mapping, Sequence
from typing import Any

from wdsload.errors import UsageError
from wdsload.stream.stages.base import (
    Context,
    Stage,
    alternatives,
    find_field,
)


class Rename(Stage):
    name = "rename()"
    only_rearranges = True

    def __init__(self, sources: Mapping[str, str | Sequence[str]], keep: bool) -> None:
        self._sources = {new: alternatives(old) for new, old in sources.items()}
        self._replaced = {name for names in self._sources.values() for name in names}
        self._keep = keep

    def __call__(self, value: Any, context: Context) -> Any:
        renamed = {new: value[find_field(value, old)] for new, old in self._sources.items()}
        if not self._keep:
            return renamed
        return {k: v for k, v in value.items() if k not in self._replaced} | renamed


class ToTuple(Stage):
    name = "to_tuple()"
    only_rearranges = True

    def __init__(self, fields: Sequence[str | Sequence[str]]) -> None:
        if len(fields) == 1 and isinstance(fields[0], str):
            fields = fields[0].split()
        if not fields:
            raise UsageError('to_tuple() needs fields, as in to_tuple("jpg", "cls").')
        self._fields = [alternatives(field) for field in fields]

    def __call__(self, value: Any, context: Context) -> Any:
        return tuple([value[find_field(value, names)] for names in self._fields])
