"""Writing samples one at a time, in the order given."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from wdsload.arguments import parse_size, whole_number
from wdsload.errors import SampleError, StorageError, UsageError
from wdsload.format import END_SIZE, Shard, ShardReader, TarShardWriter, sample_size
from wdsload.format.index_writing import ConflictError
from wdsload.packing.builders import builders_for
from wdsload.packing.destination import Destination, destination_url
from wdsload.packing.options import check_classes, extend_classes
from wdsload.packing.records import Outcome
from wdsload.packing.report import write_report
from wdsload.packing.samples import encode_sample, legal_key
from wdsload.storage import Storage, basename, join


class ShardWriter:
    """Writes samples to shards in the order given, and their index when it closes.

    If the `with` block raises or the process is killed, no index is written. The attribute
    `samples` says how many the dataset has so far. To shuffle them, use `pack`.

    dest             A folder or bucket prefix.
    shard_size       A shard ends before it would pass this size.
    shard_samples    The same, in samples.
    classes          The class names, in the order of their numbers.
    append           Adds to a dataset, or goes on after the whole shards of a stopped writer.
    overwrite        Replaces a dataset that is there.
    storage_options  Credentials and endpoints, as in docs/buckets.md.
    entry_points     Stores what makes crops of JPEGs faster.
    """

    def __init__(
        self,
        dest: str | os.PathLike[str],
        *,
        shard_size: int | str = "256MB",
        shard_samples: int | None = None,
        classes: Sequence[str] | None = None,
        append: bool = False,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        entry_points: bool = True,
    ) -> None:
        self._max_size = parse_size("shard_size", shard_size)
        self._max_samples = (
            None if shard_samples is None else whole_number("shard_samples", shard_samples)
        )
        self._storage = Storage(storage_options)
        self._builders = builders_for(entry_points)
        self._dest = Destination(
            self._storage, destination_url(dest), append=append, overwrite=overwrite
        )
        self._dest.check({}, resume=False)
        kept = self._dest.kept
        self._classes = extend_classes(kept, check_classes(classes), renumbers=False)
        self._adopted = self._dest.stopped_writers()
        self._dest.begin({})
        self.samples = sum(shard.samples or 0 for shard in self._earlier_shards())
        self._together = ExitStack()
        self._together.enter_context(self._storage.together(self._dest.url))
        self._stack = ExitStack()
        self._tar: TarShardWriter | None = None
        self._outcome = Outcome()
        self._keys: set[str] = set()  # in the open shard
        self._closed = False

    def write(self, sample: Mapping[str, Any]) -> None:
        """Adds a `sample`, which is a dict of fields. Without a `__key__`, it is numbered.

        A sample that is refused changes nothing, so the caller may go on with the next.
        """
        if self._closed:
            raise UsageError(f"The ShardWriter for {self._dest.where} is closed.")
        if not isinstance(sample, Mapping):
            raise UsageError(
                "A sample is a dict such as {'__key__': 'a', 'jpg': data, 'cls': 3}, "
                f"not a {type(sample).__name__}."
            )
        key = legal_key(sample.get("__key__", f"{self.samples:09d}"))
        if key in self._keys:
            raise UsageError(f"The key {key!r} was written before. Give each sample its own.")
        try:
            fields = encode_sample(sample)
        except SampleError as error:
            raise SampleError(f"Sample {key!r}: {error}") from error.__cause__
        if self._adopted and not (self._tar or self._dest.journal.done):
            self._drop_those_that_begin_with(key)
        try:
            self._add(key, fields)
        except (StorageError, ConflictError) as error:
            self._abort(error)  # the open shard has lost bytes, and must never be finished
            raise

    def close(self) -> None:
        """Finishes the last shard and writes the index. Leaving a `with` block does this."""
        if self._closed:
            return
        try:
            self._end_shard()
            write_report(self._storage, self._dest.url, [], keep_old=self._dest.journal.appends)
            self._dest.commit(self._classes, shuffled=False, extra={}, adopted=self._adopted)
        except BaseException as error:
            self._abort(error)
            raise
        self._closed = True
        with self._together:
            self._dest.tidy_up()

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is None:
            self.close()
        else:
            self._abort(error)

    def _earlier_shards(self) -> list[Shard]:
        whole = [done.shard for journal in self._adopted for done in journal.done.values()]
        return [*(self._dest.kept.shards if self._dest.kept else ()), *filter(None, whole)]

    def _drop_those_that_begin_with(self, key: str) -> None:
        """A program that is run again from its start must not store its samples twice."""
        for journal in list(self._adopted):
            first = next(iter(journal.done.values())).shard
            if first and ShardReader(self._storage).members(first, 0)[0] == key:
                self._adopted.remove(journal)
                self._dest.drop(journal)
        self.samples = sum(shard.samples or 0 for shard in self._earlier_shards())

    def _add(self, key: str, fields: dict[str, bytes]) -> None:
        size = sample_size(key, {name: len(data) for name, data in fields.items()})
        full = len(self._keys) == self._max_samples
        if self._tar and self._keys and (full or self._tar.size + size + END_SIZE > self._max_size):
            self._end_shard()
        if self._tar is None:
            journal = self._dest.journal
            url = join(self._dest.url, journal.name(len(journal.done)))
            self._tar = self._stack.enter_context(
                TarShardWriter(self._storage, url, self._builders)
            )
        self._tar.add(key, fields)
        self._keys.add(key)
        self.samples += 1
        for name in fields:
            self._outcome.fields[name] += 1

    def _end_shard(self) -> None:
        if self._tar and self._keys:
            self._stack.close()
            self._outcome.shard = self._tar.shard
            self._dest.journal.record(basename(self._tar.shard.url), self._outcome)
        elif self._tar:  # its only sample was refused
            self._stack.__exit__(UsageError, UsageError(), None)
        self._tar, self._outcome, self._keys = None, Outcome(), set()

    def _abort(self, error: BaseException) -> None:
        if not self._closed:
            self._closed = True
            self._stack.__exit__(type(error), error, error.__traceback__)
            self._dest.journal.pause()
            with suppress(StorageError):
                self._together.close()
