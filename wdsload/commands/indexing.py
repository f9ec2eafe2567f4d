"""Adds sidecars and an index to shards that already exist. No shard is ever rewritten."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from wdsload.commands.split_keys import SplitKeys
from wdsload.errors import DamageError, DeniedError, NotFoundError, UsageError
from wdsload.format.catalog import Catalog
from wdsload.format.discovery import is_index_file, may_be_folder, source_urls
from wdsload.format.folder import Folder, for_each_url
from wdsload.format.shard import MAX_MEMBER_SIZE, Shard, fields_of
from wdsload.format.shard_index import INDEX_NAME, read_index, shard_to_entry, write_index
from wdsload.format.sidecar import SUFFIX, SidecarBuilder, sidecar_name
from wdsload.format.tar.parser import TarReader
from wdsload.processes import Tick, backend_for_parsing, run_tasks, usable_cores
from wdsload.storage import Storage, basename, expand, is_pipe, join, parent, redact

_MAX_FIELDS = 1000  # more than this, and they are not worth listing
_log = logging.getLogger("wdsload")


@dataclass
class Indexed:
    folder: str
    shards: list[Shard]
    read: int  # the other shards were in the index already


class _Task(NamedTuple):
    url: str
    size: int
    sidecar_url: str


class _Outcome(NamedTuple):
    shard: Shard | None
    fields: list[str]
    problems: list[str]


def build_index(
    source: Any,
    storage: Storage,
    *,
    output: str | None = None,
    force: bool = False,
    jobs: int | None = None,
    max_member_size: int = MAX_MEMBER_SIZE,
    advance: Callable[[int, int], None] = lambda amount, total: None,
) -> Indexed:
    """Shards that an index in the same place lists stay in it; `force` reads named ones again."""
    urls, homes = _find_shards(source, storage)
    folder = Folder(_output_folder(output, homes, storage), storage)
    old = _old_index(folder, force)
    known = {shard.url: shard for shard in old.shards} if old else {}
    sizes = Folder(parent(urls[0]), storage).sizes(urls)
    others = [url for url in known if url not in sizes]
    remain = for_each_url(lambda url: _remains(url, storage, force), others)
    gone = {url for url, remains in zip(others, remain, strict=True) if not remains}
    shards = {url: shard for url, shard in known.items() if url not in gone}
    for url in urls:
        if url in known and known[url].size != sizes[url] and not force:
            raise DamageError(
                f"{redact(url)} has {sizes[url]:,} bytes, and had {known[url].size:,} when it was "
                "indexed. Copy it again or, if it was changed on purpose, add --force."
            )

    wanted = [url for url in urls if force or url not in known]
    sidecars = _sidecar_urls(wanted, known, folder.url)
    tasks = [_Task(url, sizes[url], sidecars[url]) for url in wanted]
    total = sum(task.size for task in tasks)
    kept_fields = old.fields or [] if old and set(shards) - set(wanted) else []
    fields = dict.fromkeys(kept_fields)
    problems = []
    work = partial(_index_shard, storage, max_member_size)
    jobs = min(jobs or usable_cores(), len(tasks)) or 1
    backend = backend_for_parsing(total, jobs)
    with closing(run_tasks(work, tasks, backend, jobs, lambda n: advance(n, total))) as outcomes:
        for task, (_, outcome) in zip(tasks, sorted(outcomes), strict=True):
            problems += outcome.problems
            fields.update(dict.fromkeys(outcome.fields))
            if outcome.shard:
                shards[task.url] = outcome.shard
    if problems:
        raise DamageError("\n".join(["No index was written, because of these shards:", *problems]))

    if shards != known:
        entries = (shard_to_entry(shard, folder.url)["url"] for shard in shards.values())
        if any(redact(url) != url for url in entries):
            _log.warning("The index holds shard URLs with their queries or passwords. Guard it.")
        dropped = set(map(basename, gone))
        write_index(
            storage,
            folder.url,
            shards.values(),
            fields=fields if len(fields) <= _MAX_FIELDS else None,
            classes=old.classes if old else None,
            shuffled=bool(old and old.shuffled and shards.keys() <= known.keys()),
            extra=old.extra if old else None,
            other_sizes={k: n for k, n in folder.stated_sizes.items() if k not in dropped},
        )
    return Indexed(folder.url, list(shards.values()), len(tasks))


def _find_shards(source: Any, storage: Storage) -> tuple[list[str], set[str]]:
    """The shards, and the folders in which a reader of this source would look for an index."""
    urls: list[str] = []
    homes = set()
    for url in source_urls(source, storage):
        if is_pipe(url):
            raise UsageError("A pipe: command cannot be indexed. Name the shards by path or URL.")
        folder = Folder(url, storage)
        if may_be_folder(url) and not is_index_file(url):
            folder.refuse_unfinished()
            found = folder.shard_urls() or [s.url for s in _listed_shards(folder)]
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


def _output_folder(output: str | None, homes: set[str], storage: Storage) -> str:
    places = homes if output is None else set(expand(output, storage))
    if len(places) != 1 or any(map(is_pipe, places)):
        raise UsageError("Say which one folder is to hold the index, with --output.")
    return next(iter(places))


def _old_index(folder: Folder, force: bool) -> Catalog | None:
    try:
        old = folder.index
    except DamageError:
        if force:
            return None
        raise
    if old and old.shards and not old.shards[0].sidecar:
        if force:
            return None
        raise UsageError(
            f"{redact(join(folder.url, INDEX_NAME))} is another tool's index. Replace it with "
            "--force (wids reads ours too), or put ours elsewhere with --output."
        )
    return old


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


def _sidecar_urls(urls: list[str], known: dict[str, Shard], folder: str) -> dict[str, str]:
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


def _index_shard(storage: Storage, max_member_size: int, task: _Task, tick: Tick) -> _Outcome:
    where = redact(task.url)
    sidecar, split = SidecarBuilder(), SplitKeys()
    names: dict[str, object] = {}
    places: list[tuple[int, bytes]] = []
    try:
        with closing(storage.stream(task.url, size=task.size)) as chunks:
            tar = TarReader(chunks, where, max_member_size)
            for sample in tar.samples(places):
                tick(0)
                split.add(sample)
                sidecar.add_sample(sample["__key__"])
                for (field, data), place in zip(fields_of(sample).items(), places, strict=True):
                    sidecar.add_member(field, *place, data)
                    names[field] = None
    except DamageError as error:
        return _Outcome(None, [], [str(error)])
    tick(task.size)
    if split.keys:
        return _Outcome(None, [], split.complaints(where))
    try:
        ref = sidecar.write(storage, task.sidecar_url)
    except (DeniedError, UsageError) as error:
        raise type(error)(f"{error} For a read-only source, add --output FOLDER.") from None
    inflated_size = tar.size if tar.compression else None
    return _Outcome(Shard(task.url, sidecar.samples, task.size, ref, inflated_size), [*names], [])
