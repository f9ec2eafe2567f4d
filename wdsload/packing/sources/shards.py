"""Existing tar shards, read front to back."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from wdsload.errors import DamageError, UsageError
from wdsload.format import Shard, ShardReader, escape_key, open_catalog, split_name
from wdsload.packing.records import Bad, Record, RecordSource
from wdsload.packing.samples import is_metadata
from wdsload.storage import Storage, is_pipe, parent, redact

_BLOCK_SIZE = 8 * 10**6
_IN_MEMORY = 64 * 10**6

Fields = dict[str, bytes]


def open_shards(
    source: Any, storage: Storage, max_member_size: int, group_by: str | None, scratch: str | None
) -> RecordSource:
    catalog = open_catalog(source, storage)
    reader = ShardReader(storage, max_member_size)
    labels = {b"%d" % number: name for number, name in enumerate(catalog.classes or ())}
    if len(set(labels.values())) < len(labels):  # ImageNet has two cranes
        labels = {}

    def records() -> Iterator[Record | Bad]:
        for shard in catalog.shards:
            where = redact(shard.url)
            read = _indexed(reader, shard) if shard.seekable else _regrouped(reader, shard, scratch)
            for item in read:
                if isinstance(item, DamageError):
                    yield Bad(where, str(item).removeprefix(where).lstrip(",: "))
                    continue
                key, fields = item
                origin = f"{where}, sample {key}"
                group = None if group_by is None else _group(fields, group_by, origin)
                # By name, so that an append can number it anew.
                if (label := labels.get(fields.get("cls", b""))) is not None:
                    del fields["cls"]
                yield Record(_writable(key), dict(fields), origin, label, group)

    return RecordSource(
        [f"{len(catalog.shards):,} tar shards"],
        records(),
        catalog.classes,
        repeated_keys="rename",
        folders=list({parent(shard.url) for shard in catalog.shards if not is_pipe(shard.url)}),
    )


def _fields(sample: dict[str, Any]) -> Fields:
    return {name: data for name, data in sample.items() if not is_metadata(name)}


def _indexed(reader: ShardReader, shard: Shard) -> Iterator[tuple[str, Fields] | DamageError]:
    count = shard.samples or 0
    step = max(1, _BLOCK_SIZE * count // (shard.size or 1))
    for start in range(0, count, step):
        for sample in reader.read(shard, np.arange(start, min(start + step, count))):
            yield (
                sample if isinstance(sample, DamageError) else (sample["__key__"], _fields(sample))
            )


def _regrouped(
    reader: ShardReader, shard: Shard, scratch: str | None
) -> Iterator[tuple[str, Fields] | DamageError]:
    """Joins the parts of a key wherever they lie in the shard, so it is held until its end."""
    samples: list[tuple[str, dict[str, tuple[int, int]]]] = []
    latest: dict[str, dict[str, tuple[int, int]]] = {}
    with tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=scratch) as held:
        try:
            # The stated count is of whole samples, so it is checked after regrouping.
            for group in reader.scan(shard if shard.sidecar else replace(shard, samples=None)):
                for sample in group:
                    key, fields = sample["__key__"], _fields(sample)
                    if key not in latest or latest[key].keys() & fields:
                        latest[key] = {}
                        samples.append((key, latest[key]))
                    for name, data in fields.items():
                        latest[key][name] = held.tell(), held.write(data)
        except DamageError as error:
            yield DamageError(f"{error} Nothing after that could be read")
        else:
            if shard.samples not in (None, len(samples)):
                yield DamageError(
                    f"it holds {len(samples):,} samples, not {shard.samples:,} as stated"
                )
        for key, places in samples:
            yield key, {name: _read(held, *place) for name, place in places.items()}


def _read(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _writable(key: str) -> str:
    """Readers take keys such as "/data/a" and "../a", which we never write."""
    parts = key.split("/")
    return escape_key(key) if "" in parts or ".." in parts or not split_name(key + ".x") else key


def _group(fields: Fields, name: str, origin: str) -> str:
    if name in fields:
        return fields[name].decode("utf-8", "replace").strip()
    try:
        return str(json.loads(fields["json"])[name])
    except (KeyError, TypeError, ValueError):
        raise UsageError(
            f"{origin} has no field {name!r} to group by, and no such entry in a json field. "
            f"Its fields are: {', '.join(fields)}."
        ) from None
