"""Writes and changes `shardindex.json`. shard_index.py reads it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from wdsload.errors import UsageError
from wdsload.format.attachments import FOLDER, Builder, to_listing
from wdsload.format.shard import Attachment, Shard
from wdsload.format.shard_index import (
    INDEX_NAME,
    SIZES_NAME,
    VERSION,
    checksum_of,
    columns_of,
    parse_index,
    read_index,
    relative,
    shard_to_entry,
)
from wdsload.storage import Storage, basename, join, redact


def write_index(
    storage: Storage,
    folder: str,
    shards: Iterable[Shard],
    *,
    fields: Iterable[str] | None,
    classes: Iterable[str] | None,
    shuffled: bool,
    extra: Any = None,
    other_sizes: Mapping[str, int] | None = None,
    attachments: Iterable[Attachment] = (),
    builders: Iterable[type[Builder]] = (),
    has_splits: bool = False,
) -> None:
    """Writes sizes.json, and last the index, whose presence says that the dataset is whole.

    `other_sizes` are entries that sizes.json must keep, for shards outside the index.
    `attachments` are those of the whole dataset that it keeps; `builders` may add or replace some.
    """
    shards = list(shards)
    before = after = list(attachments)
    for builder in builders:
        after = builder.gather(storage, folder, shards, after)
    entries = [shard_to_entry(shard, folder) for shard in shards]
    facts = {
        "version": VERSION,
        "fields": None if fields is None else list(fields),
        "classes": None if classes is None else list(classes),
        "shuffled": bool(shuffled),
        "extra": json.loads(json.dumps(extra)),  # as it will be read back
    }
    facts["checksum"] = checksum_of(facts, columns_of(entries))
    if has_splits:
        facts["has_splits"] = True
    counts = {**(other_sizes or {}), **{basename(shard.url): shard.samples for shard in shards}}
    with storage.create(join(folder, SIZES_NAME)) as file:
        file.write(json.dumps(counts, indent=0).encode("ascii") + b"\n")
    _store(storage, folder, facts, entries, before, after)


def write_counts(storage: Storage, folder: str, shards: Iterable[Shard], has_splits: bool) -> None:
    """Writes a plain wids index: just each shard's count and size."""
    entries = [
        {"url": relative(shard.url, folder), "nsamples": shard.samples, "filesize": shard.size}
        for shard in shards
    ]
    facts = json.dumps({"has_splits": has_splits})
    _write(storage, folder, f'"wdsload_counts": {facts}', entries)


def set_attachments(storage: Storage, folder: str, attachments: Iterable[Attachment]) -> None:
    """Makes these the attachments of the whole dataset, and deletes those that they replace."""
    url = join(folder, INDEX_NAME)
    data = storage.read_all(url)
    before = parse_index(data, url).attachments
    document = json.loads(data)
    if "wdsload" not in document:
        raise UsageError(f"{redact(url)} is another tool's index. Run `wdsload index` first.")
    _store(storage, folder, document["wdsload"], document["shardlist"], before, list(attachments))


def delete_unlisted_attachments(storage: Storage, folder: str) -> None:
    """Deletes the files in `.wdsload/` that the folder's index does not list."""
    if files := storage.list(join(folder, FOLDER)):
        catalog = read_index(storage, join(folder, INDEX_NAME))
        listed = [*catalog.attachments, *(a for s in catalog.shards for a in s.attachments)]
        names = {basename(attachment.url) for attachment in listed if attachment.size}
        for file in files:
            if basename(file.url) not in names:
                storage.delete(file.url)


def _store(
    storage: Storage,
    folder: str,
    facts: dict[str, Any],
    entries: list[dict[str, Any]],
    before: Sequence[Attachment],
    after: Sequence[Attachment],
) -> None:
    facts.pop("attachments", None)
    if after:
        facts["attachments"] = to_listing(after)
    _write(storage, folder, f'"wdsload": {json.dumps(facts)}', entries)
    listed = {basename(attachment.url) for attachment in after}
    for attachment in before:
        if basename(attachment.url) not in listed:
            storage.delete(attachment.url)


def _write(storage: Storage, folder: str, ours: str, entries: list[dict[str, Any]]) -> None:
    index = (
        '{"__kind__": "wids-shard-index-v1", "wids_version": 1,\n'
        f"{ours},\n"
        '"shardlist": [\n' + ",\n".join(map(json.dumps, entries)) + "\n]}\n"
    )
    with storage.create(join(folder, INDEX_NAME)) as file:
        file.write(index.encode("ascii"))
