"""The one way to change `shardindex.json`, safe against a second writer."""

import json
from collections.abc import Callable, Container
from contextlib import suppress
from functools import cached_property
from typing import Any

from wdsload.errors import UsageError, WdsloadError
from wdsload.format.catalog import Catalog
from wdsload.format.other_counts import COUNT_FILES, parse_counts
from wdsload.format.shard_index import (
    COUNTS_ONLY,
    INDEX_NAME,
    SIZES_NAME,
    VERSION,
    checksum_of,
    columns_of,
    parse_index,
    relative,
    shard_to_entry,
)
from wdsload.storage import Storage, join, redact


class ConflictError(UsageError):
    """Another writer came first, and the two changes cannot be merged."""


class IndexFile:
    """A folder's index, as it was when a writer read it."""

    def __init__(self, storage: Storage, folder: str) -> None:
        self._storage = storage
        self._folder = folder
        self._url = join(folder, INDEX_NAME)
        self.data = storage.read_if_there(self._url)

    @cached_property
    def catalog(self) -> Catalog | None:
        return None if self.data is None else parse_index(self.data, self._url)

    def replace(self, data: bytes) -> None:
        """Stores `data`, unless anything has changed since the index was read."""
        if not self._swap(data):
            raise self._conflict()

    def replace_by(self, catalog: Catalog) -> Catalog:
        self.replace(serialised(catalog, self._folder))
        return catalog

    def change(self, make: Callable[[Catalog | None], Catalog]) -> Catalog:
        """Stores what `make` makes of the index.

        If another writer has added shards or attachments meanwhile, `make` is called again on the
        result, and may raise ConflictError. Any other change is a conflict.
        """
        base = self.catalog.identities if self.catalog else []
        while not self._swap(serialised(new := make(self.catalog), self._folder)):
            self._set(self._storage.read_if_there(self._url))
            now = None
            with suppress(WdsloadError):
                now = self.catalog
            if not (now and all(now.digests) and now.identities[: len(base)] == base):
                raise self._conflict()
        return new

    def _swap(self, data: bytes) -> bool:
        if swapped := self._storage.swap(self._url, self.data, data):
            self._set(data)
        return swapped

    def _set(self, data: bytes | None) -> None:
        self.data = data
        vars(self).pop("catalog", None)

    def _conflict(self) -> ConflictError:
        return ConflictError(
            f"Another program changed the index in {redact(self._folder)} meanwhile, so this "
            "change was not made. Check the dataset, and run this again."
        )


def serialised(catalog: Catalog, folder: str) -> bytes:
    if catalog.extra == COUNTS_ONLY:  # a plain wids index: just each shard's count and size
        entries = [
            {"url": relative(shard.url, folder), "nsamples": shard.samples, "filesize": shard.size}
            for shard in catalog.shards
        ]
        return _document("wdsload_counts", {"has_splits": catalog.has_splits}, entries)
    entries = [shard_to_entry(shard, folder) for shard in catalog.shards]
    facts = {
        "version": VERSION,
        "fields": catalog.fields,
        "classes": catalog.classes,
        "shuffled": bool(catalog.shuffled),
        "extra": json.loads(json.dumps(catalog.extra)),  # as it will be read back
    }
    facts["checksum"] = checksum_of(facts, columns_of(entries))
    if catalog.has_splits:
        facts["has_splits"] = True
    if catalog.unlisted:
        facts["unlisted"] = sorted(catalog.unlisted)
    return _document("wdsload", facts, entries)


def update_sizes(storage: Storage, folder: str, dropped: Container[str] = ()) -> None:
    """Brings open_clip's sizes.json into line with the index, whoever wrote that last.

    Its entries for other shards stay, unless those were `dropped`.
    """
    url = join(folder, SIZES_NAME)

    def counts(old: bytes | None) -> bytes:
        index = IndexFile(storage, folder).catalog
        if index is None or index.counts is None:
            return old or b"{}"
        stated = parse_counts(old, url, COUNT_FILES[SIZES_NAME]) if old else {}
        kept = {name: count for name, count in stated.items() if name not in dropped}
        listed = dict(zip(index.names, index.counts.tolist(), strict=True))
        return json.dumps(kept | listed, indent=0).encode("ascii") + b"\n"

    storage.update(url, counts)


def _document(name: str, ours: dict[str, Any], entries: list[dict[str, Any]]) -> bytes:
    return (
        '{"__kind__": "wids-shard-index-v1", "wids_version": 1,\n'
        f'"{name}": {json.dumps(ours)},\n'
        '"shardlist": [\n' + ",\n".join(map(json.dumps, entries)) + "\n]}\n"
    ).encode("ascii")
