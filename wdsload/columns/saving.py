"""A saved view: a folder with a small index, and pages of numbers. See docs/curation.md."""

import io
import json
import os
import posixpath
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from wdsload.columns.join.fields import DatasetJoin, Join, TableJoin
from wdsload.columns.pages import Pages, write_pages
from wdsload.columns.sample_tables import TableInPages, parse_table_page
from wdsload.columns.selection import PagedSelection, parse_selection_page, starts_of
from wdsload.columns.views import View
from wdsload.errors import DamageError, NotFoundError, UsageError
from wdsload.format import (
    MAX_MEMBER_SIZE,
    Catalog,
    Shard,
    ViewFound,
    open_catalog,
)
from wdsload.format.claims import Claim
from wdsload.format.index_writing import IndexFile
from wdsload.format.shard_index import check_reachable_from
from wdsload.plan.hashing import Ints
from wdsload.storage import (
    FOLDER,
    Storage,
    expand,
    is_local,
    join,
    local_path,
    parent,
    redact,
)
from wdsload.storage.expansion import parts_of
from wdsload.storage.urls import origin

VERSION = 1
_PART = re.compile(r"[0-9a-f]{16}\.(npz|selection|join-\d+)")
_INDEX_VERSION = 2  # so that a wdsload that knows no views asks for an upgrade


def open_view(source: Any, storage: Storage, max_member_size: int = MAX_MEMBER_SIZE) -> View:
    """A saved view, or else all of the dataset that `source` names."""
    named = _listed(source)
    try:
        catalog = open_catalog(named, storage, lazy_sizes=True)
        return View(tuple(map(_absolute, named)), catalog, storage)
    except ViewFound as found:
        if len(expand(named, storage)) > 1:
            raise UsageError(
                f"{redact(parent(found.url))} is a view, which cannot be one of several sources. "
                "Open each by itself, and combine them with wdsload.mix()."
            ) from None
        url, facts = found.url, found.facts["view"]
    if isinstance(facts.get("version"), int) and facts["version"] > VERSION:
        raise UsageError(f"{redact(url)} was saved by a newer wdsload. Upgrade wdsload.")
    if facts.get("checksum") != _checksum(facts):
        raise DamageError(f"{redact(url)} is damaged. Copy the view again, or save it anew.")
    return _opened(facts, parent(url), storage, max_member_size)


def save_view(view: View, folder: str, arrays: Mapping[str, Ints], overwrite: bool) -> None:
    """`arrays` come back as `view.arrays`. The index is written last, so a crash loses nothing."""
    storage, folder = view.storage, _absolute(folder)
    _check_destination(view, IndexFile(storage, folder), folder, overwrite)
    data = _describe(view.location, view.catalog, folder)
    joins = [_describe_join(each, folder) for each in view.joins]
    url = join(join(folder, FOLDER), "view.journal")
    while (claim := Claim(storage, url)).is_running or not claim.take({}):
        time.sleep(0.05)  # as when every rank saves the same view
    try:
        index = IndexFile(storage, folder)
        _check_destination(view, index, folder, overwrite)
        with storage.together(folder):
            arrays_digest = _write_parts(view, folder, arrays)
        facts = {
            "version": VERSION,
            "digest": view.digest,
            "samples": len(view.selection),
            "data": data,
            "fields": view.fields,
            "selection": view.selection.digest,
            "joins": joins,
            "arrays": arrays_digest,
        }
        facts["checksum"] = _checksum(facts)
        document = {"wdsload": {"version": _INDEX_VERSION, "view": facts}, "shardlist": []}
        files = storage.names(join(folder, FOLDER))
        claim.save({})  # raises if a writer on another machine has taken over
        index.replace(json.dumps(document, indent=1).encode("ascii") + b"\n")
        for name in filter(_PART.fullmatch, files):
            if not name.startswith((view.digest, arrays_digest)):
                storage.delete(join(join(folder, FOLDER), name))
    finally:
        claim.delete()


def _write_parts(view: View, folder: str, arrays: Mapping[str, Ints]) -> str:
    """Returns the digest of the file that says where the pages of the others lie."""
    storage = view.storage
    stored = {f"named/{name}": array for name, array in arrays.items()}

    def store(part: str, pages: Iterable[tuple[int, bytes]]) -> None:
        stored[part] = write_pages(storage, _url(folder, view.digest, part), pages)

    if view.kept is not None:
        stored["counts"] = np.diff(view.kept.starts)
        store("selection", view.kept.to_pages())
    numbers = np.unique(view.selection.numbers()) if view.joins else np.empty(0, np.int64)
    for number, each in enumerate(view.joins):
        store(f"join-{number}", each.table.to_pages(numbers, each.stored_columns))
    file = io.BytesIO()
    np.savez_compressed(file, **stored)  # type: ignore[arg-type]
    digest = xxh3_64_hexdigest(file.getvalue())
    with storage.create(_url(folder, digest, "npz")) as writer:
        writer.write(file.getvalue())
    return digest


def _check_destination(view: View, index: IndexFile, folder: str, overwrite: bool) -> None:
    try:
        if index.catalog is None and not view.storage.list(folder):
            return
    except ViewFound as found:
        if overwrite or found.facts["view"].get("digest") == view.digest:
            return
        raise UsageError(
            f"{redact(folder)} holds another view. Pass overwrite=True to replace it."
        ) from None
    raise UsageError(f"{redact(folder)} holds other files. Save the view to a new folder.")


