"""Converting all the records first, for a map function that makes several samples of one.

Its samples then form a source of their own, which is shuffled and cut into shards like any other.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial

from wdsload.format.sample_batches import in_batches
from wdsload.packing.layout import Integers
from wdsload.packing.listing import Listing
from wdsload.packing.records import Bad, Record, size_of
from wdsload.packing.scheduler import by_position
from wdsload.packing.tasks import Prepared, TaskOptions, prepare, with_suffixes
from wdsload.processes import Backend, Tick, run_tasks

_RECORDS_IN_TASK = 8  # their samples are all in memory at once


class Expansion:
    def __init__(
        self, options: TaskOptions, runner: Backend, jobs: int, progress: Callable[[int], None]
    ) -> None:
        self.counts = Counter[str]()  # of the conversions' events
        self._options, self._runner, self._jobs = options, runner, jobs
        self._progress = progress

    def records(
        self, listing: Listing, splits: Mapping[str | None, Integers], suffixes: Mapping[int, str]
    ) -> Iterator[Record | Bad]:
        """Each sample stays in the split of the record that it came from."""
        done = 0
        for split, numbers in splits.items():
            records = with_suffixes(listing.in_pieces(numbers), by_position(suffixes, numbers))
            for result in self._in_order(in_batches(records, size_of, _RECORDS_IN_TASK)):
                done += 1
                self._progress(done)
                if isinstance(result, Bad):
                    yield result
                    continue
                self.counts.update(result.events)
                for key, fields in result.samples:
                    yield Record(
                        key, {**fields}, result.origin, split=split, columns=result.columns
                    )

    def _in_order(self, batches: Iterator[list[Record]]) -> Iterator[Prepared | Bad]:
        work = partial(_prepare, self._options)
        early: dict[int, list[Prepared | Bad]] = {}
        due = 0
        with closing(run_tasks(work, batches, self._runner, self._jobs)) as ended:
            for number, results in ended:
                early[number] = results
                while due in early:
                    yield from early.pop(due)
                    due += 1


def _prepare(options: TaskOptions, records: list[Record], tick: Tick) -> list[Prepared | Bad]:
    return prepare(options, records)
