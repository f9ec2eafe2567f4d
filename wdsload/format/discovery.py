"""From any kind of `source` to a Catalog."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from wdsload.errors import DeniedError, NotFoundError, UsageError
from wdsload.format import classes
from wdsload.format.catalog import Catalog
from wdsload.format.folder import JOURNAL_NAME, Folder
from wdsload.format.naming import is_shard_name
from wdsload.format.shard import Shard
from wdsload.format.shard_index import INDEX_NAME, SIZES_NAME, read_index
from wdsload.format.shard_sizes import for_each_url, with_sizes
from wdsload.format.sidecar import SUFFIX
from wdsload.format.splits import refuse_named_splits
from wdsload.storage import FOLDER, Storage, basename, expand, is_local, is_pipe, parent, redact

_log = logging.getLogger("wdsload")


def open_catalog(
    source: Any,
    storage: Storage,
    *,
    all_splits: bool = False,
    lazy_sizes: bool = False,
    stored: bool = False,
) -> Catalog:
    """A folder that holds several splits, or shards that its index lacks, is refused.

    With `all_splits` it is not. With `lazy_sizes`, sizes that would take a request each are
    estimated: see `Catalog.measure`. A `stored` source is a view's, which knows its shards.
    """
    catalog = _open(source_urls(source, storage, stored), storage, all_splits, stored)
    return with_sizes(catalog, storage, lazy_sizes)


def _open(urls: list[str], storage: Storage, all_splits: bool, stored: bool) -> Catalog:
    def open_checked(url: str) -> Catalog | None:
        dataset = _open_dataset(url, storage, all_splits)
        if dataset and not (all_splits or stored or is_index_file(url)):
            refuse_named_splits(dataset, url)
            if dataset.counted_by == INDEX_NAME and not dataset.has_splits:
                Folder(url, storage).refuse_unlisted(dataset)
        return dataset

    candidates = [url for url in dict.fromkeys(urls) if is_index_file(url) or may_be_folder(url)]
    opened = for_each_url(open_checked, candidates)
    datasets = {url: dataset for url, dataset in zip(candidates, opened, strict=True) if dataset}
    if len(urls) == 1 and datasets:
        return datasets[urls[0]]

    by_folder = defaultdict(list)
    for url in urls:
        if url not in datasets and not is_pipe(url):
            by_folder[redact(parent(url))].append(url)  # each may have a signature of its own
    groups = {parent(members[0]): members for members in by_folder.values()}
    parts = for_each_url(lambda url: _describe(Folder(url, storage), groups[url]), [*groups])
    catalogs = [*datasets.values(), *parts]
    lists = [catalog.classes for catalog in catalogs if catalog.classes]
    names = classes.merged(lists) if lists else None
    described = {shard.url: shard for part in parts for shard in _renumbered(part, names)}
    shards: list[Shard] = []
    for url in urls:
        if url in datasets:
            shards += _renumbered(datasets[url], names)
        else:
            shards.append(described.get(url) or Shard(url))
    return _combine(shards, catalogs, names)


def _renumbered(catalog: Catalog, names: list[str] | None) -> Sequence[Shard]:
    if not (names and catalog.classes) or classes.agree([catalog.classes, names]):
        return catalog.shards
    number_of = {name: number for number, name in enumerate(names)}
    numbers = tuple(number_of[name] for name in catalog.classes)
    return [replace(shard, class_numbers=numbers) for shard in catalog.shards]


def source_urls(source: Any, storage: Storage, stored: bool = False) -> list[str]:
    """Expands patterns, and drops the metadata that a wide one such as `train/*` matches."""
    urls = expand(source, storage, stored)
    if not urls:
        raise UsageError("The source is empty. Name a folder, an index file or some shards.")
    if metadata := set(filter(_is_metadata, urls)):
        folders = {parent(url) for url in urls if not is_pipe(url) and _named_like_shard(url)}
        urls = [url for url in urls if not (url in metadata and parent(url) in folders)]
    return urls


def is_index_file(url: str) -> bool:
    return not is_pipe(url) and basename(url).lower().endswith(".json")


def may_be_folder(url: str) -> bool:
    if is_pipe(url):
        return False
    return os.path.isdir(url) if is_local(url) else not _named_like_shard(url)


def _named_like_shard(url: str) -> bool:
    return is_shard_name(basename(url)) and not url.endswith("/")


def _is_metadata(url: str) -> bool:
    name = "" if is_pipe(url) else basename(url)
    return name in (INDEX_NAME, SIZES_NAME, JOURNAL_NAME, FOLDER, "_info.json") or name.endswith(
        (SUFFIX, "_stats.json", ".parquet", ".tar.idx")
    )


def _open_dataset(url: str, storage: Storage, all_splits: bool) -> Catalog | None:
    """None if the URL is a single shard."""
    if is_index_file(url) and not (is_local(url) and os.path.isdir(url)):
        return _with_listed_sizes(read_index(storage, url), storage)
    folder = Folder(url, storage)
    if index := folder.index:
        if all_splits or not index.has_splits:
            return _with_listed_sizes(index, storage)
        urls = [shard.url for shard in index.shards]
    else:
        folder.refuse_unfinished()
        urls = folder.shard_urls()
    if urls:
        splits = None if all_splits else folder.splits
        described = _describe(folder, splits.choose(urls, url) if splits else urls)
        return replace(described, has_splits=bool(index))
    if not is_local(url) and not url.endswith("/"):
        try:
            storage.size(url)
            return None
        except (NotFoundError, DeniedError):
            pass
    raise folder.nothing_here()


def _describe(folder: Folder, urls: list[str]) -> Catalog:
    described = folder.describe(urls)
    shards = [described[url] for url in urls]
    index = folder.index
    indexed = sum(shard.sidecar is not None for shard in shards)
    if index and index.shards and index.shards[0].sidecar and indexed < len(shards):
        _log.warning(
            "%d of the %d shards in %s are not in its index, so they are read without checksums. "
            "`wdsload index` adds them.",
            *(len(shards) - indexed, len(shards), redact(folder.url)),
        )
    catalog = Catalog.of(shards, counted_by=", ".join(sorted(folder.counted_by)) or None)
    if index and indexed == len(shards):
        shuffled = index.were_shuffled_together(set(map(basename, urls)))
        return replace(catalog, shuffled=shuffled, classes=index.classes, fields=index.fields)
    return catalog


def _with_listed_sizes(catalog: Catalog, storage: Storage) -> Catalog:
    """A wids index may leave the file sizes out."""
    if catalog.counts is None or catalog.sizes.all():
        return catalog
    unknown = [shard.url for shard in catalog.shards if shard.size is None]
    if not unknown:
        return catalog
    sizes = Folder(parent(unknown[0]), storage).sizes(unknown, every=False)
    shards = [replace(shard, size=sizes.get(shard.url, shard.size)) for shard in catalog.shards]
    return Catalog.of(shards, counted_by=catalog.counted_by, unlisted=catalog.unlisted)


def _combine(shards: list[Shard], parts: list[Catalog], class_names: list[str] | None) -> Catalog:
    whole = not any(is_pipe(shard.url) for shard in shards)
    fields = None
    if whole and all(part.fields is not None for part in parts):
        fields = list(dict.fromkeys(field for part in parts for field in part.fields or ()))
    names = sorted({part.counted_by for part in parts if part.counted_by})
    return Catalog.of(
        shards,
        # Datasets shuffled one by one are not shuffled among each other.
        shuffled=whole and len(parts) == 1 and parts[0].shuffled,
        classes=class_names,
        fields=fields,
        counted_by=", ".join(names) or None,
    )
