"""The one boundary through which errors leave decoders and conversions."""

import importlib
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from wdsload.errors import SampleError, StorageError, UsageError, WdsloadError


def field_error(field: str, error: Exception) -> WdsloadError:
    """What to raise for an `error` in the work on one field. The caller adds the sample's name.

    A missing package is a UsageError, which is never skipped: the sample is not at fault.
    """
    _free_locals(error)
    named: WdsloadError
    if isinstance(error, ImportError):
        named = UsageError(f"field {field!r}: it needs a package that does not import: {error}.")
    elif isinstance(error, WdsloadError):
        kinds = (kind for kind in (UsageError, StorageError) if isinstance(error, kind))
        named = next(kinds, SampleError)(f"field {field!r}: {error}")
    else:
        named = SampleError(f"field {field!r}: {type(error).__name__}: {str(error).rstrip('.')}.")
    named.__cause__ = error
    return named


@contextmanager
def in_field(field: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise field_error(field, error) from error


def _free_locals(error: BaseException | None) -> None:
    """A traceback keeps every frame's variables alive, half-decoded images among them."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:  # OSError: its shared library is missing
        raise UsageError(
            f"{purpose} needs the package {module} ({error}). Install it with "
            f"pip install 'wdsload[{extra}]'."
        ) from None


def unsupported(what: str, remedy: str) -> SampleError:
    """For a file that may well be sound."""
    return SampleError(f"{what} is not supported. {remedy}")


def damaged(what: str, cause: object) -> SampleError:
    return SampleError(f"the {what} is damaged ({cause}). Replace the file, and pack again.")


@cache
def warn_once(message: str) -> None:
    logging.getLogger("wdsload").warning(message)
