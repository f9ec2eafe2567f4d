"""Runs stages over some rows of a batch, and times them."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

from wdsload.errors import WdsloadError
from wdsload.format import ENTRY_POINTS
from wdsload.stream.stages.base import Context, Stage
from wdsload.stream.stages.deferred import resolve

DROPPED = object()  # what select() turns a sample into


def run_stages(
    stages: Sequence[Stage],
    values: list[Any],
    rows: Sequence[int],
    context: Context,
) -> None:
    """Replaces `values[row]` by its result, or by the error that stopped it.

    It goes a stage at a time, so that timing costs two clock reads a stage, not a sample.
    """
    try:
        for stage in stages:
            context.stage = stage
            if stage.is_user_code and context.slots:
                context.slots.met_user_code = True
            started = perf_counter()
            if context.defers and not stage.only_rearranges:
                _RESOLVE.run(values, _still_good(values, rows), context)
            rows = _still_good(values, rows)
            stage.run(values, rows, context)
            if stage.account:
                seconds = context.seconds
                seconds[stage.account] = seconds.get(stage.account, 0.0) + perf_counter() - started
    finally:
        context.stage = None


def _still_good(values: list[Any], rows: Sequence[int]) -> list[int]:
    return [r for r in rows if not (values[r] is DROPPED or isinstance(values[r], WdsloadError))]


class _Resolve(Stage):
    name = "Normalize"

    def __call__(self, value: Any, context: Context) -> Any:
        return resolve(value)


_RESOLVE = _Resolve()


def run_own_stages(
    stages_by_source: Sequence[Sequence[Stage]],
    values: list[Any],
    rows: Sequence[int],
    context: Context,
) -> None:
    """Runs on each sample of a mix the stages of the source that it came from."""
    for number, stages in enumerate(stages_by_source):
        if stages:
            own = [row for row in rows if context.items[row] % len(stages_by_source) == number]
            run_stages(stages, values, own, context)


def is_error(value: Any) -> bool:
    return isinstance(value, WdsloadError)


def working_copy(record: Any) -> Any:
    """Stages change dicts in place, and a record may be emitted again."""
    if type(record) is not dict:
        return record
    sample = dict(record)
    sample.pop(ENTRY_POINTS, None)  # only transform() needs them, and looks in the record
    return sample
