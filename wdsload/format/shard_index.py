"""`shardindex.json`: a wids index, with what locates and pins each sidecar.

See docs/contributing/byte-layouts.md.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, overload

import numpy as np
from xxhash import xxh3_64_hexdigest

from wdsload.errors import DamageError, UsageError
from wdsload.format.attachments import of_shard, to_listing
from wdsload.format.catalog import Catalog
from wdsload.format.shard import Shard, SidecarRef
from wdsload.storage import Storage, basename, is_local, is_pipe, join, parent, quoted, redact
from wdsload.storage.urls import scheme

INDEX_NAME = "shardindex.json"
SIZES_NAME = "sizes.json"
VERSION = 1
COUNTS_ONLY = "counts only"  # the `extra` of an index that `write_counts` wrote

_NONE = type(None)
_ENTRY_TYPES: dict[str, set[type]] = {
    "url": {str},
    "nsamples": {int},
    "filesize": {int},
    "sidecar": {str},
    "sidecar_size": {int},
    "header_size": {int},
    "digest": {str},
    "inflated_size": {int, _NONE},
}
_FACTS = ("version", "fields", "classes", "shuffled", "extra")
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]|[A-Za-z][\w+.-]+://")
_REMOTE_SCHEMES = ("http", "https", "s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "hf")
_MAX_NUMBER = 1 << 56
_MIN_SAMPLE_BYTES = 512


class ViewFound(UsageError):
    """The index is that of a saved view, which `wdsload.columns` opens."""

    url: str
    facts: dict[str, Any]  # its "wdsload" object


def read_index(storage: Storage, url: str) -> Catalog:
    """Reads our index, or a plain wids index, at the URL of the JSON file."""
    return parse_index(storage.read_all(url), url)


def parse_index(data: bytes, url: str) -> Catalog:
    try:
        document = json.loads(data)
        _refuse_view(document, url)
        if not isinstance(document, dict) or not isinstance(document.get("shardlist"), list):
            raise ValueError("it has no shardlist")
        entries = document["shardlist"]
        if not set(map(type, entries)) <= {dict}:
            raise ValueError("a shardlist entry is not an object")
        if "wdsload" in document or (entries and "sidecar" in entries[0]):
            return _our_catalog(document.get("wdsload"), entries, url)
        return _wids_catalog(document, url)
    except UsageError:
        raise
    except (ValueError, RecursionError) as error:
        raise DamageError(
            f"{redact(url)} is damaged, or is not a shard index: {error}. "
            "Copy it again, or run `wdsload index --force` on the shards."
        ) from None


def shard_to_entry(shard: Shard, folder: str) -> dict[str, Any]:
    """The shard's JSON entry in an index that is kept in `folder`."""
    if shard.sidecar is None or is_pipe(shard.url):
        raise UsageError(f"{redact(shard.url)} has no sidecar, so it cannot be put in an index.")
    entry: dict[str, Any] = {
        "url": relative(shard.url, folder),
        "nsamples": shard.samples,
        "filesize": shard.size,
        "sidecar": relative(shard.sidecar.url, folder),
        "sidecar_size": shard.sidecar.size,
        "header_size": shard.sidecar.header_size,
        "digest": shard.sidecar.digest,
    }
    if shard.inflated_size is not None:
        entry["inflated_size"] = shard.inflated_size
    if shard.attachments:
        entry["attachments"] = to_listing(shard.attachments)
    return entry


def shard_from_entry(entry: Mapping[str, Any], folder: str) -> Shard:
    sidecar = SidecarRef(
        resolve(entry["sidecar"], folder),
        entry["sidecar_size"],
        entry["header_size"],
        entry["digest"],
    )
    return Shard(
        resolve(entry["url"], folder),
        entry["nsamples"],
        entry["filesize"],
        sidecar,
        entry.get("inflated_size"),
        of_shard(entry.get("attachments"), sidecar.url),
    )


def resolve(name: str, folder: str) -> str:
    """The URL of a file that metadata in `folder` names. It is never a command."""
    parts = name.split("/") if is_local(folder) else [name]  # Windows has another separator
    url = name if _ABSOLUTE.match(name) else reduce(join, parts, folder)
    if is_pipe(name) or is_pipe(url) or not name or "\0" in name:
        raise UsageError(
            f"The metadata in {redact(folder)} names {redact(name)!r} as a shard. Only files are "
            "taken from there; pass a pipe: command yourself if you trust it."
        )
    check_reachable_from(folder, url)
    return url


def check_reachable_from(folder: str, url: str) -> None:
    """Whoever controls a remote index must not be able to read this machine's files through it."""
    if not is_local(folder) and scheme(url) not in (*_REMOTE_SCHEMES, scheme(folder)):
        raise UsageError(
            f"An index or view in {redact(folder)} cannot name {redact(url)}, which may be a file "
            "on this machine. Keep it in a local folder, or put the shards beside it."
        )


class _Shards(Sequence[Shard]):
    """Makes a Shard when asked: one worker reads few of half a million."""

    def __init__(self, columns: dict[str, list[Any]], folder: str) -> None:
        self._columns = columns
        self._folder = folder

    def __len__(self) -> int:
        return len(self._columns["url"])

    @overload
    def __getitem__(self, index: int) -> Shard: ...
    @overload
    def __getitem__(self, index: slice) -> list[Shard]: ...
    def __getitem__(self, index: int | slice) -> Shard | list[Shard]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        entry = {name: column[index] for name, column in self._columns.items()}
        return shard_from_entry(entry, self._folder)


