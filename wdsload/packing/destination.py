"""The folder or bucket prefix that receives one dataset.

New shards never take the name of one that the index lists, or that another writer's journal
claims. So writing the index is the one step that changes what readers see, and a job that stops
before it leaves the old dataset whole.
"""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from wdsload.errors import DamageError, UsageError
from wdsload.format import (
    INDEX_NAME,
    SIZES_NAME,
    Catalog,
    Shard,
    is_shard_name,
)
from wdsload.format import classes as class_lists
from wdsload.format.index_writing import ConflictError, IndexFile, update_sizes
from wdsload.packing.folder_files import FolderFiles, files_of
from wdsload.packing.hugging_face import CONFIG_NAME, write_config
from wdsload.packing.journal import Journal
from wdsload.packing.records import Outcome
from wdsload.storage import Storage, basename, is_local, is_pipe, join, local_path, redact

log = logging.getLogger("wdsload")


def destination_url(dest: Any) -> str:
    url = os.fsdecode(dest) if isinstance(dest, str | os.PathLike) else ""
    if not url or is_pipe(url):
        raise UsageError("The destination must be a folder or a bucket prefix, such as data/train.")
    if is_shard_name(basename(url)):
        raise UsageError(
            f"{redact(url)} names a shard. Name the folder for the shards, such as data/train."
        )
    if not is_local(url):
        return url
    path = os.path.abspath(os.path.expanduser(local_path(url)))
    if os.path.isfile(path):
        raise UsageError(f"{path} is a file. Name a folder for the shards.")
    return path


