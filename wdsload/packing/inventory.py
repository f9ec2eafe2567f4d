"""Going through a source once: its records into the listing, and what is learnt on the way."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from wdsload.errors import SampleError, UsageError
from wdsload.format import Catalog, ShardReader
from wdsload.packing.layout import Integers, assign_splits, repeats
from wdsload.packing.like import Template
from wdsload.packing.listing import Listing, text_hash
from wdsload.packing.records import Bad, Record, RecordSource
from wdsload.packing.remedies import SUGGESTION, describe_faults
from wdsload.packing.samples import legal_key
from wdsload.storage import Storage


@dataclass
class Inventory:
    splits: list[Integers] = field(default_factory=list)  # record numbers, in the order of writing
    fields: Counter[str] = field(default_factory=Counter)
    labels: set[str] = field(default_factory=set)
    skipped: list[Bad] = field(default_factory=list)

    def classes(self, given: list[str] | None) -> list[str] | None:
        if given is None:
            return sorted(self.labels) or None
        if unknown := sorted(self.labels.difference(given)):
            raise UsageError(f"The label {unknown[0]!r} is not among the classes. Add it.")
        return given


def take_inventory(
    source: RecordSource,
    listing: Listing,
    *,
    splits: list[str],
    shares: Mapping[str, float],
    seed: int,
    key_prefix: str,
    first_number: int,
    skip_bad: bool,
    template: Template | None,
    progress: Callable[[int], None],
) -> Inventory:
    found = Inventory()
    sides = array("Q")  # the hash of each sample's group, or the position of its own split

    for seen, record in enumerate(_with_all_faults(source, found.skipped, skip_bad)):
        if isinstance(record, Bad):
            found.skipped.append(record)
            continue
        number = len(listing)
        key = record.key or f"{seen if template else first_number + number:09d}"
        stored, position = legal_key(key_prefix + key) if key_prefix else key, None
        if template:
            try:
                stored, position = template.place(stored)
            except SampleError as error:
                found.skipped.append(Bad(record.origin, str(error)))
                continue
        listing.add(record, stored, position)
        for name in record.fields:
            found.fields[name] += 1
        if record.label is not None:
            found.labels.add(record.label)
            found.fields["cls"] += 1
        if shares:
            sides.append(text_hash(key if record.group is None else record.group, seed))
        elif record.split is not None:
            sides.append(splits.index(record.split))
        if number % 256 == 0:
            progress(number)
    listing.flush()
    if not len(listing):
        first = f" The first bad one was {': '.join(found.skipped[0])}." if found.skipped else ""
        raise UsageError(
            f"No samples were found in {source.description[0]}.{first} Check the source."
        )

    if template:
        found.skipped += template.missing(allowed=skip_bad)
    order = listing.order()
    if not splits:
        found.splits = [order]
        return found
    side_of = assign_splits(np.asarray(sides), shares) if shares else np.asarray(sides)
    found.splits = [order[side_of[order] == position] for position in range(len(splits))]
    for name, numbers in zip(splits, found.splits, strict=True):
        if not len(numbers):
            raise UsageError(f"The split {name} has no samples. Pack the others one by one.")
    return found


def _with_all_faults(
    source: RecordSource, bad: list[Bad], skip_bad: bool
) -> Iterator[Record | Bad]:
    """The records. After the last, one error names all that have been put in `bad`."""
    try:
        yield from source.records
    except UsageError as error:
        if bad and not skip_bad:
            error.args = (f"{describe_faults(bad)}\n{error}",)
        raise
    if bad and not skip_bad:
        raise SampleError(describe_faults(bad))
    bad[:] = [Bad(origin, SUGGESTION.sub("", reason)) for origin, reason in bad]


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
