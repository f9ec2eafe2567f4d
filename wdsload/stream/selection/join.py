"""join(): more fields, by key, from a table or another dataset."""

import os
import re
from dataclasses import replace
from typing import Any

import numpy as np

from wdsload.columns.arrow import Table, field_values, from_numbers, from_texts, objects
from wdsload.columns.matching import ABSENT, ONLY_FOR_FILES, Keys, describe_table, read_keyed_table
from wdsload.columns.partners import (
    JoinRules,
    join_dataset,
    join_table,
    partner_rows,
    without_clashes,
)
from wdsload.columns.saving import open_view
from wdsload.columns.views import View
from wdsload.errors import UsageError
from wdsload.format import INDEX_NAME
from wdsload.storage import Storage, basename
from wdsload.stream.recipe import Recipe
from wdsload.stream.source import Source
from wdsload.tables import holds_table

_PART_KEY = re.compile(r"#\d+$")


def join(source: Source, other: Any, on: str | None, rules: JoinRules) -> Source:
    """`other` is a table, a dataset's location, or the Recipe of a Dataset."""
    limit = source.limits.max_member_size
    if not _is_dataset(other, source.storage):
        keys, table = read_keyed_table(other, on, source.storage, rules.encoding, rules.types)
        if source.parts and len(keys) and all(map(_PART_KEY.search, map(str, keys.to_pylist()))):
            return _join_parts(source, keys, table, describe_table(other), rules)
        view, found = join_table(source.view, keys, table, describe_table(other), rules)
    elif on is not None:
        raise UsageError("on= names a column of a table. A dataset is joined by its keys.")
    elif rules.encoding or rules.types:
        raise UsageError(ONLY_FOR_FILES)
    else:
        partner = _view_of(other) if isinstance(other, Recipe) else open_view(other, source.storage)
        view, found = join_dataset(source.view, partner, limit, rules)
    joined = replace(source, view=view)
    return joined if rules.missing == "keep" or found.all() else joined.narrowed_to_stored(found)


def _join_parts(source: Source, keys: Keys, table: Table, place: str, rules: JoinRules) -> Source:
    assert source.parts
    existing = [*(source.fields or ()), *source.columns]
    fields = without_clashes(table.column_names, existing, place, rules)
    own = from_texts(list(source.keys()))
    rows = partner_rows(np.arange(len(own)), own, keys, place, rules)
    found = rows != ABSENT
    table = table.take(from_numbers(rows, found))
    values = {name: objects(field_values(table[name])) for name in fields}
    parts = replace(source.parts, joined={**source.parts.joined, **values})
    joined = replace(source, parts=parts)
    return joined if rules.missing == "keep" or found.all() else joined.narrowed(found.nonzero()[0])


def _is_dataset(other: Any, storage: Storage) -> bool:
    if isinstance(other, str | os.PathLike):
        url = os.fspath(other)
        return basename(url) == INDEX_NAME or not holds_table(url, storage)
    return isinstance(other, Recipe | list | tuple)


def _view_of(recipe: Recipe) -> View:
    source = recipe.leaves[0]
    if recipe.mix or recipe.all_steps or source.weights or source.echo > 1 or source.parts:
        raise UsageError(
            "join() takes the stored fields of a plain Dataset, with no stages, weights, parts "
            "or mix. Put those after the join."
        )
    return source.view
