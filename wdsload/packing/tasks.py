"""Writing one shard. Its bytes depend on the task alone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from wdsload.errors import SampleError
from wdsload.format import Builder, TarShardWriter
from wdsload.packing.carried_columns import CarriedColumns
from wdsload.packing.convert import Conversions, convert
from wdsload.packing.listing import thaw
from wdsload.packing.records import Bad, Outcome, read_file
from wdsload.processes import Tick
from wdsload.storage import Storage
from wdsload.threads import Pool

Samples = list[tuple[str, dict[str, bytes]]]
Prepared = tuple[Samples | Bad, list[str], bytes]  # with its events, and its record's columns

_RUN_BYTES, _RUN_RECORDS = 1 << 20, 64


@dataclass(frozen=True)
class TaskOptions:
    """What all the tasks of a job share."""

    conversions: Conversions
    class_numbers: Mapping[str, int]
    skip_bad: bool
    storage: Storage
    builders: Sequence[type[Builder]]  # of the files beside each shard
    keeps_keys: bool  # a map function may not rename, drop or multiply samples


@dataclass(frozen=True)
class ShardTask:
    url: str
    records: Iterable[bytes]  # frozen, in the order of writing
    suffixes: Mapping[int, str]  # by position, for keys that came before
    threads: int  # to convert on; 0 for the task's own


def run_task(options: TaskOptions, task: ShardTask, tick: Tick) -> Outcome:
    """`tick` is called for each record, and may raise to stop the task."""
    outcome = Outcome()
    items = ((frozen, task.suffixes.get(row, "")) for row, frozen in enumerate(task.records))
    writer = None
    carried = CarriedColumns()
    with ExitStack() as stack:
        work = partial(prepare, options)
        pool = stack.enter_context(Pool(task.threads, "convert"))
        results = pool.map(work, items, 2 * task.threads) if task.threads else map(work, items)
        for samples, events, columns in (
            results if options.conversions.computes else _in_runs(results)
        ):
            if isinstance(samples, Bad):
                outcome.skipped.append(samples)
            else:
                for event in events:
                    outcome.counts[event] += 1
                for key, fields in samples:
                    writer = writer or stack.enter_context(
                        TarShardWriter(options.storage, task.url, options.builders)
                    )
                    writer.add(key, fields)
                    carried.add(key, columns)
                    for name in fields:
                        outcome.fields[name] += 1
            tick(1)
    outcome.shard = carried.attach(options.storage, writer.shard) if writer else None
    return outcome


def prepare(options: TaskOptions, item: tuple[bytes, str]) -> Prepared:
    """Reads and converts a frozen record, and adds a suffix to its key."""
    record = thaw(item[0])
    events: list[str] = []
    try:
        fields = {
            name: value if isinstance(value, bytes) else read_file(value)
            for name, value in record.fields.items()
        }
        if record.label is not None:
            fields["cls"] = b"%d" % options.class_numbers[record.label]
        key = f"{record.key}{item[1]}"
        samples = convert(key, fields, options.conversions, events)
        if options.keeps_keys and [own for own, _ in samples] != [key]:
            raise SampleError(
                "with --like, the map function must return one sample of the same key"
            )
        return samples, events, record.columns
    except SampleError as error:
        bad = Bad(record.origin, str(error))
        if not options.skip_bad:
            raise bad.error() from error.__cause__
        return bad, events, b""


def _in_runs(results: Iterable[Prepared]) -> Iterator[Prepared]:
    """Reads a few records before any is written, so that each step's code stays in cache."""
    run: list[Prepared] = []
    size = 0
    for result in results:
        run.append(result)
        for _, fields in () if isinstance(result[0], Bad) else result[0]:
            size += sum(map(len, fields.values()))
        if size >= _RUN_BYTES or len(run) == _RUN_RECORDS:
            yield from run
            run, size = [], 0
    yield from run
