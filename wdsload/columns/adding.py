"""Adds columns from a table to a stored dataset, by key. No file that exists is changed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from wdsload.columns import files
from wdsload.columns.arrow import Table, from_numbers
from wdsload.columns.matching import ABSENT, describe_table, match, read_keyed_table, some_keys
from wdsload.columns.views import View
from wdsload.errors import UsageError
from wdsload.format import Builder, Shard, write_index
from wdsload.format.attachments import attach
from wdsload.format.folder import Folder
from wdsload.storage import Storage, redact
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
) -> Addition:
    """A sample that the table lacks gets nulls."""
    described = Folder(folder, storage)
    catalog = described.index
    if catalog is None or not all(catalog.digests):
        raise UsageError(
            f"{redact(folder)} is not a folder with an index of wdsload's. Name the dataset's "
            "folder, and run `wdsload index` on it first if it has no index."
        )
    view = View((folder,), catalog, storage)
    keys, table = read_keyed_table(source, on, storage)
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

    names = {file.name for shard in catalog.shards for file in shard.attachments}
    numbers = [int(found[1]) for found in map(files.ADDED.fullmatch, names) if found]

    class Added(Builder):
        name = f"added-{max(numbers, default=0) + 1}.parquet"
        version = files.VERSION

        def __init__(self, span: slice) -> None:
            self._span = span

        def add(self, key: str, fields: Mapping[str, bytes]) -> None:
            """Its values come from the table."""

        def finish(self, storage: Storage, shard: Shard) -> bytes:
            rows = matched.rows[self._span]
            part = table.take(from_numbers(rows, rows != ABSENT))
            return files.to_parquet(part.add_column(0, files.KEY, own[self._span]), shard)

    def store(number: int) -> Shard:
        span = slice(*view.selection.starts[number : number + 2].tolist())
        return attach(storage, catalog.shards[number], [Added(span)])

    shards = []
    with Pool(_WRITERS, "columns") as pool:
        for shard in pool.map(store, range(len(catalog.shards)), ahead=_WRITERS):
            shards.append(shard)
            advance(1, len(catalog.shards))
    write_index(
        *(storage, folder, shards),
        fields=catalog.fields,
        classes=catalog.classes,
        shuffled=catalog.shuffled,
        extra=catalog.extra,
        other_sizes=described.stated_sizes,
        attachments=catalog.attachments,
        has_splits=catalog.has_splits,
    )
    return Addition(
        table.column_names,
        len(own) - len(missing),
        some_keys(own, missing) if len(missing) else None,
        some_keys(keys, matched.unused) if len(matched.unused) else None,
    )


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
