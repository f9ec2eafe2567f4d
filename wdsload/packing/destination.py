"""The folder or bucket prefix that receives one dataset.

New shards never take the name of one that the index lists. So writing the index is the one step
that changes what readers see, and a job that stops before it leaves the old dataset whole.
"""

import csv
import glob
import io
import logging
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from wdsload.errors import DamageError, UsageError, WdsloadError
from wdsload.format import (
    INDEX_NAME,
    JOURNAL_NAME,
    Builder,
    Catalog,
    Shard,
    delete_unlisted_attachments,
    is_shard_name,
    read_index,
    sidecar_name,
    write_index,
)
from wdsload.format.attachments import FOLDER
from wdsload.packing.hugging_face import write_config
from wdsload.packing.journal import Journal, load_journal
from wdsload.packing.records import Bad, Outcome
from wdsload.storage import Storage, basename, is_local, is_pipe, join, local_path, parent, redact

REPORT_NAME = "wds-pack.skipped.csv"
_OUR_NAME = re.compile(r"(shard\d*)-(\d{6,})\.tar")
_SAVE_EVERY = 1.0  # seconds; Google Cloud Storage takes no more writes to one object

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
        self._files = {basename(entry.url): entry.size for entry in storage.list(url)}
        self._saved_at = -_SAVE_EVERY
        self.old: Catalog | None = None
        self.unfinished: Journal | None = None
        with suppress(*([DamageError] if overwrite else [])):
            if INDEX_NAME in self._files:
                self.old = read_index(storage, join(url, INDEX_NAME))
        with suppress(*([DamageError] if overwrite else [])):
            if JOURNAL_NAME in self._files:
                self.unfinished = load_journal(storage, url)
        old_shards = self.old.shards if self.old else []
        self._listed = {name for shard in old_shards for name in self._names_of(shard)}
        # Killed between writing the index and tidying up.
        self._committed = bool(self.unfinished and self._listed & self.unfinished.done.keys())

    @property
    def holds_shards(self) -> bool:
        return INDEX_NAME in self._files or any(map(is_shard_name, self._files))

    @property
    def kept(self) -> Catalog | None:
        """The dataset that the new shards are added to."""
        resumes_append = self.unfinished and self.unfinished.appends and not self._overwrite
        return self.old if self._append or resumes_append else None

    def inner_datasets(self) -> list[str]:
        folder = glob.escape(self.url) if is_local(self.url) else self.url
        indexes = self._storage.glob(join(join(folder, "*"), INDEX_NAME))
        return [basename(parent(url)) for url in indexes]

    def refuse_if_taken(self) -> None:
        """The check that needs no listing of the source."""
        if self._overwrite or not self.holds_shards:
            return
        if self._append and self.old and all(shard.sidecar for shard in self.old.shards):
            return
        if self.unfinished and not self._committed:
            if self.unfinished.identity:
                return
            if not self.old:
                raise UsageError(
                    f"{self.where} holds the shards of a ShardWriter that has not finished. Start "
                    "again with --overwrite (overwrite=True), or choose another folder."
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
        pending = self.unfinished and not self._committed
        return bool(self.old and not pending and self.old.extra == {"job": job})

    def check(self, identity: dict[str, str], resume: bool) -> None:
        """Refuses to mix this job's shards with another's."""
        self.refuse_if_taken()
        journal = self.unfinished
        if not journal or self._committed or self._goes_on(identity):
            return
        starts_again = self._overwrite or (self._append and self.old)
        # What the earlier job was allowed to do to the old dataset, this one is not.
        at_stake = journal.done or journal.replaces or self.old
        if (resume and journal.done) or (at_stake and not starts_again):
            changed = [name for name in identity if identity[name] != journal.identity.get(name)]
            again = "--append" if journal.appends else "--overwrite"
            raise UsageError(
                f"{self.where} holds an unfinished job, and the {' and '.join(changed) or 'job'} "
                f"changed since. Undo that to go on, or start again with {again} and no --resume."
            )

    def begin(self, identity: dict[str, str]) -> None:
        """Goes on with the same job's journal, or drops another's shards and starts afresh."""
        journal = self.unfinished
        if journal and self._committed:
            self.tidy_up()
        elif journal and self._goes_on(identity):
            self.journal = journal
            attachments = self._storage.list(join(self.url, FOLDER))
            sizes = self._files | {basename(entry.url): entry.size for entry in attachments}
            journal.done = {
                name: done
                for name, done in journal.done.items()
                if all(sizes.get(basename(url), 0) == size for url, size in _files_of(done.shard))
            }
            return
        elif journal:
            self._delete_shards_of(journal)
        taken = [match for name in self._files if (match := _OUR_NAME.fullmatch(name))]
        if self.kept:
            listed = [match for match in taken if match[0] in self._listed]
            stem = listed[-1][1] if listed else "shard"
            first = max((int(match[2]) + 1 for match in taken if match[1] == stem), default=0)
            self.journal = Journal(identity, stem, first, True, [])
        else:
            stems = (f"shard{number if number > 1 else ''}" for number in count(1))
            used = {match[1] for match in taken}
            stem = next(stem for stem in stems if stem not in used)
            # Beside an index, only what it lists is the dataset.
            shards = [] if self.old else list(filter(is_shard_name, self._files))
            old = self._listed | {*shards, *map(sidecar_name, shards)}
            self.journal = Journal(identity, stem, 0, False, sorted(old & self._files.keys()))
        self.journal.save(self._storage, self.url)

    def record(self, name: str, outcome: Outcome) -> None:
        self.journal.done[name] = outcome
        if time.monotonic() - self._saved_at >= _SAVE_EVERY:
            self.journal.save(self._storage, self.url)
            self._saved_at = time.monotonic()

    def pause(self) -> None:
        """Keeps what is done, after an error. That error may be a full disk, and comes first."""
        with suppress(WdsloadError):
            self.journal.save(self._storage, self.url)

    def outcomes(self) -> list[Outcome]:
        return [self.journal.done[self.journal.name(n)] for n in range(len(self.journal.done))]

    def shard_names(self) -> list[str]:
        """Those that the index lists in this folder."""
        return sorted(filter(is_shard_name, self._listed))

    def commit(
        self,
        classes: list[str] | None,
        shuffled: bool,
        job: str | None,
        builders: Sequence[type[Builder]],
    ) -> None:
        outcomes = self.outcomes()
        shards = [outcome.shard for outcome in outcomes if outcome.shard]
        fields = {name for outcome in outcomes for name in outcome.fields}
        if kept := self.kept:
            # Each part may be shuffled, but the parts are not mixed with each other.
            shuffled = not shards and kept.shuffled
            shards = [*kept.shards, *shards]
            fields.update(kept.fields or ())
        if INDEX_NAME in self._files or self.journal.replaces:
            self.journal.save(self._storage, self.url)  # so that `_committed` can tell
            # After a power cut the index must not list shards that never reached the disk.
            new = [outcome.shard for outcome in outcomes if outcome.shard]
            self._storage.sync(url for shard in new for url, size in _files_of(shard) if size)
        write_index(
            self._storage,
            self.url,
            shards,
            fields=sorted(fields),
            classes=classes if fields & {"cls", "labels.npy"} else None,
            shuffled=shuffled,
            extra=job and {"job": job},
            attachments=kept.attachments if kept else (),
            builders=builders,
        )
        self._listed = {name for shard in shards for name in self._names_of(shard)}
        self.unfinished = self.journal

    def tidy_up(self) -> None:
        """Deletes what the index no longer lists, and last the journal."""
        if self.unfinished:
            write_config(self._storage, self.url, {"train": self.shard_names()})
            if self.unfinished.replaces:
                self._storage.sync([join(self.url, INDEX_NAME)])
            for name in self.unfinished.replaces:
                if name in self._files and name not in self._listed:
                    self._delete(name)
            delete_unlisted_attachments(self._storage, self.url)
            self._delete(JOURNAL_NAME)
            self.unfinished = None

    def write_report(self, skipped: list[Bad], keep_old: bool) -> str | None:
        url = join(self.url, REPORT_NAME)
        old = self._storage.read_all(url) if keep_old and REPORT_NAME in self._files else b""
        if not skipped:
            if not old and REPORT_NAME in self._files:
                self._delete(REPORT_NAME)
            return None
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(skipped)
        new = text.getvalue().encode("utf-8", "backslashreplace")
        with self._storage.create(url) as file:
            file.write((old.removesuffix(new) or b"sample,reason\n") + new)
        return redact(url)

    def _goes_on(self, identity: dict[str, str]) -> bool:
        journal = self.unfinished
        return bool(
            journal
            and identity == journal.identity
            and identity
            and journal.appends == (self.kept is not None)
        )

    def _delete_shards_of(self, journal: Journal) -> None:
        if journal.done:
            log.warning("Dropping the shards of an unfinished job in %s.", self.where)
        for name in list(self._files):
            match = _OUR_NAME.fullmatch(name)
            ours = match and match[1] == journal.stem and int(match[2]) >= journal.first
            if ours and name not in self._listed:
                self._delete(sidecar_name(name))
                self._delete(name)

    def _names_of(self, shard: Shard) -> list[str]:
        """Its files in this folder. An index may list shards elsewhere, which are not ours."""
        urls = [shard.url, *([shard.sidecar.url] if shard.sidecar else [])]
        return [basename(url) for url in urls if join(self.url, basename(url)) == url]

    def _delete(self, name: str) -> None:
        self._storage.delete(join(self.url, name))
        self._files.pop(name, None)


def _files_of(shard: Shard | None) -> list[tuple[str, int | None]]:
    """The URL and size of a shard and of each file beside it. One of size 0 is not stored."""
    if shard is None or shard.sidecar is None:
        return []
    files = [(shard.url, shard.size), (shard.sidecar.url, shard.sidecar.size)]
    return files + [(attachment.url, attachment.size) for attachment in shard.attachments]
