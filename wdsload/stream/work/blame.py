"""Turns any exception in a stage into an error that names the sample.

It also decides whether the sample is to blame, and so whether `on_error="skip"` may pass over it.
"""

import traceback
from typing import Any

from wdsload.errors import SampleError, StorageError, UsageError, WdsloadError
from wdsload.format import Record


class MissingFieldError(SampleError):
    """More often a misspelt name than a bad sample, so nobody should be advised to skip it."""


class OriginalTraceback(Exception):
    """A traceback as text. The real one would keep the failed calls' variables alive."""


def with_sample_context(
    error: Exception, stage: str, is_user_code: bool, record: Any
) -> WdsloadError:
    """`error` as the error to raise or skip, with the sample and stage in its text."""
    original = error
    while isinstance(original, WdsloadError) and isinstance(original.__cause__, Exception):
        original = original.__cause__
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
    elif isinstance(original, ImportError):
        kind = UsageError
        cause = f"{describe(original)} Install the package that is missing."
    elif _is_out_of_memory(original):
        kind = WdsloadError
        cause = (
            f"the process ran out of memory ({describe(original)}) Use a smaller shuffle buffer, "
            "smaller batches or fewer threads."
        )
    elif isinstance(error, MissingFieldError):
        kind = MissingFieldError
    elif is_user_code:
        cause += " Fix the function, or the sample that it failed on."
    blamed = kind(f"{place_of(record)}, in {stage}: {cause}")
    blamed.__cause__ = _without_frames(original)
    return blamed


def describe(error: Exception) -> str:
    if isinstance(error, WdsloadError):
        return str(error)
    return f"{type(error).__name__}: {str(error).rstrip('.')}."


def place_of(record: Any) -> str:
    key = record.get("__key__") if isinstance(record, Record) else None
    if isinstance(key, list) and key:
        return f"The batch that starts with sample {key[0]!r}"
    if isinstance(key, str):
        return f"{record.get('__url__') or 'A shard'}, sample {key!r}"
    return "A value with no __key__"


def _is_out_of_memory(error: Exception) -> bool:
    # torch reports it as a RuntimeError.
    return isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error)


def _without_frames(error: Exception) -> Exception:
    if error.__traceback__ is not None:
        text = "".join(traceback.format_exception(error))
        error.__traceback__ = error.__context__ = None
        error.__cause__ = OriginalTraceback(f"\n{text}")
    if isinstance(error, AttributeError):
        error.obj = None
    return error
