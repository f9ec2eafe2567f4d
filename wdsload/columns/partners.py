"""Builds a join, and raises for all that would go wrong with it before a sample is read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from xxhash import xxh3_64_hexdigest

from wdsload.arguments import one_of
from wdsload.columns.arrow import Table, Values, from_numbers
from wdsload.columns.join.fields import PARTNER, DatasetJoin, Join, TableJoin
from wdsload.columns.matching import (
    ABSENT,
    Keys,
    match,
    some_keys,
)
from wdsload.columns.sample_tables import TableInMemory, digest_of
from wdsload.columns.views import View
from wdsload.errors import UsageError
from wdsload.format import ShardReader
from wdsload.plan.hashing import Ints
from wdsload.storage import quoted, redact


@dataclass(frozen=True)
class JoinRules:
    missing: str = "error"
    repeated: str = "error"
    clash: str = "error"
    encoding: str | None = None  # of a table in a file
    types: Mapping[str, str] | None = None  # of its columns

    def __post_init__(self) -> None:
        one_of("missing", self.missing, "error", "drop", "keep")
        one_of("repeated", self.repeated, "error", "first", "last")
        one_of("clash", self.clash, "error", "replace", "keep")


def join_table(
    view: View, keys: Keys, table: Table, place: str, rules: JoinRules
) -> tuple[View, Values]:
    """The joined view, and which of its samples have a partner."""
    existing = _fields_of(view) + _value_columns(view)
    fields = without_clashes(table.column_names, existing, place, rules)
    rows = partner_rows(view.selection.numbers(), view.key_array(), keys, place, rules)
    found = rows != ABSENT
    table = table.select(fields).take(from_numbers(rows, found))
    size = table.nbytes // max(1, len(rows))
    table = table.append_column(PARTNER, from_numbers(found, found))
    in_memory = TableInMemory(view.selection.numbers(), table)
    return _joined(view, TableJoin(fields, in_memory, digest_of(table), size)), found


def join_dataset(
    view: View, other: View, max_member_size: int, rules: JoinRules
) -> tuple[View, Values]:
    """The joined view, and which of its samples have a partner."""
    place, catalog = redact(other.location[0]), other.catalog
    if not catalog.seekable:
        raise UsageError(
            f"{place} must be uncompressed and indexed to be joined. Run `wdsload index` on it, "
            "or pack it again with `wds-pack --like`."
        )
    if other.joins:
        raise UsageError(
            f"This view of {place} has joins of its own. Join each of its parts in turn."
        )
    # The field score.json brings the column score.
    existing = _fields_of(view) + [f"{name}.json" for name in _value_columns(view)]
    fields = without_clashes(_fields_of(other), existing, place, rules)
    own_keys, other_keys = view.key_array(), other.key_array()
    numbers = view.selection.numbers()
    in_step = other.kept is None and len(other.selection) == view.selection.stored_starts[-1]
    if in_step and other_keys.take(from_numbers(numbers)).equals(own_keys):
        partners, found = numbers, np.ones(len(numbers), bool)  # even if keys repeat
    else:
        rows = partner_rows(view.selection.numbers(), own_keys, other_keys, place, rules)
        found = rows != ABSENT
        partners = np.zeros_like(numbers)
        partners[found] = other.selection.take(rows[found])
        _check_order(view, other, partners[found], place)
    table = _shifts(partners - numbers, found)
    digest = xxh3_64_hexdigest(repr([catalog.fingerprint, fields, digest_of(table)]).encode())
    size = int(catalog.sizes.sum()) // max(1, int(other.selection.stored_starts[-1]))
    join = DatasetJoin(
        *(fields, TableInMemory(numbers, table), digest, size),
        *(other.location, catalog, other.storage, max_member_size),
    )
    return _joined(view, join), found


def _shifts(shifts: Ints, found: Values) -> Table:
    import pyarrow as pa

    return pa.Table.from_arrays([from_numbers(shifts, found)], names=[PARTNER])


def _joined(view: View, join: Join) -> View:
    return replace(view, joins=(*view.joins, join), arrays={})


def _fields_of(view: View) -> list[str]:
    if not all(view.catalog.digests):
        raise UsageError("join() needs the dataset's index. Add one with `wdsload index`.")
    if view.field_names is not None:
        return view.field_names
    first = ShardReader(view.storage).contents(view.catalog.shards[0])
    stored = list({member.field: None for _, members in first for member in members})
    return replace(view, catalog=replace(view.catalog, fields=stored)).field_names or []


def _value_columns(view: View) -> list[str]:
    """The columns that a join must not hide without a word."""
    joined = [field for join in view.joins for field in join.fields if field.endswith(".json")]
    names = [*view.columns.first_names(), *view.table_fields]
    return names + [field.removesuffix(".json") for field in joined]


def without_clashes(
    fields: list[str], existing: list[str], place: str, rules: JoinRules
) -> list[str]:
    if reserved := [name for name in fields if name.startswith("__") and name.endswith("__")]:
        raise UsageError(f"{place} has the column {reserved[0]!r}, a reserved name. Rename it.")
    taken = [name for name in fields if name in existing]
    if taken and rules.clash == "error":
        raise UsageError(
            f"{place} has {', '.join(map(repr, taken))}, which the samples have already, as fields "
            'or columns. Pass clash="replace" to use the new values, or '
            'clash="keep" to use the old ones.'
        )
    return [name for name in fields if name not in taken or rules.clash == "replace"]


def partner_rows(numbers: Ints, own: Keys, other: Keys, place: str, rules: JoinRules) -> Ints:
    """`numbers` tell a sample that is listed twice from two with the same key."""
    matched = match(own, other, last=rules.repeated == "last")
    missing = np.flatnonzero(matched.rows == ABSENT)
    if len(missing) and (rules.missing == "error" or len(missing) == len(own)):
        unused = f" It has {some_keys(other, matched.unused)} that no sample has."
        remedy = 'Pass missing="drop" to leave those samples out, or missing="keep" to keep them.'
        if len(missing) == len(own):
            remedy = "Keys are text with no extension, as `wdsload ls` lists them."
        raise UsageError(
            f"{place} lacks {some_keys(own, missing)} of the dataset's {len(own):,}."
            f"{unused if len(matched.unused) else ''} {remedy}"
        )
    if rules.repeated == "error":
        remedy = 'Pass repeated="first" or repeated="last" to'
        if len(matched.repeated):
            raise UsageError(
                f"{place} has {some_keys(own, matched.repeated)} more than once. {remedy} choose."
            )
        if len(shared := _sharing_a_partner(numbers, matched.rows)):
            raise UsageError(
                f"The dataset has different samples with the same key: {some_keys(own, shared)}. "
                f"{remedy} give them the same fields, or pack it again with distinct keys."
            )
    return matched.rows


def _sharing_a_partner(numbers: Ints, rows: Ints) -> Ints:
    """A sample that subset() lists twice is still one sample."""
    owners = np.empty(int(rows.max(initial=0)) + 2, np.int64)
    owners[rows] = numbers
    return np.flatnonzero((rows != ABSENT) & (owners[rows] != numbers))


def _check_order(view: View, other: View, partners: Ints, place: str) -> None:
    """Shards may lie in another order. Samples may not, since each would then cost a seek."""
    jumps = int((np.diff(partners) < 0).sum())
    if jumps >= len(view.catalog.shards) + len(other.catalog.shards):
        raise UsageError(
            f"{place} holds its samples in another order, so it cannot be read in step with the "
            f"dataset. Write it in the dataset's order: wds-pack {quoted(place)} out/ --like "
            f"{quoted(view.location[0])}"
        )