def _opened(facts: dict[str, Any], folder: str, storage: Storage, max_member_size: int) -> View:
    location, catalog = _find(facts["data"], folder, storage)
    url = _url(folder, facts["arrays"], "npz")
    data = storage.read_all(url)
    if xxh3_64_hexdigest(data) != facts["arrays"]:
        raise DamageError(f"{redact(url)} is damaged. Copy the view again, or save it anew.")
    stored = dict(np.load(io.BytesIO(data)))

    def pages(part: str, parse: Any) -> Pages:
        return Pages(storage, _url(folder, facts["digest"], part), stored[part], parse)

    kept = None
    if facts["selection"]:
        starts = np.concatenate([[0], np.cumsum(stored["counts"])])
        selection_pages = pages("selection", parse_selection_page)
        kept = PagedSelection(starts_of(catalog), starts, facts["selection"], selection_pages)
    joins: list[Join] = []
    for number, each in enumerate(facts["joins"]):
        table = TableInPages(pages(f"join-{number}", parse_table_page))
        common = (each["fields"], table, each["digest"], each["sample_bytes"])
        if "data" in each:
            other = _find(each["data"], folder, storage)
            joins.append(DatasetJoin(*common, *other, storage, max_member_size))
        else:
            joins.append(TableJoin(*common))
    named = {name[6:]: array for name, array in stored.items() if name.startswith("named/")}
    fields = None if facts["fields"] is None else tuple(facts["fields"])
    return View(location, catalog, storage, kept, tuple(joins), fields, named)


def _describe_join(each: Join, folder: str) -> dict[str, Any]:
    facts = {"fields": each.fields, "digest": each.digest, "sample_bytes": each.sample_bytes}
    if isinstance(each, DatasetJoin):
        facts["data"] = _describe(each.location, each.catalog, folder)
    return facts


def _describe(location: tuple[str, ...], catalog: Catalog, folder: str) -> dict[str, Any]:
    """Both ways to the data, so that the view can move with it or without it."""
    absolute = [redact(url) for url in location]
    for url in absolute:
        check_reachable_from(folder, url)
    runs = _runs(catalog)
    return {
        "relative": [_relative(url, redact(folder)) for url in absolute],
        "absolute": absolute,
        "shards": len(catalog.shards),
        "fingerprint": catalog.fingerprint,
        "shuffled": catalog.shuffled,
        **({"folders": list(map(len, runs))} if len(runs) > 1 else {}),
    }


def _find(facts: dict[str, Any], folder: str, storage: Storage) -> tuple[tuple[str, ...], Catalog]:
    pairs = zip(facts["relative"], facts["absolute"], strict=True)
    beside = tuple(_resolved(name, folder) if name else url for name, url in pairs)
    problem = "is not there"
    for location in dict.fromkeys([beside, tuple(facts["absolute"])]):
        if any("pipe:" in url for url in location):  # a stored file never runs a command
            continue
        for url in location:
            for part in parts_of(url):
                check_reachable_from(folder, part)
        try:
            catalog = open_catalog(location, storage, stored=True)
        except NotFoundError:
            continue
        for before in _before_appends(catalog, facts):
            if before.fingerprint == facts["fingerprint"]:
                return location, replace(before, shuffled=facts["shuffled"])
        problem = "has changed since the view was saved"
    raise UsageError(
        f"{redact(folder)} is a view of {redact(beside[0])}, which {problem}. Put the dataset "
        "back as it was, or save the view again."
    )


def _before_appends(catalog: Catalog, facts: dict[str, Any]) -> Iterator[Catalog]:
    """What the data may have been when the view was saved."""
    if (more := len(catalog.shards) - facts["shards"]) <= 0:
        yield catalog
        return
    runs = _runs(catalog)
    one_grew = ([len(run) - more * (run is grown) for run in runs] for grown in runs)
    for lengths in [facts["folders"]] if "folders" in facts else one_grew:
        shards = [shard for run, n in zip(runs, lengths, strict=False) for shard in run[:n]]
        yield Catalog.of(shards, classes=catalog.classes, fields=catalog.fields)


def _runs(catalog: Catalog) -> list[list[Shard]]:
    """Its shards, folder by folder."""
    return [list(run) for _, run in groupby(catalog.shards, lambda shard: parent(shard.url))]


def _listed(source: Any) -> tuple[Any, ...]:
    if isinstance(source, str | os.PathLike):
        return tuple(parts_of(os.fsdecode(source)))
    if not isinstance(source, Iterable) or isinstance(source, bytes | dict):
        return (source,)  # refused when it is opened
    items = sorted(source, key=str) if isinstance(source, set | frozenset) else source
    return tuple(url for item in items for url in _listed(item))


def _absolute(text: str) -> str:
    """A pattern stays a pattern, but no longer depends on the working folder."""
    if not is_local(text):
        return text
    return os.path.abspath(os.path.expanduser(local_path(text)))


def _relative(url: str, folder: str) -> str | None:
    if is_local(url) and is_local(folder):
        same_drive = os.path.splitdrive(url)[0] == os.path.splitdrive(folder)[0]
        return os.path.relpath(url, folder).replace(os.sep, "/") if same_drive else None
    if is_local(url) or origin(url) != origin(folder):
        return None
    start = len(origin(url))
    return posixpath.relpath("/" + url[start:], "/" + folder[start:])


def _resolved(name: str, folder: str) -> str:
    if is_local(folder):
        return os.path.normpath(os.path.join(folder, name))
    start, address = origin(folder), redact(folder)
    return start + posixpath.normpath(posixpath.join(address[len(start) :] or "/", name))


def _url(folder: str, digest: str, part: str) -> str:
    return join(join(folder, FOLDER), f"{digest}.{part}")


def _checksum(facts: dict[str, Any]) -> str:
    others = {name: value for name, value in facts.items() if name != "checksum"}
    return xxh3_64_hexdigest(json.dumps(others, sort_keys=True).encode())
