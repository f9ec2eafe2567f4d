"""The file that marks a destination as unfinished, and lets the job go on after a kill."""

import json
from collections import Counter
from dataclasses import dataclass, field

from wdsload.errors import DamageError, NotFoundError, UsageError
from wdsload.format import JOURNAL_NAME, shard_from_entry, shard_to_entry
from wdsload.packing.records import Bad, Outcome
from wdsload.storage import Storage, join, redact

VERSION = 1


@dataclass
class Journal:
    identity: dict[str, str]  # hashes of what decides the bytes; empty for a ShardWriter
    stem: str  # of the new shards' names
    first: int  # the first new shard's number
    appends: bool
    replaces: list[str]  # names of files to delete once the new index is in place
    done: dict[str, Outcome] = field(default_factory=dict)  # by shard name

    def name(self, number: int) -> str:
        return f"{self.stem}-{self.first + number:06d}.tar"

    def save(self, storage: Storage, folder: str) -> None:
        done = {
            name: {
                "shard": outcome.shard and shard_to_entry(outcome.shard, folder),
                "fields": dict(outcome.fields),
                "counts": dict(outcome.counts),
                "skipped": outcome.skipped,
            }
            for name, outcome in self.done.items()
        }
        with storage.create(join(folder, JOURNAL_NAME)) as file:
            file.write(json.dumps({"version": VERSION, **vars(self), "done": done}).encode())


def load_journal(storage: Storage, folder: str) -> Journal | None:
    url = join(folder, JOURNAL_NAME)
    try:
        document = json.loads(storage.read_all(url))
        if document.pop("version") > VERSION:
            raise UsageError(f"{redact(url)} was written by a newer wdsload. Upgrade to go on.")
        document["done"] = {
            name: Outcome(
                entry["shard"] and shard_from_entry(entry["shard"], folder),
                Counter(entry["fields"]),
                Counter(entry["counts"]),
                [Bad(*bad) for bad in entry["skipped"]],
            )
            for name, entry in document["done"].items()
        }
        return Journal(**document)
    except NotFoundError:
        return None
    except UsageError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DamageError(f"{redact(url)} is damaged. Pack again with --overwrite.") from None
