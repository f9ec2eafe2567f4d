"""Runs stages over a few samples, with timings, and errors that name the sample."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

from wdsload.errors import SampleError, StorageError, UsageError, WdsloadError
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
    rows = [row for row in rows if not isinstance(values[row], WdsloadError)]
    for stage in stages:
        started = perf_counter()
        stopped = False
        needs_values = not stage.only_rearranges and context.defers
        for row in rows:
            context.row = row
            try:
                value = resolve(values[row]) if needs_values else values[row]
                values[row] = value = stage(value, context)
                stopped = stopped or value is DROPPED
            except Exception as error:
                values[row] = blame(error, stage.name, stage.is_user_code, context.records[row])
                stopped = True
        if stopped:
            rows = [r for r in rows if not (values[r] is DROPPED or is_error(values[r]))]
        if stage.account:
            seconds = context.seconds
            seconds[stage.account] = seconds.get(stage.account, 0.0) + perf_counter() - started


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
    sample.pop("__entry_points__", None)  # only transform() needs them, and looks in the record
    return sample


def describe(error: Exception) -> str:
    if isinstance(error, WdsloadError):
        return str(error)
    return f"{type(error).__name__}: {str(error).rstrip('.')}."


def place_of(record: Any) -> str:
    key = record.get("__key__") if isinstance(record, dict) else None
    if isinstance(key, list) and key:
        return f"The batch that starts with sample {key[0]!r}"
    if isinstance(key, str):
        return f"{record.get('__url__', 'A shard')}, sample {key!r}"
    return "A value with no __key__"


def blame(error: Exception, stage: str, is_user_code: bool, record: Any) -> WdsloadError:
    """`error` as the error to raise or skip, with the sample and stage in its text."""
    kind: type[WdsloadError] = SampleError
    cause = describe(error)
    if "re-initialize CUDA in forked subprocess" in cause:
        kind = UsageError
        cause = (
            "it uses CUDA in a forked worker, which CUDA does not allow. Keep stages on the CPU "
            'and pass Loader(..., device="cuda"), or use threads: num_workers=0.'
        )
    elif isinstance(error, UsageError | StorageError):
        kind = UsageError if isinstance(error, UsageError) else StorageError
    elif is_user_code:
        cause += " Mend the function, or the sample."
    blamed = kind(f"{place_of(record)}, in {stage}: {cause}")
    while isinstance(error, SampleError) and isinstance(error.__cause__, Exception):
        error = error.__cause__
    blamed.__cause__ = error
    return blamed