class Destination:
    """Looks at the folder when made, and changes nothing before `begin`."""

    journal: Journal  # after `begin`

    def __init__(self, storage: Storage, url: str, *, append: bool, overwrite: bool) -> None:
        if append and overwrite:
            raise UsageError("Choose one of --append and --overwrite (append=, overwrite=).")
        self.url = url
        self.where = redact(url)
        self._storage = storage
        self._append, self._overwrite = append, overwrite
        self._files = FolderFiles(storage, url)
        self._index = IndexFile(storage, url)
        self.old: Catalog | None = None
        with suppress(*([DamageError] if overwrite else [])):
            self.old = self._index.catalog
        self._listed = self._files.names_in(self.old)
        # A job that was killed between writing the index and tidying up is not unfinished.
        self._committed = [j for j in self._files.journals if self._listed & j.done.keys()]
        self.unfinished = [j for j in self._files.journals if j not in self._committed]
        for journal in self.unfinished:
            if journal.is_damaged and not overwrite:
                raise DamageError(
                    f"{redact(journal.claim.url)} is damaged. Pack again with --overwrite."
                )

    @property
    def holds_shards(self) -> bool:
        return self._index.data is not None or any(map(is_shard_name, self._files.sizes))

    @property
    def kept(self) -> Catalog | None:
        """The dataset that the new shards are added to."""
        return self.old if self.appends else None

    @property
    def appends(self) -> bool:
        stopped = [j for j in self.unfinished if j.identity and not j.claim.is_running]
        return self._append or (not self._overwrite and any(j.appends for j in stopped))

    def refuse_if_taken(self) -> None:
        """The check that needs no listing of the source."""
        if self._overwrite:
            return
        if not self._append and any(j.claim.is_running for j in self.unfinished):
            raise self.unfinished[0].claim.lost()
        if not self.holds_shards or (self._append and self._can_be_added_to()):
            return
        if any(journal.identity for journal in self.unfinished):
            return
        if self.unfinished and not self.old:
            raise UsageError(
                f"{self.where} holds the shards of a ShardWriter that has not finished. Go on "
                "after them with ShardWriter(..., append=True), or start again with --overwrite "
                "(overwrite=True)."
            )
        if self._append:
            raise UsageError(
                f"{self.where} has shards but no index to add to. Run `wdsload index` on it first."
            )
        raise UsageError(
            f"{self.where} already holds a dataset. Choose another folder, or say what to do: "
            "--append (append=True) or --overwrite (overwrite=True)."
        )

    def was_finished_by(self, job: str) -> bool:
        return bool(self.old and not self.unfinished and extra_of(self.old).get("job") == job)

    def check(self, identity: dict[str, str], resume: bool) -> None:
        """Refuses to mix this job's shards with another's."""
        self.refuse_if_taken()
        if own := self._own_journal(identity):
            if own.claim.is_running:
                raise own.claim.lost()
            return
        starts_again = self._overwrite or (self._append and self.old)
        for journal in self.unfinished:
            if journal.claim.is_running or (self._append and not (identity or journal.identity)):
                continue
            # What the earlier job was allowed to do to the old dataset, this one is not.
            at_stake = journal.done or self.old or self._files.unclaimed_shards()
            if (resume and journal.done) or (at_stake and not starts_again):
                changed = [n for n in identity if identity[n] != journal.identity.get(n)]
                again = "--append" if journal.appends and self.old else "--overwrite"
                raise UsageError(
                    f"{self.where} holds an unfinished job, and the "
                    f"{' and '.join(changed) or 'job'} changed since. Undo that to go on, or "
                    f"start again with {again} and no --resume."
                )

    def stopped_writers(self) -> list[Journal]:
        """The ShardWriters whose whole shards an appending one goes on after."""
        return [
            journal
            for journal in self.unfinished
            if self._append and not journal.identity and not journal.claim.is_running
            if journal.done and (journal.appends or not self.old)
        ]

    def begin(self, identity: dict[str, str]) -> None:
        """Goes on with the same job's journal, or claims names and starts afresh."""
        appends = self.appends
        for journal in self._committed:
            if not journal.claim.is_running and journal.take():
                self._files.tidy_up(journal)
        self._committed = []
        if own := self._own_journal(identity):
            if not own.take():
                raise own.claim.lost()
            own.done = {
                name: done for name, done in own.done.items() if self._files.has_whole(done.shard)
            }
            self.journal = own
            return
        for journal in self.unfinished:
            # What a ShardWriter wrote cannot be made again, so only --overwrite drops it.
            is_spare = self._overwrite or journal.identity or not journal.done
            if is_spare and journal.claim.has_stopped:
                self.drop(journal)
        self.journal = self._files.claim(identity, appends, self.old)

    def drop(self, journal: Journal) -> None:
        """Deletes an unfinished job's files."""
        if journal.done:
            log.warning("Dropping the shards of an unfinished job in %s.", self.where)
        journal.replaces = []
        if journal.take():
            self._files.tidy_up(journal)

    def abandon(self) -> None:
        """Deletes what this job has written here, if it has begun."""
        if hasattr(self, "journal"):
            self.journal.done = {}
            self.drop(self.journal)

    def outcomes(self) -> list[Outcome]:
        return [self.journal.done[self.journal.name(n)] for n in range(len(self.journal.done))]

    def shard_names(self) -> list[str]:
        """Those that the index lists in this folder."""
        return sorted(filter(is_shard_name, self._listed))

    def commit(
        self,
        classes: list[str] | None,
        shuffled: bool,
        extra: dict[str, Any],
        adopted: Sequence[Journal] = (),
        check_merge: Callable[[Catalog], None] = lambda now: None,
    ) -> None:
        """Writes the index. `check_merge` is given one that another writer has appended to."""
        journal = self.journal
        outcomes = [*(done for j in adopted for done in j.done.values()), *self.outcomes()]
        new = [outcome.shard for outcome in outcomes if outcome.shard]
        fields = {name for outcome in outcomes for name in outcome.fields}
        if not journal.appends:
            journal.replaces = self._files.of_dataset(self.old)
        journal.save()  # raises if another writer has taken over
        if self._index.data is not None or journal.replaces:
            # After a power cut the index must not list shards that never reached the disk.
            self._storage.sync(url for shard in new for url, size in files_of(shard) if size)

        def made(old: Catalog | None) -> Catalog:
            if old and len(old.shards) > (len(self.old.shards) if self.old else 0):
                if not class_lists.agree([old.classes or [], classes or []]):
                    raise ConflictError(
                        f"Another program added other classes to {self.where}. Run this again."
                    )
                check_merge(old)
            return _extended(old, new, fields, classes, shuffled, extra)

        if journal.appends:
            committed = self._index.change(made)
        else:
            committed = self._index.replace_by(made(None))
        self._listed = self._files.names_in(committed)
        self._committed = [journal, *adopted]
        if self._overwrite:  # they can no longer commit
            self._committed += [j for j in self._files.journals if j.claim.url != journal.claim.url]

    def tidy_up(self) -> None:
        """Deletes what the index no longer lists, and last the journal."""
        if self._committed:
            update_sizes(self._storage, self.url, {n for j in self._committed for n in j.replaces})
            write_config(self._storage, self.url, self._configured_shards)
        for journal in self._committed:
            is_own = journal is getattr(self, "journal", None)
            if is_own or (not journal.claim.is_running and journal.take()):
                self._files.tidy_up(journal)
        self._committed = []

    def remove(self) -> None:
        """Deletes the dataset, its index first."""
        self._storage.delete(join(self.url, INDEX_NAME))
        with self._storage.together(self.url):
            for name in [*self._files.of_dataset(self.old), SIZES_NAME, CONFIG_NAME]:
                self._files.delete(name)

    def _own_journal(self, identity: dict[str, str]) -> Journal | None:
        for journal in self.unfinished:
            same_kind = not self.old or journal.appends == self.appends
            if identity and identity == journal.identity and same_kind:
                journal.appends = self.appends
                return journal
        return None

    def _can_be_added_to(self) -> bool:
        return all(self.old.digests) if self.old else not self._files.unclaimed_shards()

    def _configured_shards(self) -> dict[str, Iterable[str]]:
        names = self._files.names_in(IndexFile(self._storage, self.url).catalog)
        return {"train": sorted(filter(is_shard_name, names))}


def extra_of(catalog: Catalog | None) -> dict[str, Any]:
    return catalog.extra if catalog and isinstance(catalog.extra, dict) else {}


def _extended(
    old: Catalog | None,
    new: list[Shard],
    fields: set[str],
    classes: list[str] | None,
    shuffled: bool,
    extra: dict[str, Any],
) -> Catalog:
    shards, unlisted = new, old.unlisted if old else ()
    if old:
        listed = {shard.url for shard in old.shards}
        new = [shard for shard in new if shard.url not in listed]
        shards, fields = [*old.shards, *new], fields.union(old.fields or ())
        classes = max(old.classes or [], classes or [], key=len) or None
        # Each part may be shuffled, but the parts are not mixed with each other.
        runs = old.shuffled_runs + [[len(old.shards), len(shards)]] * bool(shuffled and new)
        shuffled = old.shuffled and not new
        kept = {"splits": extra_of(old).get("splits"), "shuffled": not shuffled and runs}
        extra = {name: value for name, value in kept.items() if value} | extra
    return Catalog.of(
        shards,
        fields=sorted(fields),
        classes=classes if fields.intersection(class_lists.LABEL_FIELDS) else None,
        shuffled=shuffled,
        extra=extra or None,
        has_splits=bool(old and old.has_splits),
        unlisted=unlisted,
    )
