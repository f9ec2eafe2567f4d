"""Which errors on_error="skip" may pass over, and how many."""

import logging
from collections import Counter

from wdsload.errors import DamageError, SampleError, WdsloadError


def check_skippable(error: WdsloadError, skips: bool) -> None:
    if not isinstance(error, SampleError | DamageError):
        raise error
    if not skips:
        hint = ' To pass over bad samples, use Dataset(..., on_error="skip").'
        raise type(error)(f"{error}{hint}") from error.__cause__


def check_budget(latest: WdsloadError, errors: int, max_errors: int) -> None:
    if errors > max_errors:
        raise type(latest)(
            f"More than max_errors={max_errors} samples were bad in one lane and epoch. Mend the "
            f"data or the pipeline, or raise max_errors. The latest: {latest}"
        ) from latest.__cause__


class Budget:
    """Names and counts the samples that one epoch has passed over."""

    def __init__(self, max_errors: int) -> None:
        self._max_errors = max_errors
        self._errors = Counter[int]()

    def charge(self, lane: int, errors: list[WdsloadError]) -> None:
        for error in errors:
            self._errors[lane] += 1
            check_budget(error, self._errors[lane], self._max_errors)
            logging.getLogger("wdsload").warning("Skipped a bad sample. %s", error)
