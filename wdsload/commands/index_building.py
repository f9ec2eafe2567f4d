"""Adds an index, sidecars and attachments to shards that exist. No shard is ever rewritten."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from wdsload.commands.index_journal import IndexJournal
from wdsload.commands.index_sources import (
    find_shards,
    index_elsewhere,
    missing_shards,
    old_index,
    output_folder,
    sidecar_urls,
    warn_of_mixed_splits,
)
from wdsload.commands.index_task import IndexTask, ReadOnlyError, index_shard
from wdsload.errors import DamageError, DeniedError, NotFoundError, UsageError
from wdsload.format import INDEX_NAME, Attachment, Builder, Catalog, Shard, read_index
from wdsload.format.attachments import FOLDER
from wdsload.format.discovery import open_catalog
from wdsload.format.folder import Folder
from wdsload.format.index_writing import write_counts, write_index
from wdsload.format.shard import MAX_MEMBER_SIZE
from wdsload.format.shard_index import (
    shard_to_entry,
)
from wdsload.processes import backend_for_parsing, connect_to_ray, run_tasks, usable_cores
from wdsload.storage import Storage, basename, join, parent, redact
from wdsload.storage.urls import is_http

_MAX_FIELDS = 1000  # more than this, and they are not worth listing
_log = logging.getLogger("wdsload")

Advance = Callable[[int, int], None]  # bytes just read, and bytes to read in all


@dataclass
class Indexed:
    folder: str
    shards: list[Shard]
    kept: int  # shards that were in the index already
    extended: int  # of those, the ones that got more attachments
    resumed: int  # shards that a stopped run had finished


def build_index(
    source: Any,
    storage: Storage,
    *,
    builders: Sequence[type[Builder]] = (),
    output: str | None = None,
    force: bool = False,
    jobs: int | None = None,
    ray: bool = False,
    max_member_size: int = MAX_MEMBER_SIZE,
    advance: Advance = lambda amount, total: None,
) -> Indexed:
    """Shards that an index in the same place lists stay in it; `force` reads named ones again."""
    urls, homes = find_shards(source, storage)
    folder = Folder(output_folder(output, homes, storage), storage)
    warn_of_mixed_splits(homes - {folder.url}, urls, storage)
    old = old_index(folder, force)
    known = {shard.url: shard for shard in old.shards} if old else {}
    sizes = Folder(parent(urls[0]), storage).sizes(urls)
    gone = missing_shards(known, sizes, storage, force)
    stored = _StoredAttachments(storage, folder.url)
    shards = {url: stored.without_lost(s) for url, s in known.items() if url not in gone}

    fresh = [url for url in urls if force or url not in known]
    sidecars = sidecar_urls(fresh, known, folder.url)
    tasks = []
    for url in urls:
        shard = shards.get(url)
        needed = [b for b in builders if force or not shard or _lacks(shard, b)]
        if force or not shard or needed:
            tasks.append(IndexTask(url, sizes[url], sidecars[url], needed, shard, force))
    journal = IndexJournal(storage, folder.url, force)
    to_run = [task for task in tasks if not _was_finished(task, journal, stored)]
    try:
        _run(to_run, journal, storage, jobs, ray, max_member_size, advance)
    except ReadOnlyError as error:
        if fresh:
            raise
        _log.warning("The index is complete, but no entry points or columns were added. %s", error)
        return Indexed(folder.url, list(known.values()), kept=len(known), extended=0, resumed=0)
    if old and tasks and _has_changed(old, folder.url, storage):
        journal.save()
        raise UsageError(
            f"Another program changed the index in {redact(folder.url)} meanwhile. Run this "
            "command again; it will not read the finished shards again."
        )

    fields = dict.fromkeys(old.fields or [] if old and set(shards) - set(fresh) else [])
    for task in tasks:
        shard, names = journal.finished[task.url]
        shards[task.url] = _with_attachments_of(task.known, shard)
        fields.update(dict.fromkeys(names))
    attachments = [each for each in old.attachments if stored.has(each)] if old else []
    if tasks or shards != known or (old and len(attachments) < len(old.attachments)):
        entries = (shard_to_entry(shard, folder.url)["url"] for shard in shards.values())
        if any(redact(url) != url for url in entries):
            _log.warning("The index holds shard URLs with their queries or passwords. Guard it.")
        dropped = set(map(basename, gone))
        listable = len(fields) <= _MAX_FIELDS and not (old and old.fields is None and not force)
        facts = old or index_elsewhere(homes, folder.url, urls, storage)
        same_order = bool(facts and shards.keys() <= {shard.url for shard in facts.shards})
        write_index(
            storage,
            folder.url,
            shards.values(),
            fields=fields if listable else None,
            classes=facts.classes if facts else None,
            shuffled=bool(facts and facts.shuffled and same_order),
            extra=old.extra if old else None,
            other_sizes={k: n for k, n in folder.stated_sizes.items() if k not in dropped},
            attachments=attachments,
            builders=builders,
            has_splits=_has_splits(folder, list(shards)),
        )
        _report_dropped(known, shards, builders, storage)
    journal.delete()
    return Indexed(
        folder.url,
        list(shards.values()),
        kept=len(shards) - len(fresh),
        extended=len(tasks) - len(fresh),
        resumed=len(tasks) - len(to_run),
    )


def index_counts(source: Any, storage: Storage, output: str | None, force: bool) -> Indexed:
    """Gathers another tool's counts, and the shards' sizes, into one file. No shard is read."""
    urls, homes = find_shards(source, storage)
    folder = Folder(output_folder(output, homes, storage), storage)
    if old_index(folder, force):
        raise UsageError(f"{redact(folder.url)} has a full index already, with the counts in it.")
    if folder.index and not force:  # an earlier run's, perhaps for other shards
        urls = list(dict.fromkeys([*(shard.url for shard in folder.index.shards), *urls]))
    catalog = open_catalog(urls, storage)
    if uncounted := [shard.url for shard in catalog.shards if shard.samples is None]:
        raise UsageError(
            f"No file beside {redact(uncounted[0])} gives its number of samples. Run `wdsload "
            "index` without --counts-only, which reads the shards."
        )
    write_counts(storage, folder.url, catalog.shards, _has_splits(folder, urls))
    return Indexed(folder.url, list(catalog.shards), kept=0, extended=0, resumed=0)


def _has_changed(old: Catalog, folder: str, storage: Storage) -> bool:
    """Adding attachments takes long, and must not undo an append or added columns."""
    try:
        now = read_index(storage, join(folder, INDEX_NAME))
    except NotFoundError:
        return True
    return (list(now.shards), now.attachments) != (list(old.shards), old.attachments)


def _has_splits(folder: Folder, urls: list[str]) -> bool:
    """Whether a reader of the whole folder must first look at what its splits leave out."""
    splits = folder.splits
    return bool(
        splits
        and (splits.excluded_samples or list(splits.among(urls).values()) not in ([], [urls]))
    )


def _run(
    tasks: list[IndexTask],
    journal: IndexJournal,
    storage: Storage,
    jobs: int | None,
    ray: bool,
    max_member_size: int,
    advance: Advance,
) -> None:
    """Records each finished shard in the journal. Raises at the end if any was damaged."""
    total = sum(task.size for task in tasks)
    cores = connect_to_ray() if ray else usable_cores()
    jobs = min(jobs or cores, len(tasks)) or 1
    work = partial(index_shard, storage, max_member_size)
    backend = "ray" if ray else backend_for_parsing(total, jobs)
    problems: dict[int, list[str]] = {}
    try:
        with closing(run_tasks(work, tasks, backend, jobs, lambda n: advance(n, total))) as results:
            for number, result in results:
                if isinstance(result, list):
                    problems[number] = result
                else:
                    journal.record(result)
        if problems:
            lines = (line for number in sorted(problems) for line in problems[number])
            raise DamageError("\n".join(["No index was written, because of these shards:", *lines]))
    except BaseException:
        journal.save()
        raise


class _StoredAttachments:
    """The files in `.wdsload/`. Copying a dataset often leaves that hidden folder behind."""

    def __init__(self, storage: Storage, folder: str) -> None:
        self._sizes: dict[str, int] | None = None  # if it cannot be listed, the index is trusted
        if not is_http(folder):
            with suppress(DeniedError, UsageError):
                files = storage.list(join(folder, FOLDER))
                self._sizes = {basename(url): size for url, size in files}

    def has(self, attachment: Attachment) -> bool:
        if self._sizes is None or not attachment.size:
            return True
        return self._sizes.get(basename(attachment.url)) == attachment.size

    def without_lost(self, shard: Shard) -> Shard:
        return replace(shard, attachments=tuple(filter(self.has, shard.attachments)))


def _with_attachments_of(known: Shard | None, shard: Shard) -> Shard:
    """Those that were not made anew stay, unless the shard has changed."""
    kept = known.attachments if known and known.digest == shard.digest else ()
    by_name = {each.name: each for each in (*kept, *shard.attachments)}
    return replace(shard, attachments=tuple(by_name.values()))


def _lacks(shard: Shard, builder: type[Builder]) -> bool:
    attachment = shard.attachment(builder.name)
    return attachment is None or attachment.version < builder.version


def _was_finished(task: IndexTask, journal: IndexJournal, stored: _StoredAttachments) -> bool:
    if task.url not in journal.finished:
        return False
    shard = journal.finished[task.url].shard
    return (
        shard.size == task.size
        and bool(shard.sidecar and shard.sidecar.url == task.sidecar_url)
        and (task.force or not task.known or task.known.digest == shard.digest)
        and all(map(stored.has, shard.attachments))
        and not any(_lacks(shard, builder) for builder in task.builders)
    )


def _report_dropped(
    before: dict[str, Shard],
    after: dict[str, Shard],
    builders: Sequence[type[Builder]],
    storage: Storage,
) -> None:
    """Deletes the stale files that can be made again. Others may hold a user's own work."""
    listed = {each.url for shard in after.values() for each in shard.attachments if each.size}
    remade = {builder.name for builder in builders}
    dropped = [a for s in before.values() for a in s.attachments if a.size and a.url not in listed]
    for attachment in dropped:
        if attachment.name in remade:
            storage.delete(attachment.url)
    if others := [attachment.url for attachment in dropped if attachment.name not in remade]:
        _log.warning(
            "The index no longer lists %d file(s) that are missing or whose shard has changed, "
            "such as %s.",
            *(len(others), redact(others[0])),
        )