def _refuse_view(document: Any, url: str) -> None:
    match document:
        case {"wdsload": {"view": dict()} as facts}:
            folder = redact(parent(url))
            error = ViewFound(
                f"{folder} is a view of another dataset, and holds no shards itself. Name the "
                f"dataset, or make shards of the view with `wds-pack {quoted(folder)} out/`."
            )
            error.url, error.facts = url, facts
            raise error


def columns_of(entries: list[dict[str, Any]]) -> dict[str, list[Any]]:
    return {name: [entry.get(name) for entry in entries] for name in _ENTRY_TYPES}


def checksum_of(facts: dict[str, Any], columns: dict[str, list[Any]]) -> str:
    """Of the values, not the text, so that reformatting the file does no harm."""
    values = [*(facts.get(name) for name in _FACTS), *columns.values()]
    return xxh3_64_hexdigest(json.dumps(values, separators=(",", ":"), sort_keys=True).encode())


def _our_catalog(facts: Any, entries: list[dict[str, Any]], url: str) -> Catalog:
    columns = columns_of(entries)
    if not isinstance(facts, dict) or type(facts.get("version")) is not int:
        raise ValueError("it has no format version")
    if facts["version"] > VERSION:
        raise UsageError(
            f"{redact(url)} has format version {facts['version']}, and this wdsload reads "
            f"{VERSION}. Upgrade wdsload."
        )
    if facts.get("checksum") != checksum_of(facts, columns):
        raise ValueError("it fails its checksum")
    for name, types in _ENTRY_TYPES.items():
        _check_column(name, columns[name], types)
    for name in ("fields", "classes"):
        if not isinstance(facts.get(name), list | None):
            raise ValueError(f"{name} is not a list")
        _check_column(name, facts.get(name) or [], {str})
    folder = parent(url)
    for name in columns["url"] + columns["sidecar"]:
        if ":" in name or "\0" in name or name[:1] in ("", "/", "\\"):
            resolve(name, folder)  # refuse a command now, not when its turn comes
    compressed = any(size is not None for size in columns["inflated_size"])
    counts = np.array(columns["nsamples"], np.int64)
    sizes = np.array(columns["filesize"], np.int64)
    if compressed:
        inflated = np.array([size or 0 for size in columns["inflated_size"]], np.int64)
        sizes = np.where(inflated > 0, inflated, sizes)
    if (counts > sizes // _MIN_SAMPLE_BYTES).any():
        raise ValueError("a shard has more samples than fit in it")
    if (np.array(columns["header_size"]) > np.array(columns["sidecar_size"])).any():
        raise ValueError("a sidecar is smaller than its header")
    return Catalog(
        _Shards(columns | {"attachments": [each.get("attachments") for each in entries]}, folder),
        counts,
        sizes,
        seekable=not compressed,
        identities=[
            f"{basename(name) if '/' in name or ':' in name else name}:{digest}"
            for name, digest in zip(columns["url"], columns["digest"], strict=True)
        ],
        shuffled=bool(facts.get("shuffled")),
        classes=facts.get("classes"),
        fields=facts.get("fields"),
        extra=facts.get("extra"),
        counted_by=basename(url),
        has_splits=bool(facts.get("has_splits")),
        unlisted=unlisted if isinstance(unlisted := facts.get("unlisted"), list) else (),
    )


def _wids_catalog(document: dict[str, Any], url: str) -> Catalog:
    if document.get("datasets"):
        raise UsageError(
            f"{redact(url)} refers to other wids indexes. Pass a list of those as the source."
        )
    folder = parent(url)
    if (base := document.get("base")) and isinstance(base, str):
        folder = resolve(base, folder)
    columns = columns_of(document["shardlist"])
    _check_column("url", columns["url"], {str})
    _check_column("nsamples", columns["nsamples"], {int})
    _check_column("filesize", columns["filesize"], {int, _NONE})
    rows = zip(columns["url"], columns["nsamples"], columns["filesize"], strict=True)
    shards = [Shard(resolve(name, folder), count, size) for name, count, size in rows]
    catalog = Catalog.of(shards, counted_by=basename(url))
    if isinstance(ours := document.get("wdsload_counts"), dict):
        catalog.extra, catalog.has_splits = COUNTS_ONLY, bool(ours.get("has_splits"))
    return catalog


def _check_column(name: str, values: list[Any], types: set[type]) -> None:
    if not set(map(type, values)) <= types:
        raise ValueError(f"a value of {name} is missing or of the wrong type")
    numbers = list(filter(None, values)) if int in types else None
    if numbers and not 0 <= min(numbers) <= max(numbers) < _MAX_NUMBER:
        raise ValueError(f"a value of {name} is out of range")


def relative(url: str, folder: str) -> str:
    """How an index in `folder` names a file. It never holds a password or a signature."""
    name = basename(url)
    if join(folder, name) == url:
        return name
    if is_local(url) and is_local(folder):
        url, folder = os.path.abspath(url), os.path.abspath(folder)
        if url.startswith(folder + os.sep):
            return url[len(folder) + 1 :].replace(os.sep, "/")
    elif url.startswith(prefix := folder.rstrip("/") + "/"):
        url = url[len(prefix) :]
        if "?" not in url:
            return url
        url = prefix + url
    if redact(url) != url:
        raise UsageError(
            f"The URL of {redact(url)} has a login or a query, and an index never stores those. "
            "Leave them out, and pass the storage option `headers`; or copy the shards."
        )
    check_reachable_from(folder, url)
    return url
