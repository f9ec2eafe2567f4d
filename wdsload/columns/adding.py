"""Adds columns from a table to a stored dataset, by key. No file that exists is changed."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, zip_longest
from typing import Any

import numpy as np

from wdsload.columns import files
from wdsload.columns.arrow import Table, from_numbers, from_texts
from wdsload.columns.matching import ABSENT, describe_table, match, read_keyed_table, some_keys
from wdsload.columns.views import View
from wdsload.errors import DamageError, NotFoundError, UsageError
from wdsload.format import Attachment, Catalog, Shard, ShardReader
from wdsload.format.attachments import with_file
from wdsload.format.claims import Claim
from wdsload.format.index_writing import IndexFile
from wdsload.storage import FOLDER, Storage, join, redact
from wdsload.threads import Pool

_WRITERS = 8


@dataclass(frozen=True)
class Addition:
    names: list[str]
    matched: int  # samples
    without_row: str | None  # the keys of the samples that the table lacks, in words
    without_sample: str | None  # the table's keys that no sample has


def add_columns(
    folder: str,
    storage: Storage,
    source: Any,
    on: str | None = None,
    replace: bool = False,
    advance: Callable[..., None] = lambda *_: None,
    encoding: str | None = None,
    types: Mapping[str, str] | None = None,
) -> Addition:
    """A sample that the table lacks gets nulls."""
    index = IndexFile(storage, folder)
    catalog = index.catalog
    if catalog is None or not all(catalog.digests):
        raise UsageError(
            f"{redact(folder)} is not a folder with an index of wdsload's. Name the dataset's "
            "folder, and run `wdsload index` on it first if it has no index."
        )
    view = View((folder,), catalog, storage)
    keys, table = read_keyed_table(source, on, storage, encoding, types)
    place = describe_table(source)
    _check_columns(view, table, place, replace)
    own = view.key_array()
    matched = match(own, keys)
    missing = np.flatnonzero(matched.rows == ABSENT)
    if len(matched.repeated):
        raise UsageError(
            f"{place} has {some_keys(own, matched.repeated)} more than once. Keep one row a key."
        )
    if len(missing) == len(own):
        raise UsageError(
            f"No key matches. {place} has {some_keys(keys, matched.unused)}, and the dataset has "
            f"{some_keys(own, missing)}. Name the column that holds the keys with --on."
        )

    name, claim = _claim_name(storage, folder, catalog)

    def store(number: int) -> Shard:
        shard = catalog.shards[number]
        span = slice(*view.selection.starts[number : number + 2].tolist())
        rows = matched.rows[span]
        part = table.take(from_numbers(rows, rows != ABSENT)).add_column(0, files.KEY, own[span])
        return with_file(storage, shard, name, files.VERSION, files.to_parquet(part, shard))

    def with_added(now: Catalog | None) -> Catalog:
        assert now
        if now is not catalog:  # another writer may have added a column of the same name
            _check_columns(View((folder,), now, storage), table, place, replace)
        pairs = zip_longest(now.shards, added)
        shards = [shard.with_attachments([file]) if file else shard for shard, file in pairs]
        return dataclasses.replace(now, shards=shards)

    added: list[Attachment] = []
    try:
        with storage.together(folder), Pool(_WRITERS, "columns") as pool:
            for shard in pool.map(store, range(len(catalog.shards)), ahead=_WRITERS):
                added.append(shard.attachments[-1])
                advance(1, len(catalog.shards))
        storage.sync(file.url for file in added)
        index.change(with_added)
    except UsageError:
        for file in added:
            storage.delete(file.url)
        raise
    finally:
        claim.delete()
    return Addition(
        table.column_names,
        len(own) - len(missing),
        some_keys(own, missing) if len(missing) else None,
        some_keys(keys, matched.unused) if len(matched.unused) else None,
    )


def _claim_name(storage: Storage, folder: str, catalog: Catalog) -> tuple[str, Claim]:
    """A name for the new files that no other writer has, or will have."""
    for number in count(_last_addition(catalog) + 1):
        claim = Claim(storage, join(join(folder, FOLDER), f"added-{number}.journal"))
        if claim.has_stopped and claim.take({}):
            now = IndexFile(storage, folder).catalog
            if not now or _last_addition(now) < number:
                break
            claim.delete()
    return f"added-{number}.parquet", claim


def _last_addition(catalog: Catalog) -> int:
    names = {file.name for shard in catalog.shards for file in shard.attachments}
    return max((int(found[1]) for found in map(files.ADDED.fullmatch, names) if found), default=0)


def restore_added(storage: Storage, old: Shard, new: Shard, others: Sequence[Shard]) -> Shard:
    """`new`, with the added columns of `old`, which it replaces. They are matched by key.

    A lost file becomes nulls, since leaving it out would bring back the values that it replaced.
    """
    import pyarrow as pa

    keys = from_texts(ShardReader(storage).keys(new))
    for file in files.files_of(old):
        if not files.ADDED.fullmatch(file.name):
            continue
        tables = (_table_in(storage, shard, file.name) for shard in (old, *others))
        found = next(((n, table) for n, table in enumerate(tables) if table is not None), None)
        if found is None:  # what it replaced is not known, so all before it go too
            break
        table = found[1].slice(0, 0) if found[0] else found[1]
        rows = match(keys, table[files.KEY].combine_chunks().cast(pa.large_string())).rows
        table = table.take(from_numbers(rows, rows != ABSENT)).set_column(0, files.KEY, keys)
        new = with_file(storage, new, file.name, files.VERSION, files.to_parquet(table, new))
    return new


def _table_in(storage: Storage, shard: Shard, name: str) -> Table | None:
    if file := shard.attachment(name):
        with suppress(NotFoundError, DamageError):
            return files.ColumnFile(storage, shard, file).table()
    return None


def _check_columns(view: View, table: Table, place: str, replace: bool) -> None:
    import pyarrow as pa

    for field in table.schema:
        if pa.types.is_nested(field.type) or pa.types.is_large_binary(field.type):
            raise UsageError(
                f"{place}: the column {field.name!r} holds {field.type}, and a column takes single "
                "numbers, text or dates. Leave it out, and add it to samples with dataset.join()."
            )
    if files.KEY in table.column_names:
        raise UsageError(f"{place} has a column 'key' that does not hold the keys. Rename it.")
    if not replace and (taken := [name for name in table.column_names if name in view.columns]):
        raise UsageError(
            f"The dataset has {', '.join(map(repr, taken))} already. Pass --replace to use the "
            "new values, or rename the column."
        )
