"""Existing tar shards, or a saved view of them, read front to back."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, repeat
from typing import IO, Any

import numpy as np

from wdsload.codecs.encode import encode_field, extension_for
from wdsload.columns.saving import open_view
from wdsload.columns.views import View
from wdsload.errors import DamageError, SampleError, UsageError
from wdsload.format import Shard, ShardReader, escape_key, split_name
from wdsload.packing.carried_columns import columns_to_carry
from wdsload.packing.records import Bad, Record, RecordSource
from wdsload.packing.samples import is_metadata
from wdsload.packing.sources.names import field_word
from wdsload.storage import Storage, is_pipe, parent, redact

_BLOCK_SIZE = 8 * 10**6
_IN_MEMORY = 64 * 10**6

Fields = dict[str, bytes]
Item = tuple[str, Fields] | Exception


def open_shards(
    source: Any, storage: Storage, max_member_size: int, group_by: str | None, scratch: str | None
) -> RecordSource:
    view = open_view(source, storage, max_member_size)
    catalog, is_view = view.catalog, view.kept is not None or view.joins or view.fields
    reader = ShardReader(storage, max_member_size)
    labels = {b"%d" % number: name for number, name in enumerate(catalog.classes or ())}
    if len(set(labels.values())) < len(labels):  # ImageNet has two cranes
        labels = {}

    def read(number: int, shard: Shard) -> Iterator[Item]:
        if is_view:
            return _of_view(view, number, max_member_size)
        return _indexed(reader, shard) if shard.seekable else _regrouped(reader, shard, scratch)

    def records() -> Iterator[Record | Bad]:
        for number, shard in enumerate(catalog.shards):
            where = redact(shard.url)
            carried = chain(columns_to_carry(view, number), repeat(b""))
            for item, columns in zip(read(number, shard), carried, strict=False):
                if isinstance(item, Exception):
                    yield Bad(where, str(item).removeprefix(where).lstrip(",: "))
                    continue
                key, fields = item
                origin = f"{where}, sample {key}"
                group = None if group_by is None else _group(fields, group_by, origin)
                # By name, so that an append can number it anew.
                if (label := labels.get(fields.get("cls", b""))) is not None:
                    del fields["cls"]
                yield Record(_writable(key), dict(fields), origin, label, group, columns=columns)

    return RecordSource(
        [f"{'a view of ' if is_view else ''}{len(catalog.shards):,} tar shards"],
        records(),
        catalog.classes,
        repeated_keys="rename",
        folders=list({parent(shard.url) for shard in catalog.shards if not is_pipe(shard.url)}),
    )


def _fields(sample: dict[str, Any]) -> Fields:
    return {name: data for name, data in sample.items() if not is_metadata(name)}


def _indexed(reader: ShardReader, shard: Shard) -> Iterator[Item]:
    count = shard.samples or 0
    step = max(1, _BLOCK_SIZE * count // (shard.size or 1))
    for start in range(0, count, step):
        for sample in reader.read(shard, np.arange(start, min(start + step, count))):
            yield (
                sample if isinstance(sample, DamageError) else (sample["__key__"], _fields(sample))
            )


def _of_view(view: View, shard: int, max_member_size: int) -> Iterator[Item]:
    start, stop = view.selection.starts[shard : shard + 2].tolist()
    from_tables = view.table_fields
    for sample in view.samples(start, stop, max_member_size):
        if isinstance(sample, Exception):
            yield sample
            continue
        fields = {name: data for name, data in _fields(sample).items() if name not in from_tables}
        try:
            for name in from_tables:
                if (value := sample.get(name)) is not None:
                    if (stored := _stored_name(name, value)) in fields:
                        raise UsageError(
                            f"Two fields of the view would both be stored as {stored}."
                        )
                    fields[stored] = encode_field(stored, value)
        except SampleError as error:
            yield SampleError(f"sample {sample['__key__']}: {error}")
        else:
            yield sample["__key__"], fields


def _stored_name(name: str, value: Any) -> str:
    """A table's value needs an extension to be decoded by: `caption.txt`, `score.json`."""
    name = ".".join(map(field_word, name.split(".")))
    if isinstance(value, bytes) or name.rpartition(".")[2] in ("txt", "text", "json", "cls", "npy"):
        return name
    return f"{name}.{'json' if isinstance(value, int) else extension_for(value)}"


def _regrouped(reader: ShardReader, shard: Shard, scratch: str | None) -> Iterator[Item]:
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
