"""Writing one shard. Its bytes depend on the task alone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from wdsload import kernel
from wdsload.errors import SampleError, WdsloadError
from wdsload.format import Builder, TarShardWriter
from wdsload.format.sample_batches import in_batches
from wdsload.packing.carried_columns import CarriedColumns
from wdsload.packing.convert import Conversions, convert
from wdsload.packing.listing import thaw
from wdsload.packing.records import Bad, Outcome, Record, read_file, size_of
from wdsload.processes import Tick
from wdsload.storage import Storage
from wdsload.threads import Pool


@dataclass(frozen=True)
class TaskOptions:
    """What all the tasks of a job share."""

    conversions: Conversions | None  # None if the records have been converted
    class_numbers: Mapping[str, int]
    skip_bad: bool
    storage: Storage
    builders: Sequence[type[Builder]]  # of the files beside each shard
    keeps_keys: bool  # a map function may not rename, drop or multiply samples

    @property
    def computes(self) -> bool:
        return self.conversions is not None and self.conversions.computes


@dataclass(frozen=True)
class ShardTask:
    url: str
    records: Iterable[bytes]  # frozen, in the order of writing
    suffixes: Mapping[int, str]  # by position, for keys that came before
    threads: int  # to convert on; 0 for the task's own


class Prepared(NamedTuple):
    """What one record became."""

    samples: list[tuple[str, dict[str, bytes]]]
    events: list[str]
    origin: str
    columns: bytes


class SeveralSamplesError(WdsloadError):
    """A record became several samples, so the shards as they were laid out do not hold."""


def run_task(options: TaskOptions, task: ShardTask, tick: Tick) -> Outcome:
    """`tick` is called for each batch of records, and may raise to stop the task."""
    outcome, carried, writer = Outcome(), CarriedColumns(), None
    records = with_suffixes(task.records, task.suffixes)
    batches = in_batches(records, size_of, 1) if options.computes else in_batches(records, size_of)
    with ExitStack() as stack:
        pool = stack.enter_context(Pool(task.threads, "convert"))
        for results in pool.map(partial(prepare, options), batches, 2 * task.threads):
            names: list[str] = []
            for result in results:
                if isinstance(result, Bad):
                    outcome.skipped.append(result)
                    continue
                if len(result.samples) > 1:
                    raise SeveralSamplesError
                for event in result.events:
                    outcome.counts[event] += 1
                for key, fields in result.samples:
                    writer = writer or stack.enter_context(
                        TarShardWriter(options.storage, task.url, options.builders)
                    )
                    writer.add(key, fields)
                    carried.add(key, result.columns)
                    names += fields
            outcome.fields.update(names)
            tick(len(results))
    outcome.shard = carried.attach(options.storage, writer.shard) if writer else None
    return outcome


def with_suffixes(frozen: Iterable[bytes], suffixes: Mapping[int, str]) -> Iterator[Record]:
    """Thaws the records, and adds to the keys at these positions."""
    for position, record in enumerate(map(thaw, frozen)):
        if position in suffixes:
            record = record._replace(key=f"{record.key}{suffixes[position]}")
        yield record


def prepare(options: TaskOptions, records: list[Record]) -> list[Prepared | Bad]:
    """Reads and converts the records. Unless bad ones are skipped, the first is an error."""
    results: list[Prepared | Bad] = []
    files = [v for record in records for v in record.fields.values() if isinstance(v, tuple)]
    paths, sizes = [file[0] for file in files], [file[1] for file in files]
    contents = dict(zip(files, kernel.read_files(paths, sizes), strict=True))
    for record in records:
        try:
            # `read_file` says what is wrong with a file that the kernel did not read.
            fields = {
                name: value if isinstance(value, bytes) else contents[value] or read_file(value)
                for name, value in record.fields.items()
            }
            results.append(_converted(options, record, fields))
        except SampleError as error:
            bad = Bad(record.origin, str(error))
            if not options.skip_bad:
                raise bad.error() from error.__cause__
            results.append(bad)
    return results


def _converted(options: TaskOptions, record: Record, fields: dict[str, bytes]) -> Prepared:
    key = str(record.key)
    if record.label is not None:
        fields["cls"] = b"%d" % options.class_numbers[record.label]
    samples = [(key, fields)]
    events: list[str] = []
    if options.conversions:
        samples = convert(key, fields, options.conversions, events)
    if options.keeps_keys and [own for own, _ in samples] != [key]:
        raise SampleError("with --like, the map function must return one sample of the same key")
    return Prepared(samples, events, record.origin, record.columns)
