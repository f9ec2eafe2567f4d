"""The files by which an unfinished result of `precompute` says how far it is.

Its journal lists how many samples each shard is to have. Each finished shard has a receipt in
`.wdsload/`, so that ranks never write to the same file.
"""

import json
import re
from contextlib import suppress

from wdsload.storage import FOLDER, Storage, join

PLANNED = "precompute"  # in the journal
_RECEIPT = re.compile(r"shard-(\d+)\.receipt\.json")


def receipt_url(folder: str, shard: int) -> str:
    return join(join(folder, FOLDER), f"shard-{shard:06d}.receipt.json")


def finished_shards(storage: Storage, folder: str) -> set[int]:
    found = map(_RECEIPT.fullmatch, storage.names(join(folder, FOLDER)))
    return {int(match[1]) for match in found if match}


def describe_progress(storage: Storage, folder: str, journal: bytes) -> str | None:
    """None for the journal of another kind of writer."""
    with suppress(ValueError, LookupError, TypeError):
        planned = json.loads(journal)[PLANNED]
        done = [planned[shard] for shard in finished_shards(storage, folder)]
        return (
            f"{sum(done):,} of {sum(planned):,} samples ({len(done):,} of {len(planned):,} shards)"
        )
    return None
