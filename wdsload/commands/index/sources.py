"""What `wdsload index` works on: the shards, the index that is there, and where new files go."""

import logging
from contextlib import suppress
from typing import Any

from wdsload.errors import DamageError, NotFoundError, UsageError
from wdsload.format import Catalog, Shard
from wdsload.format.discovery import is_index_file, may_be_folder, source_urls
from wdsload.format.folder import Folder
from wdsload.format.index_writing import IndexFile
from wdsload.format.shard_index import (
    COUNTS_ONLY,
    INDEX_NAME,
    read_index,
)
from wdsload.format.shard_sizes import for_each_url
from wdsload.format.sidecar import SUFFIX, sidecar_name
from wdsload.storage import Storage, basename, expand, is_pipe, join, parent, redact

_log = logging.getLogger("wdsload")


def find_shards(source: Any, storage: Storage) -> tuple[list[str], set[str]]:
    """The shards, and the folders in which a reader of this source would look for an index."""
    urls: list[str] = []
    homes = set()
    for url in source_urls(source, storage):
        if is_pipe(url):
            raise UsageError("A pipe: command cannot be indexed. Name the shards by path or URL.")
        folder = Folder(url, storage)
        if may_be_folder(url) and not is_index_file(url):
            found = folder.shard_urls() or [s.url for s in _listed_shards(folder)]
            folder.refuse_unfinished()
            homes.add(url)
        else:
            found = (
                [s.url for s in read_index(storage, url).shards] if is_index_file(url) else [url]
            )
            if parent(url) not in homes:
                Folder(parent(url), storage).refuse_unfinished()
            homes.add(parent(url))
        urls += found
    if not urls:
        raise UsageError("The source lists no shards. Name a folder of tar files, or a pattern.")
    return list(dict.fromkeys(urls)), homes


def _listed_shards(folder: Folder) -> list[Shard]:
    if folder.index is None:
        raise folder.nothing_here()
    return list(folder.index.shards)


def output_folder(output: str | None, homes: set[str], storage: Storage) -> str:
    places = homes if output is None else set(expand(output, storage))
    if len(places) != 1 or any(map(is_pipe, places)):
        raise UsageError("Say which one folder is to hold the index, with --output.")
    return next(iter(places))


def old_index(index: IndexFile, folder: str, force: bool) -> Catalog | None:
    """Our own full index, if the folder has one that is to be kept."""
    try:
        old = index.catalog
    except DamageError:
        if force:
            return None
        raise
    if old and old.shards and not old.shards[0].sidecar:
        if force or old.extra == COUNTS_ONLY:
            return None
        raise UsageError(
            f"{redact(join(folder, INDEX_NAME))} is another tool's index. Replace it with "
            "--force (wids reads ours too), or put ours elsewhere with --output."
        )
    return old


def missing_shards(
    known: dict[str, Shard], sizes: dict[str, int], storage: Storage, force: bool
) -> set[str]:
    """The indexed shards that are missing. Without `force`, that or a new size is an error."""
    others = [url for url in known if url not in sizes]
    remain = for_each_url(lambda url: _remains(url, storage, force), others)
    for url, shard in known.items():
        if sizes.get(url, shard.size) != shard.size and not force:
            raise DamageError(
                f"{redact(url)} has {sizes[url]:,} bytes, and had {shard.size:,} when it was "
                "indexed. Copy it again or, if it was changed on purpose, add --force."
            )
    return {url for url, remains in zip(others, remain, strict=True) if not remains}


def _remains(url: str, storage: Storage, force: bool) -> bool:
    try:
        storage.size(url)
    except NotFoundError:
        if not force:
            raise NotFoundError(
                f"{redact(url)} is in the index, but missing. Restore it, or add --force "
                "to drop it from the index."
            ) from None
        _log.warning("%s is missing; dropping it from the index.", redact(url))
        return False
    return True


def sidecar_urls(urls: list[str], known: dict[str, Shard], folder: str) -> dict[str, str]:
    """Shards from several folders may share a name; their sidecars must not."""
    chosen = {url: shard.sidecar.url for url, shard in known.items() if shard.sidecar}
    taken = {basename(url).lower() for url in chosen.values()}
    latest: dict[str, int] = {}
    for url in urls:
        name = plain = sidecar_name(basename(url))
        while name.lower() in taken and chosen.get(url) != join(folder, name):
            latest[plain] = latest.get(plain, 1) + 1
            name = f"{plain.removesuffix(SUFFIX)}-{latest[plain]}{SUFFIX}"
        taken.add(name.lower())
        chosen[url] = join(folder, name)
    return chosen


def index_elsewhere(
    homes: set[str], output: str, urls: list[str], storage: Storage
) -> Catalog | None:
    """The source's own index, if it has just these shards and the new one goes elsewhere."""
    if len(homes) == 1 and output not in homes:
        with suppress(DamageError):
            index = Folder(next(iter(homes)), storage).index
            if index and [shard.url for shard in index.shards] == urls:
                return index
    return None


def refuse_mixed_splits(homes: set[str], urls: list[str], storage: Storage) -> None:
    """An index in another folder leaves behind the file that keeps the splits apart."""
    for home in homes:
        if splits := Folder(home, storage).splits:
            splits._replace(complete=False).choose(urls, home)
