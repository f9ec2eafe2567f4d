"""The shards that `wdsload index` has finished, so that a run that was stopped can go on."""

import json
import time
from contextlib import suppress
from typing import NamedTuple

from wdsload.errors import StorageError, WdsloadError
from wdsload.format import Shard, shard_from_entry, shard_to_entry
from wdsload.format.attachments import FOLDER
from wdsload.storage import Storage, join

NAME = "index.journal"
_VERSION = 1
_SAVE_EVERY = 2.0  # seconds, at the least


class Finished(NamedTuple):
    shard: Shard
    fields: list[str]


class IndexJournal:
    """It only saves time, so one that cannot be read, or is of another kind of run, is ignored."""

    def __init__(self, storage: Storage, folder: str, force: bool) -> None:
        self.finished: dict[str, Finished] = {}
        self._storage = storage
        self._folder = folder
        self._url = join(join(folder, FOLDER), NAME)
        self._run = {"version": _VERSION, "force": force}
        self._exists = False
        self._due = time.monotonic() + _SAVE_EVERY
        with suppress(StorageError, ValueError, KeyError, TypeError, AttributeError):
            data = storage.read_all(self._url)
            self._exists = True
            document = json.loads(data)
            for entry in document["shards"] if document["run"] == self._run else ():
                shard = shard_from_entry(entry, folder)
                self.finished[shard.url] = Finished(shard, entry["fields"])

    def record(self, finished: Finished) -> None:
        self.finished[finished.shard.url] = finished
        if (started := time.monotonic()) >= self._due:
            self.save()
            # A long list takes long to save; keep that to a small share of the time.
            self._due = time.monotonic() + max(_SAVE_EVERY, 20 * (time.monotonic() - started))

    def save(self) -> None:
        entries = [
            shard_to_entry(shard, self._folder) | {"fields": fields}
            for shard, fields in self.finished.values()
        ]
        if entries:
            with suppress(WdsloadError), self._storage.create(self._url) as file:
                file.write(json.dumps({"run": self._run, "shards": entries}).encode())
                self._exists = True

    def delete(self) -> None:
        if self._exists:
            self._storage.delete(self._url)
