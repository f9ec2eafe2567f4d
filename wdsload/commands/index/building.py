"""Adds an index, sidecars and attachments to shards that exist. No shard is ever rewritten."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from wdsload.columns.adding import restore_added
from wdsload.columns.files import ADDED, RECORDED
from wdsload.commands.index.columns import lacks_counts
from wdsload.commands.index.sources import (
    find_shards,
    index_elsewhere,
    missing_shards,
    old_index,
    output_folder,
    refuse_mixed_splits,
    sidecar_urls,
)
from wdsload.commands.index.task import IndexTask, index_shard
from wdsload.errors import DamageError, DeniedError, UsageError
from wdsload.format import Attachment, Builder, Catalog, Shard
from wdsload.format.discovery import open_catalog
from wdsload.format.folder import Folder
from wdsload.format.index_writing import ConflictError, IndexFile, update_sizes
from wdsload.format.shard import MAX_MEMBER_SIZE
from wdsload.format.shard_index import COUNTS_ONLY, relative
from wdsload.packing.destination import extra_of
from wdsload.packing.journal import Journal
from wdsload.processes import backend_for_parsing, connect_to_ray, run_tasks, usable_cores
from wdsload.storage import FOLDER, Storage, basename, join, parent, redact
from wdsload.storage.urls import is_http

_MAX_FIELDS = 1000  # more than this, and they are not worth listing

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
    refuse_mixed_splits(homes - {folder.url}, urls, storage)
    for url in urls:
        relative(url, folder.url)  # raises if an index cannot name it
    index = IndexFile(storage, folder.url)
    old = old_index(index, folder.url, force)
    known = {shard.url: shard for shard in old.shards} if old else {}
    sizes = Folder(parent(urls[0]), storage).sizes(urls)
    gone = missing_shards(known, sizes, storage, force)
    stored = _StoredAttachments(storage, folder.url)
    shards = {url: stored.without_lost(s) for url, s in known.items() if url not in gone}

    if not force:
        stored.require_added(known.values())
    fresh = [url for url in urls if force or url not in known]
    sidecars = sidecar_urls(fresh, known, folder.url)
    tasks = []
    for url in urls:
        shard = shards.get(url)
        needed = [b for b in builders if force or not shard or _lacks(shard, b)]
        if old and shard and not force and lacks_counts(storage, shard, old.fields):
            needed = [b for b in builders if b in needed or b.name == RECORDED]
        if force or not shard or needed:
            tasks.append(IndexTask(url, sizes[url], sidecars[url], needed, shard, force))
    if not tasks and shards == known:
        return Indexed(folder.url, list(known.values()), kept=len(known), extended=0, resumed=0)
    journal = _take_journal(storage, folder.url, force)
    try:
        to_run = [task for task in tasks if not _was_finished(task, journal, stored)]
        with storage.together(folder.url):
            _run(to_run, journal, storage, jobs, ray, max_member_size, advance)
        names: dict[str, Any] = {}
        for task in tasks:
            outcome = journal.done[redact(task.url)]
            assert outcome.shard
            shards[task.url] = _with_attachments_of(task.known, outcome.shard)
            names.update(outcome.fields)
        for url, before in known.items():
            if url in shards and not set(_added(before)) <= set(shards[url].attachments):
                shards[url] = restore_added(storage, before, _bare(shards[url]), [*known.values()])
        facts = old or index_elsewhere(homes, folder.url, urls, storage)

        def indexed(now: Catalog | None) -> Catalog:
            listed = _merged(now, known, shards)
            fields = dict.fromkeys(now.fields or [] if now and set(listed) - set(fresh) else [])
            fields |= names
            listable = len(fields) <= _MAX_FIELDS and not (old and old.fields is None and not force)
            return _described(folder, listed, list(fields) if listable else None, now or facts)

        journal.save()
        if old or index.data is None:
            index.change(indexed)
        else:
            index.replace_by(indexed(None))
    except BaseException:
        journal.pause()
        raise
    update_sizes(storage, folder.url, set(map(basename, gone)))
    _delete_dropped(known, shards, storage)
    journal.claim.delete()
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
    index = IndexFile(storage, folder.url)
    refuse_mixed_splits(homes - {folder.url}, urls, storage)
    if old_index(index, folder.url, force):
        raise UsageError(f"{redact(folder.url)} has a full index already, with the counts in it.")
    if folder.index and not force:  # an earlier run's, perhaps for other shards
        urls = list(dict.fromkeys([*(shard.url for shard in folder.index.shards), *urls]))
    catalog = open_catalog(urls, storage)
    if uncounted := [shard.url for shard in catalog.shards if shard.samples is None]:
        raise UsageError(
            f"No file beside {redact(uncounted[0])} gives its number of samples. Run `wdsload "
            "index` without --counts-only, which reads the shards."
        )
    index.replace_by(replace(catalog, extra=COUNTS_ONLY, has_splits=_has_splits(folder, urls)))
    return Indexed(folder.url, list(catalog.shards), kept=0, extended=0, resumed=0)


def _take_journal(storage: Storage, folder: str, force: bool) -> Journal:
    """It only saves time, so one of another kind of run starts anew."""
    journal = Journal(storage, folder, join(join(folder, FOLDER), "index.journal"))
    if journal.identity != (identity := {"force": str(force)}):
        journal.start_anew(identity, "", appends=False)
    try:
        if journal.claim.is_running or not journal.take():
            raise journal.claim.lost()
    except ConflictError:
        raise
    except (DeniedError, UsageError) as error:
        raise UsageError(f"{error} For a read-only source, add --output FOLDER.") from None
    return journal


def _merged(
    now: Catalog | None, known: dict[str, Shard], ours: dict[str, Shard]
) -> dict[str, Shard]:
    """Our shards, with the shards and attachments that other writers have added since `known`."""
    listed = {}
    for shard in now.shards if now else ():
        before = known.get(shard.url)
        if own := ours.get(shard.url):
            added = set(shard.attachments) - set(before.attachments if before else ())
            if added and own.digest != shard.digest:
                raise ConflictError(f"Another program changed {redact(shard.url)} meanwhile.")
            listed[shard.url] = own.with_attachments(sorted(added))
        elif not before:
            listed[shard.url] = shard
    return listed | {url: shard for url, shard in ours.items() if url not in listed}


def _described(
    folder: Folder,
    shards: dict[str, Shard],
    fields: list[str] | None,
    facts: Catalog | None,
) -> Catalog:
    catalog = Catalog.of(list(shards.values()), fields=fields)
    catalog.has_splits = _has_splits(folder, list(shards))
    beside = set(map(basename, folder.shard_urls()))
    catalog.unlisted = sorted(beside - set(catalog.names))
    if facts:
        catalog.classes, catalog.extra = facts.classes, facts.extra
        catalog.shuffled = facts.shuffled and set(catalog.names) <= set(facts.names)
        if (
            facts.shuffled
            and not catalog.shuffled
            and catalog.names[: len(facts.names)] == facts.names
        ):
            catalog.extra = extra_of(facts) | {"shuffled": facts.shuffled_runs}
    return catalog


def _has_splits(folder: Folder, urls: list[str]) -> bool:
    """Whether a reader of the whole folder must first look at what its splits leave out."""
    splits = folder.splits
    return bool(
        splits
        and (splits.excluded_samples or list(splits.among(urls).values()) not in ([], [urls]))
    )


def _run(
    tasks: list[IndexTask],
    journal: Journal,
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
    with closing(run_tasks(work, tasks, backend, jobs, lambda n: advance(n, total))) as results:
        for number, result in results:
            if isinstance(result, list):
                problems[number] = result
            else:
                journal.record(redact(tasks[number].url), result)
    if problems:
        lines = (line for number in sorted(problems) for line in problems[number])
        raise DamageError("\n".join(["No index was written, because of these shards:", *lines]))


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

    def require_added(self, shards: Iterable[Shard]) -> None:
        if lost := [file for shard in shards for file in _added(shard) if not self.has(file)]:
            raise DamageError(
                f"{len(lost):,} file(s) of added columns are missing or cut short, such as "
                f"{redact(lost[0].url)}. The shards cannot give them again. Copy them back, or add "
                "--force to make their values null."
            )

    def without_lost(self, shard: Shard) -> Shard:
        return replace(shard, attachments=tuple(filter(self.has, shard.attachments)))


def _added(shard: Shard) -> list[Attachment]:
    return [file for file in shard.attachments if ADDED.fullmatch(file.name)]


def _bare(shard: Shard) -> Shard:
    return replace(shard, attachments=tuple(f for f in shard.attachments if f not in _added(shard)))


def _with_attachments_of(known: Shard | None, shard: Shard) -> Shard:
    """Those that were not made anew stay, unless the shard has changed."""
    kept = known.attachments if known and known.digest == shard.digest else ()
    return replace(shard, attachments=kept).with_attachments(shard.attachments)


def _lacks(shard: Shard, builder: type[Builder]) -> bool:
    attachment = shard.attachment(builder.name)
    return attachment is None or attachment.version < builder.version


def _was_finished(task: IndexTask, journal: Journal, stored: _StoredAttachments) -> bool:
    outcome = journal.done.get(redact(task.url))
    if not (shard := outcome and outcome.shard):
        return False
    return (
        shard.size == task.size
        and bool(shard.sidecar and shard.sidecar.url == task.sidecar_url)
        and (task.force or not task.known or task.known.digest == shard.digest)
        and all(map(stored.has, shard.attachments))
        and not any(_lacks(shard, builder) for builder in task.builders)
    )


def _delete_dropped(before: dict[str, Shard], after: dict[str, Shard], storage: Storage) -> None:
    """Deletes the stale files that can be made again. Added columns are a user's own work."""
    listed = {each.url for shard in after.values() for each in shard.attachments if each.size}
    for shard in before.values():
        for file in _bare(shard).attachments:
            if file.size and file.url not in listed:
                storage.delete(file.url)
