"""Reads one existing shard, and writes its sidecar and attachments."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from wdsload.commands.split_keys import SplitKeys
from wdsload.errors import DamageError
from wdsload.format import Builder, Shard
from wdsload.format.attachments import attach
from wdsload.format.sample_batches import in_batches
from wdsload.format.shard import fields_of
from wdsload.format.sidecar import SidecarBuilder
from wdsload.format.tar.parser import TarReader
from wdsload.packing.records import Outcome
from wdsload.processes import Tick
from wdsload.storage import Storage, redact


class IndexTask(NamedTuple):
    url: str
    size: int
    sidecar_url: str
    builders: list[type[Builder]]
    known: Shard | None  # as the index has it
    force: bool  # whether it may differ from that


def index_shard(
    storage: Storage, max_member_size: int, task: IndexTask, tick: Tick
) -> Outcome | list[str]:
    """The shard as it is to be listed, or what is wrong with it."""
    where = redact(task.url)
    sidecar, split = SidecarBuilder(), SplitKeys()
    builders = [builder() for builder in task.builders]
    names: dict[str, int] = {}
    places: list[tuple[int, bytes]] = []  # of the latest sample's members
    try:
        with closing(storage.stream(task.url, size=task.size)) as chunks:
            tar = TarReader(_reporting(chunks, tick), where, max_member_size)
            placed = ((sample, fields_of(sample), [*places]) for sample in tar.samples(places))
            for batch in in_batches(placed, lambda each: sum(map(len, each[1].values()))):
                samples = [(sample["__key__"], fields) for sample, fields, _ in batch]
                members = [place for _, _, own in batch for place in own]
                sidecar.add(samples, *zip(*members, strict=True))
                for builder in builders:
                    builder.add(samples)
                for sample, fields, _ in batch:
                    split.add(sample)
                    names |= dict.fromkeys(fields, 1)
    except DamageError as error:
        return [str(error)]
    if split.keys:
        return split.complaints(where)

    data, ref = sidecar.finish(task.sidecar_url)
    shard = Shard(task.url, sidecar.samples, task.size, ref, tar.inflated_size)
    if task.known and task.known.digest != shard.digest and not task.force:
        return [
            f"{where} has changed since it was indexed; `wdsload verify` shows where. Copy it "
            "again or, if it was changed on purpose, add --force."
        ]
    if task.force or not task.known:
        with storage.create(ref.url) as file:
            file.write(data)
    return Outcome(attach(storage, shard, builders), Counter(names))


def _reporting(chunks: Iterator[bytes], tick: Tick) -> Iterator[bytes]:
    for chunk in chunks:
        tick(len(chunk))
        yield chunk
