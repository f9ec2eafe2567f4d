"""The shards that a writer has finished, so that it can go on after a kill.

It is also the writer's claim to its file names, and marks a folder with no index as unfinished.
"""

import time
from collections import Counter
from contextlib import suppress
from typing import Any

from wdsload.errors import UsageError, WdsloadError
from wdsload.format import shard_from_entry, shard_to_entry
from wdsload.format.claims import Claim
from wdsload.packing.records import Bad, Outcome
from wdsload.storage import Storage, is_local, redact
from wdsload.storage.urls import scheme

VERSION = 1

_SAVE_EVERY = 1.0  # seconds; Google Cloud Storage takes no more writes to one object
_SAVE_EVERY_ON_HUB = 300.0  # where each save is a commit
_FEW = 100  # shards; a longer list is saved less often, to keep that a small share of the time


class Journal:
    def __init__(self, storage: Storage, folder: str, url: str) -> None:
        self.claim = Claim(storage, url)
        self._folder = folder
        self._due = 0.0
        self.is_damaged = False
        self.start_anew({}, "", appends=False)
        if self.claim.exists:
            try:
                self._load(self.claim.content)
            except (ValueError, KeyError, TypeError, AttributeError):
                self.start_anew({}, "", appends=False)
                self.is_damaged = True
        if self.claim.content.get("version", 0) > VERSION:
            raise UsageError(f"{redact(url)} was written by a newer wdsload. Upgrade to go on.")

    def start_anew(self, identity: dict[str, str], stem: str, appends: bool) -> None:
        self.identity = identity  # hashes of what decides the bytes; empty for a ShardWriter
        self.stem = stem  # of the new shards' names
        self.first = 0  # the first new shard's number
        self.appends = appends
        self.replaces: list[str] = []  # files to delete once the new index is in place
        self.done: dict[str, Outcome] = {}  # by shard name

    def name(self, number: int) -> str:
        return f"{self.stem}-{self.first + number:06d}.tar"

    def take(self) -> bool:
        return self.claim.take(self._content())

    def record(self, name: str, outcome: Outcome) -> None:
        self.done[name] = outcome
        if (started := time.monotonic()) >= self._due:
            self.save()
            wait = 20 * (time.monotonic() - started) if len(self.done) > _FEW else 0.0
            if scheme(self._folder) == "hf":
                wait = _SAVE_EVERY_ON_HUB
            elif self.identity and not is_local(self._folder):  # such a job can redo a shard
                wait = max(wait, _SAVE_EVERY)
            self._due = time.monotonic() + wait

    def save(self) -> None:
        self.claim.save(self._content())

    def pause(self) -> None:
        """Keeps what is done, after an error. That error may be a full disk, and comes first."""
        with suppress(WdsloadError):
            self.claim.pause(self._content())

    def _content(self) -> dict[str, Any]:
        done = {
            name: {
                "shard": outcome.shard and shard_to_entry(outcome.shard, self._folder),
                "fields": dict(outcome.fields),
                "counts": dict(outcome.counts),
                "skipped": outcome.skipped,
            }
            for name, outcome in self.done.items()
        }
        names = ("identity", "stem", "first", "appends", "replaces")
        return {"version": VERSION, **{name: getattr(self, name) for name in names}, "done": done}

    def _load(self, content: dict[str, Any]) -> None:
        self.start_anew(content["identity"], content["stem"], content["appends"])
        self.first, self.replaces = content["first"], content["replaces"]
        for name, entry in content["done"].items():
            self.done[name] = Outcome(
                entry["shard"] and shard_from_entry(entry["shard"], self._folder),
                Counter(entry["fields"]),
                Counter(entry["counts"]),
                [Bad(*bad) for bad in entry["skipped"]],
            )
