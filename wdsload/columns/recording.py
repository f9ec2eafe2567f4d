"""Records the columns of a shard while it is written or indexed."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice, repeat
from typing import Any

from wdsload import kernel
from wdsload.codecs.extensions import codec_of
from wdsload.codecs.facts import facts_of
from wdsload.columns import files
from wdsload.columns.arrow import table_of
from wdsload.errors import DeniedError, NotFoundError, UsageError
from wdsload.format.attachments import Builder
from wdsload.format.sample_batches import Samples, values_of
from wdsload.format.shard import Shard
from wdsload.storage import RejectedError, Storage, basename, join, parent, redact

MAX_COLUMNS = 256  # in a file; JSON whose names differ from sample to sample would have no end
MAX_TEXT = 4096  # characters in a value; a longer text is a document, and stays in the shard
MAX_JSON_BYTES = 4 << 20
SPANS = "wdsload_spans"  # the field `wdsload_spans.json`, whole: a plan needs it before any read

_LABEL = re.compile(rb"\s*[-+]?\d{1,30}\s*")

Sparse = dict[int, Any]  # a column's values, by row
ByField = dict[str, dict[str, Sparse]]  # by a column's plain name, then by the field that gives it


class ColumnsBuilder(Builder):
    """`jpg.width` always names the width of `jpg`. Whether `width` does too is settled at the end,
    for the whole shard, so that a sample's other fields never rename its columns.
    """

    name = files.RECORDED
    version = files.VERSION

    def __init__(self) -> None:
        self._keys: list[str] = []
        self._own: dict[str, Sparse] = {"bytes": {}}
        self._measured: ByField = {}
        self._entries: ByField = {}  # of JSON fields

    def add(self, samples: Samples) -> None:
        jpeg_sizes = _jpeg_sizes(values_of(samples))
        for row, (key, fields) in enumerate(samples, len(self._keys)):
            self._keys.append(key)
            self._own["bytes"][row] = sum(map(len, fields.values()))
            for field, data in fields.items():
                kind, jpeg_size = _kind(field), next(jpeg_sizes)
                if kind == "cls":
                    label = int(data) if _LABEL.fullmatch(data) else _short(data)
                    self._own.setdefault(field, {})[row] = label
                elif kind == SPANS:
                    self._own.setdefault(SPANS, {})[row] = data.decode("utf-8", "backslashreplace")
                elif kind == "json":
                    _store(self._entries, field, row, _json_entries(field, data, key))
                elif kind == "image" and jpeg_size:
                    _store(self._measured, field, row, jpeg_size)
                else:
                    _store(self._measured, field, row, facts_of(field, data))

    def finish(self, storage: Storage, shard: Shard) -> bytes:
        columns, aliases = self.named()
        for name, values in _img2dataset_columns(storage, shard, self._keys).items():
            if name != files.KEY:
                columns.setdefault(name, dict(enumerate(values)))
        rows, names = range(len(self._keys)), [name for name in columns if name.isprintable()]
        stored = {name: list(map(columns[name].get, rows)) for name in names[:MAX_COLUMNS]}
        more: dict[int, dict[str, Any]] = {}
        for name in names[MAX_COLUMNS:]:
            for row, value in columns[name].items():
                more.setdefault(row, {})[name] = value
        if more:
            stored[files.MORE] = [json.dumps(more.get(row, {})) for row in rows]
        return files.to_parquet(table_of({files.KEY: self._keys, **stored}), shard, aliases)

    def named(self) -> tuple[dict[str, Sparse], dict[str, str]]:
        """The columns that the samples give, and their other names."""
        columns, aliases = dict(self._own), {}
        for by_name in (self._measured, self._entries):
            for name, by_field in by_name.items():
                is_free = name not in columns and name != files.KEY
                if is_free and (plain := _unambiguous(by_field)):
                    columns[name] = plain
                for field, values in by_field.items():
                    if is_free and len(by_field) == 1:
                        aliases[f"{field}.{name}"] = name
                    else:
                        columns[f"{field}.{name}"] = values
        return columns, dict(islice(aliases.items(), MAX_COLUMNS))


def _store(columns: ByField, field: str, row: int, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        columns.setdefault(name, {}).setdefault(field, {})[row] = value


def _jpeg_sizes(values: list[bytes]) -> Iterator[dict[str, int] | None]:
    """What `facts_of` would give for each, in one call. None where the kernel cannot tell."""
    if not kernel.is_available():
        return repeat(None)
    rows = kernel.read_sizes(values).tolist()
    return (None if refused else {"width": w, "height": h} for refused, h, w in rows)


def _unambiguous(by_field: dict[str, Sparse]) -> Sparse:
    """For each row, the value that its fields agree on; or else that of `jpg`, not `mask.png`."""
    if len(by_field) == 1:
        return next(iter(by_field.values()))
    plain = {}
    for row in set().union(*by_field.values()):
        given = {field: values[row] for field, values in by_field.items() if row in values}
        main = {value for field, value in given.items() if "." not in field}
        if len(candidates := main or set(given.values())) == 1:
            plain[row] = candidates.pop()
    return plain


def _json_entries(field: str, data: bytes, key: str) -> dict[str, Any]:
    """The scalars at the top of a JSON object."""
    try:
        value = json.loads(data) if len(data) <= MAX_JSON_BYTES else None
    except (ValueError, RecursionError):
        return {}  # reported when the sample is decoded
    if _is_small(value) and field != "json":  # as `wds-pack VIEW` stores a table's numbers
        return {field.rpartition(".")[0]: value}
    entries = value.items() if isinstance(value, dict) else ()
    return {n: v for n, v in entries if n and _is_small(v) and (n, v) != (files.KEY, key)}


def _img2dataset_columns(storage: Storage, shard: Shard, keys: list[str]) -> dict[str, list[Any]]:
    """From `00012.parquet` beside `00012.tar`. It has another order, and failed downloads too."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    number = re.fullmatch(r"(\d+)\.tar", basename(shard.url))
    if not number:
        return {}
    url = join(parent(shard.url), f"{number[1]}.parquet")
    try:
        table = pq.ParquetFile(pa.BufferReader(storage.read_all(url))).read(use_threads=False)
        given = {name: table[name].to_pylist() for name in table.column_names}
        rows = {key: row for row, key in enumerate(given[files.KEY])}
    except (NotFoundError, DeniedError, RejectedError, KeyError):  # no table, or none with keys
        return {}
    except (pa.ArrowException, OSError, ValueError, TypeError) as error:
        raise UsageError(
            f"{redact(url)} should hold its shard's columns, but is no Parquet table ({error}). "
            "Copy it again, or move it away."
        ) from None
    columns = {
        name: [values[rows[k]] if k in rows and _is_small(values[rows[k]]) else None for k in keys]
        for name, values in given.items()
    }
    return {name: values for name, values in columns.items() if values.count(None) < len(values)}


def _is_small(value: Any) -> bool:
    if type(value) is str:
        return len(value) <= MAX_TEXT
    return type(value) in (bool, int, float) and value == value  # NaN is a null


def _short(data: bytes) -> str | None:
    return data.decode("utf-8", "backslashreplace") if 0 < len(data) <= MAX_TEXT else None


@lru_cache(maxsize=256)
def _kind(field: str) -> str | None:
    extension = field.rpartition(".")[2].lower()
    if field == f"{SPANS}.json":
        return SPANS
    return extension if extension in ("cls", "json", "gz") else codec_of(field).raster
