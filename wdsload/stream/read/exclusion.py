"""Takes the samples that `Loader.exclude` has named out of a raw batch. The plan stays as it is."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wdsload.format import Record, Table
from wdsload.stream.bad_samples import Candidates, ExcludedError
from wdsload.stream.read.base import RawBatch
from wdsload.stream.read.keys import keys_of
from wdsload.stream.read.prefetch import ReadCache
from wdsload.stream.stages.token_rows import MEMBER_ITEMS, MEMBERS


def without_excluded(raw: RawBatch, cache: ReadCache, excluded: frozenset[str]) -> RawBatch:
    """`cache` is that of the recipe whose items the batch has.

    The batch gets smaller. If it must keep its size, an error asks for a repeat in each such place.
    """
    if not excluded:
        return raw
    records = _marked(cache, excluded, raw.records, raw.items)
    raw = replace(raw, records=records, spares=partial(_spares, raw.spares, cache, excluded))
    batched = cache.recipe.batched
    kept = [row for row, record in enumerate(records) if not isinstance(record, ExcludedError)]
    if batched is None or batched.drop_last or len(kept) == len(records):
        return raw
    records, items = [records[row] for row in kept], [raw.items[row] for row in kept]
    return replace(raw, records=records, items=items, is_padding=not kept)


def _marked(
    cache: ReadCache, excluded: frozenset[str], records: Sequence[Any], items: Sequence[int]
) -> Sequence[Any]:
    """With an ExcludedError in place of each such sample, and of a row that has no other."""
    if isinstance(records, Table) and excluded.isdisjoint(records.columns["__key__"]):
        return records
    marked = []
    for record, item in zip(records, items, strict=True):
        number = item % len(cache.recipe.sources)
        if type(record) is Record and record.get(MEMBERS) is not None:
            marked.append(_row(cache.inner(number), excluded, record))
            continue
        # A damaged sample has only the sidecar to give its key.
        key = (
            record.get("__key__") if type(record) is Record else keys_of(cache, np.array([item]))[0]
        )
        whole = key.rpartition("#")[0] if cache.source(number).parts else key
        marked.append(ExcludedError(key) if {key, whole} & excluded else record)
    return marked


def _row(cache: ReadCache, excluded: frozenset[str], row: Record) -> Record | ExcludedError:
    members = _marked(cache, excluded, row.get(MEMBERS), row.get(MEMBER_ITEMS))
    kept = [n for n, member in enumerate(members) if not isinstance(member, ExcludedError)]
    if not kept:
        return ExcludedError(row.get("__key__"))
    items = [row.get(MEMBER_ITEMS)[n] for n in kept]
    return Record.of(row.value() | {MEMBERS: [members[n] for n in kept], MEMBER_ITEMS: items})


def _spares(spares: Any, cache: ReadCache, excluded: frozenset[str], key: int) -> Candidates:
    with closing(spares(key)) as candidates:
        for record, item in candidates:
            (record,) = _marked(cache, excluded, [record], [item])
            if not isinstance(record, ExcludedError):
                yield record, item
