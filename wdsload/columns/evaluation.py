"""Runs a user's function of columns, and says what became of the nulls."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wdsload.columns.arrow import Values, nulls_of, objects
from wdsload.errors import UsageError, WdsloadError

# A function of the columns, a column's name, or a value for each sample.
PerSample = Callable[[Mapping[str, Values]], Any] | str | ArrayLike


@dataclass(frozen=True)
class Evaluation:
    values: Values  # one for each sample that the function saw
    nulls: NDArray[np.bool_]  # for every sample: is it null in a column that the function used?
    null_columns: list[str]

    def describe_nulls(self) -> str:
        names = " or ".join(map(repr, self.null_columns))
        return (
            f"{int(self.nulls.sum()):,} of the {len(self.nulls):,} samples have a null in {names}"
        )


class _NullsFound(BaseException):
    """Ends a call, to begin it again without them. No `except Exception` of the user's stops it."""


class _Watched(Mapping[str, Values]):
    """Reads each column once, and notes the nulls in those that are used."""

    def __init__(self, columns: Mapping[str, Values], samples: int, hide_nulls: bool) -> None:
        self._columns = columns
        self._hide_nulls = hide_nulls
        self.used: dict[str, Values] = {}
        self.nulls = np.zeros(samples, bool)
        self.null_columns: list[str] = []

    def __getitem__(self, name: str) -> Values:
        if name not in self.used:
            values = self.used[name] = self._columns[name]
            if (nulls := nulls_of(values)).any():
                self.null_columns.append(name)
                self.nulls |= nulls
                if self._hide_nulls:
                    raise _NullsFound
        if not (self._hide_nulls and self.null_columns):
            return self.used[name]
        values = self.used[name][~self.nulls]
        is_bool = values.dtype == object and set(map(type, values)) == {bool}
        return values.astype(bool) if is_bool else values

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def evaluate(
    verb: str, given: PerSample, columns: Mapping[str, Values], samples: int, hide_nulls: bool
) -> Evaluation:
    watched = _Watched(columns, samples, hide_nulls)
    while True:
        try:
            result = _call(verb, given, watched)
            break
        except _NullsFound:
            continue
    seen = samples - int(watched.nulls.sum()) if hide_nulls else samples
    try:
        values = np.asarray(result)
    except ValueError:  # rows of several lengths
        values = objects(result)
    if values.shape != (seen,):
        found = f"an array of shape {values.shape}" if values.ndim else repr(result)
        raise UsageError(
            f"{verb}() needs one value for each of the {seen:,} samples, and got {found}. Its "
            'function is called once, with whole columns, as in lambda c: c["width"] >= 256.'
        )
    return Evaluation(values, watched.nulls, watched.null_columns)


def _call(verb: str, given: Any, watched: _Watched) -> Any:
    if isinstance(given, str):
        return watched[given]
    if not callable(given):
        return given
    try:
        return given(watched)
    except WdsloadError:
        raise
    except Exception as error:
        hint = ""
        if "truth value" in str(error) or "bitwise_" in str(error):
            hint = (
                " Columns are arrays: write (a > 1) & (b < 2), with & and | for `and` and `or`, "
                "and each comparison in brackets."
            )
        elif watched.null_columns:
            hint = f' {watched.null_columns[0]!r} has nulls; nulls="drop" leaves those samples out.'
        elif mixed := [name for name, values in watched.used.items() if values.dtype == object]:
            kinds = sorted({type(value).__name__ for value in watched.used[mixed[0]]})
            hint = f" The column {mixed[0]!r} holds {' and '.join(kinds)}."
        raise UsageError(
            f"{verb}()'s function raised {type(error).__name__}: {str(error).rstrip('.')}.{hint}"
        ) from error
