"""Pairs samples with the rows of a table, or the samples of another dataset, by key."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from wdsload.columns.arrow import Table, from_numbers, to_numpy
from wdsload.errors import UsageError
from wdsload.plan.hashing import Ints
from wdsload.storage import Storage, redact
from wdsload.tables import column_name, read_arrow

Keys = Any  # an Arrow array of text
ABSENT = -1
ONLY_FOR_FILES = "encoding= and types= are for a table in a file. Leave them out."


@dataclass(frozen=True)
class Match:
    rows: Ints  # for each sample, its partner; or ABSENT
    repeated: Ints  # the samples whose key has several partners
    unused: Ints  # the partners whose key no sample has


def match(samples: Keys, partners: Keys, last: bool = False) -> Match:
    """Of several partners, a sample gets the first, or the last."""
    import pyarrow.compute as pc

    if _lost_leading_zeros(samples, partners):
        samples = pc.replace_substring_regex(samples, "^0+(.)", r"\1")
    coded = partners.dictionary_encode(null_encoding="encode")
    codes = to_numpy(coded.indices)
    found = np.nan_to_num(to_numpy(pc.index_in(samples, coded.dictionary)), nan=ABSENT)
    found = found.astype(np.int64)
    # Each of these has one more place, at the end, for ABSENT.
    row_of = np.full(len(coded.dictionary) + 1, ABSENT if last else len(codes))
    (np.maximum if last else np.minimum).at(row_of, codes, np.arange(len(codes)))
    row_of[ABSENT] = ABSENT
    counts = np.bincount(codes, minlength=len(row_of))
    used = np.zeros(len(row_of), bool)
    used[found] = True
    return Match(row_of[found], np.flatnonzero(counts[found] > 1), np.flatnonzero(~used[codes]))


def _lost_leading_zeros(samples: Keys, partners: Keys) -> bool:
    """A spreadsheet or pandas makes the number 42 of the key 000042."""
    import pyarrow.compute as pc

    if not (len(samples) and len(partners)):
        return False
    digits = f"^[0-9]{{{min(100, len(samples[0].as_py()))}}}$"
    return all(
        pc.all(pc.match_substring_regex(keys, pattern)).as_py()
        for count in (100, None)  # most keys are no numbers, and their first few say so
        for keys, pattern in ((samples[:count], digits), (partners[:count], "^(0|[1-9][0-9]*)$"))
    )


def some_keys(keys: Keys, chosen: Ints) -> str:
    """As in "12 keys ('a', 'b', 'c', ...)"."""
    shown = ", ".join(map(repr, keys.take(from_numbers(chosen[:3])).to_pylist()))
    count = f"{len(chosen):,} key{'s' * (len(chosen) != 1)}"
    return f"{count} ({shown}{', ...' * (len(chosen) > 3)})"


def read_keyed_table(
    source: Any,
    on: str | None,
    storage: Storage,
    encoding: str | None = None,
    types: Mapping[str, str] | None = None,
) -> tuple[Keys, Table]:
    """The keys and the other columns of a file, a pyarrow or pandas table, or a dict of lists."""
    import pyarrow as pa

    on = "key" if on is None else on
    if isinstance(source, str | os.PathLike):
        table = read_arrow(os.fspath(source), storage, text=[on], encoding=encoding, types=types)
    elif encoding or types:
        raise UsageError(ONLY_FOR_FILES)
    else:
        try:
            table = pa.table(dict(source) if isinstance(source, Mapping) else source)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise UsageError(f"This {type(source).__name__} is not a table: {error}") from None
    names, place = table.column_names, describe_table(source)
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"{place} has the column {twice[0]!r} twice. Rename one.")
    alike = [name for name in names if column_name(name) == column_name(on)]
    key = on if on in names else next(iter(alike), None)
    if key is None:
        raise UsageError(
            f"{place} has no column {on!r} for the keys. Its columns are {', '.join(names)}. "
            "Name the one that holds the keys with on= (--on)."
        )
    if pa.types.is_floating(table[key].type) or pa.types.is_nested(table[key].type):
        raise UsageError(f"{place}: keys must be text or whole numbers, not {table[key].type}.")
    # pandas stores its index as a column.
    others = [n for n in names if n and n != key and not n.startswith("__index_level_")]
    if not others:
        raise UsageError(f"{place} has keys only. To keep these samples, use subset(keys=...).")
    columns = [_contiguous(table[name]) for name in others]
    keys = table[key].cast(pa.large_string()).combine_chunks()
    return keys, pa.Table.from_arrays(columns, names=others)


def describe_table(source: Any) -> str:
    return redact(os.fspath(source)) if isinstance(source, str | os.PathLike) else "The table"


def _contiguous(column: Any) -> Any:
    """In one piece, which may pass 2 GB."""
    import pyarrow as pa

    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if "string" in str(kind).partition("<")[0]:
        kind = pa.large_string()
    elif "binary" in str(kind).partition("<")[0]:
        kind = pa.large_binary()
    elif pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        kind = pa.large_list(kind.value_type)
    return column.cast(kind).combine_chunks()
