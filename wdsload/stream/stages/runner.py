"""The one runner of stages, for a Loader, a Dataset and a MapDataset, and within packed()."""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from wdsload.errors import WdsloadError
from wdsload.format import Record, Table
from wdsload.stream.batch.batch import Batch, batches_of, by_fields
from wdsload.stream.batch.columns import Column, Fields
from wdsload.stream.stages.base import Stage
from wdsload.stream.work.context import Context, Executor, Tally, share
from wdsload.transforms.engine.context import UnlikeRowsError

_BYTES_EXPANDED_AT_ONCE = 32 << 20


class Runner:
    """For one step. A row that fails leaves its batch, and its error is kept under its place."""

    def __init__(self, executor: Executor, seed: int, tally: Tally | None = None) -> None:
        self.executor, self.seed, self.tally = executor, seed, tally or Tally()
        self.errors: dict[int, WdsloadError] = {}

    def start(self, records: Sequence[Any], items: Sequence[int]) -> list[Batch]:
        """Each of `records` is a Record, or the error that kept it from being read."""
        places: Sequence[int] = range(len(records))
        if not isinstance(records, Table) and set(map(type, records)) - {Record}:
            self.errors = {n: r for n, r in enumerate(records) if isinstance(r, WdsloadError)}
            places = [place for place in places if place not in self.errors]
            records, items = [records[n] for n in places], [items[n] for n in places]
        return batches_of(records, places, items) if records else []

    def run(
        self, stages: Sequence[Stage], batches: list[Batch], may_chunk: bool = True
    ) -> list[Batch]:
        for number, stage in enumerate(stages):
            if stage.reads_fields:
                batches = by_fields(batches)
            if (
                may_chunk
                and stage.may_expand
                and len(chunks := self._chunks(stage, batches)) > len(batches)
            ):
                rest = stages[number:]
                return [done for chunk in chunks for done in self.run(rest, [chunk], False)]
            batches = self._run_on_each(stage, batches)
        return batches

    def run_by_source(self, stages: Sequence[Sequence[Stage]], batches: list[Batch]) -> list[Batch]:
        """Runs on each sample of a mix the stages of the source that it came from."""
        if len(stages) == 1 or not any(stages):
            return self.run(stages[0], batches) if stages else batches
        groups: list[tuple[Sequence[Stage], Batch]] = []
        for batch in batches:
            rows: dict[int, list[int]] = {}
            for row, item in enumerate(batch.items):
                rows.setdefault(item % len(stages), []).append(row)
            groups += [(stages[source], batch.take(own)) for source, own in rows.items()]
        tasks = [partial(self.run, own, [batch]) for own, batch in groups]
        return self._gather(tasks, any(stage.is_user_code for own, _ in groups for stage in own))

    def context(self, batch: Batch, stage: str) -> Context:
        return Context(self.executor, self.tally, self.seed, batch, stage)

    def _run_on_each(self, stage: Stage, batches: Sequence[Batch]) -> list[Batch]:
        if len(batches) == 1:
            return self._run_stage(stage, batches[0])
        tasks = [partial(self._run_stage, stage, batch) for batch in batches]
        return self._gather(tasks, stage.is_user_code or stage.only_rearranges)

    def _run_stage(self, stage: Stage, batch: Batch) -> list[Batch]:
        context, timer = self.context(batch, stage.name), self.tally.time(stage.timer_name)
        result = None
        try:
            result = stage(batch, context)
        except CancelledError:
            raise
        except UnlikeRowsError:
            context.errors.clear()
        except Exception as error:
            for row in range(len(batch)):
                context.fail(row, error)
        finally:
            self.tally.time(timer)
        if result is None and not context.errors:
            return self._run_on_each(stage, [batch.take([row]) for row in range(len(batch))])
        self.errors.update({batch.places[row]: error for row, error in context.errors.items()})
        if result and context.errors:
            result = result.take([r for r, p in enumerate(result.places) if p not in self.errors])
        return [result] if result else []

    def _gather(self, tasks: Sequence[Any], in_order: bool) -> list[Batch]:
        results: list[list[Batch]] = [[] for _ in tasks]

        def run(number: int) -> None:
            results[number] = tasks[number]()

        if in_order and not self.executor.functions_on_threads:
            for number in range(len(tasks)):
                run(number)
        else:
            share([partial(run, number) for number in range(len(tasks))], self.executor, self.tally)
        return [batch for batches in results for batch in batches]

    def _chunks(self, stage: Stage, batches: Sequence[Batch]) -> list[Batch]:
        """Whole images that a later stage makes small must not all be in memory at once."""
        chunks, fewest = [], max(1, self.executor.pool.size)
        for batch in batches:
            encoded = _encoded_bytes(stage, batch) if len(batch) > fewest else 0
            size = max(fewest, len(batch) * _BYTES_EXPANDED_AT_ONCE // max(1, encoded))
            if size >= len(batch):
                chunks.append(batch)
            else:
                rows = range(len(batch))
                chunks += [batch.take(rows[start : start + size]) for start in rows[::size]]
        return chunks


def _encoded_bytes(stage: Stage, batch: Batch) -> int:
    columns = [batch.column]
    if isinstance(batch.column, Fields):
        columns = [column for name, column in batch.column.data.items() if stage.looks_at(name)]
    lists = (column.data for column in columns if type(column) is Column)
    return sum(len(value) for values in lists for value in values if type(value) is bytes)
