"""Keeping the keys of a dataset distinct."""

import numpy as np

from wdsload.errors import UsageError
from wdsload.format import Catalog, ShardReader
from wdsload.packing.layout import Integers, repeats
from wdsload.packing.listing import Listing, text_hash
from wdsload.storage import Storage


def rename_repeats(listing: Listing, numbers: Integers, allowed: bool) -> dict[int, str]:
    """What to add to each key that came before, by record number: "~2", "~3" and so on."""
    numbers = np.sort(numbers)
    hashes = np.asarray(listing.key_hashes)[numbers]
    repeated = repeats(hashes)
    if repeated and not allowed:
        first, second = map(listing.record, numbers[hashes == hashes[min(repeated)]][:2].tolist())
        raise UsageError(
            f"{first.origin} and {second.origin} both have the key {first.key!r}. Give each sample "
            "a key of its own, or none."
        )
    return {int(numbers[row]): f"~{times + 1}" for row, times in repeated.items()}


def refuse_known_keys(
    listing: Listing, numbers: Integers, kept: Catalog, storage: Storage, where: str
) -> None:
    """An append must not quietly hold the same samples twice."""
    hashes = np.asarray(listing.key_hashes)[numbers]
    ranked = np.sort(hashes)
    reader = ShardReader(storage)
    for shard in kept.shards if len(ranked) else ():
        old = np.fromiter(map(text_hash, reader.keys(shard)), np.uint64)
        known = old[ranked[np.searchsorted(ranked, old) % len(ranked)] == old]
        if len(known):
            record = listing.record(int(numbers[hashes == known[0]][0]))
            raise UsageError(
                f"{where} already has a sample with the key {record.key!r} ({record.origin}). "
                "Append only new samples. If these are new, tell them apart with --key-prefix."
            )
