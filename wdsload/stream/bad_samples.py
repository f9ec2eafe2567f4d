"""Bad samples: which errors `on_error="skip"` passes over, how many, and what replaces them."""

import logging
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

from wdsload.errors import DamageError, SampleError, WdsloadError
from wdsload.stream.recipe import Recipe
from wdsload.stream.work.blame import MissingFieldError

Candidates = Generator[tuple[Any, int], None, None]  # records, each with its item


class NoGoodSampleError(SampleError):
    """All the samples that were tried as padding were bad too."""


class ExcludedError(SampleError):
    """Stands for a sample that the user has excluded. It gets a repeat, and counts as no error."""


class BadSamples:
    """The rules of one recipe."""

    def __init__(self, recipe: Recipe) -> None:
        self._sources = recipe.sources
        self._max_errors = max((s.max_errors for s in recipe.leaves if s.skips), default=0)
        self._errors = Counter[int]()
        self._logged: set[str] = set()

    def check(self, error: WdsloadError, item: int | None = None) -> None:
        """Raises `error` unless it may be skipped. `item` says which source it comes from."""
        if not isinstance(error, SampleError | DamageError):
            raise error
        sources = self._sources if item is None else [self._sources[item % len(self._sources)]]
        if not all(source.skips for source in sources):
            if isinstance(error, MissingFieldError):  # more likely a misspelt name than bad data
                raise error
            hint = ' To pass over bad samples, use Dataset(..., on_error="skip").'
            raise type(error)(f"{error}{hint}") from error.__cause__

    def check_count(self, latest: WdsloadError, errors: int) -> None:
        if errors > self._max_errors:
            raise type(latest)(
                f"More than max_errors={self._max_errors} samples were bad in this epoch, in one "
                "worker's share of the data. Fix the data or your functions, or raise max_errors. "
                f"The latest: {latest}"
            ) from latest.__cause__

    def report(self, lane: int, errors: list[WdsloadError]) -> None:
        """Logs samples that were skipped, and raises once their lane has had too many."""
        for error in errors:
            self._errors[lane] += 1
            self.check_count(error, self._errors[lane])
            if (text := str(error)) not in self._logged:  # damage to a shard hits many samples
                self._logged.add(text)
                logging.getLogger("wdsload").warning("Skipped a bad sample. %s", text)

    def first_good(
        self, candidates: Candidates, process: Callable[[Any, int], Any], why: Any
    ) -> Any:
        """What `process` makes of the first candidate that it does not turn into an error."""
        value = None
        with closing(candidates):
            for record, item in candidates:
                if not isinstance(value := process(record, item), WdsloadError):
                    return value
                self.check(value, item)
        if isinstance(why, ExcludedError) or not (why or value):
            why = "All that were tried are excluded. To drop many samples, use where() or subset()."
        raise NoGoodSampleError(f"No good sample was found to repeat as padding. {why or value}")
