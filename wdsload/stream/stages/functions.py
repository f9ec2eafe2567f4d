"""The stages that call a user's function."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_intdigest

from wdsload.errors import UsageError
from wdsload.stream.batch.batch import Batch
from wdsload.stream.batch.columns import Column, Dense, Fields, Normalized
from wdsload.stream.stages.base import FieldNames, Stage, alternatives, find_field, require_field
from wdsload.stream.work.context import Context
from wdsload.transforms.callables import Place, name_of, takes_rng
from wdsload.transforms.engine.context import UnlikeRowsError
from wdsload.transforms.normalize import Normalize
from wdsload.transforms.op import SeededCall
from wdsload.transforms.translation.kinds import place_of

Function = Callable[..., Any]


def check_callable(what: str, function: Any) -> None:
    if not callable(function):
        raise UsageError(f"{what} needs a function, not {function!r}.")


class StageIndex(NamedTuple):
    """Counts of the earlier stages, which keep each stage's draws apart from the others'."""

    with_rng: int = 0
    with_function: int = 0

    @classmethod
    def after(cls, earlier: Iterable[object]) -> "StageIndex":
        calls = [stage for stage in earlier if isinstance(stage, Calls) and not stage.normalizes]
        return cls(sum(stage.takes_rng for stage in calls), len(calls))


class Calls(Stage):
    """The function's `rng` argument and its draws from the global generators are the row's own."""

    method: str
    reads_fields = False
    may_expand = True

    def __init__(self, function: Function, index: StageIndex) -> None:
        check_callable(f"{self.method}()", function)
        self._function, self._index = function, index
        self.function_name = name_of(function)
        self.name = f"{self.method}({self.function_name})"
        self.normalizes = isinstance(function, Normalize)
        self._place = Place.ANY_THREAD if self.normalizes else place_of(function)
        self.is_user_code = self._place is not Place.ANY_THREAD
        self.takes_rng = self.is_random = takes_rng(function)

    def _results(self, values: Sequence[Any], batch: Batch, context: Context) -> list[Any]:
        function, items = self._function, batch.items
        for_rng = f"rng/{self._index.with_rng}/{context.seed}/%d".encode()
        for_globals = f"torch/{self._index.with_function}/{context.seed}/%d".encode()

        def run(row: int, call: SeededCall) -> Any:
            seed = xxh3_64_intdigest(for_globals % items[row])
            if not self.takes_rng:
                return call(seed, function, values[row])
            rng = np.random.default_rng(xxh3_128_intdigest(for_rng % items[row]))
            return call(seed, function, values[row], rng=rng)

        return context.call(self.function_name, self._place, run, range(len(values)))

    def _mapped(self, column: Column, batch: Batch, context: Context) -> Column:
        if not isinstance(normalize := self._function, Normalize):
            values = column.values()
            results = self._results(values, batch, context)
            return Column(
                results, column.notes if all(map(operator.is_, results, values)) else None
            )
        data = column.data if isinstance(column, Dense) else column.values()
        context.each(lambda row: normalize.check(data[row]))  # while an error can name the sample
        return Normalized(data, normalize=normalize, erasing=[None] * len(data))


class Map(Calls):
    method = "map"

    def __init__(self, function: Function, index: StageIndex, on_batches: bool) -> None:
        super().__init__(function, index)
        self._on_batches = on_batches

    def follow(self, names: set[str]) -> set[str]:
        return set()

    def __call__(self, batch: Batch, context: Context) -> Batch:
        if self.normalizes:
            return batch.with_column(self._mapped(batch.column, batch, context))
        values = batch.values()
        keys = [value.get("__key__") if isinstance(value, dict) else None for value in values]
        results = self._results(values, batch, context)
        for row, (key, result) in enumerate(zip(keys, results, strict=True)):
            if result is None:
                advice = "Return the sample; to drop samples, use select()."
                context.fail(row, UsageError(f"the function returned None. {advice}"))
            elif key is not None and isinstance(result, dict) and not self._on_batches:
                results[row] = result if "__key__" in result else result | {"__key__": key}
        return batch.with_values(results)


class MapField(Calls):
    method = "map_dict"
    reads_fields = True

    def __init__(self, field: str, function: Function, index: StageIndex) -> None:
        super().__init__(function, index)
        self._names = alternatives(field)

    def looks_at(self, field: str) -> bool:
        return field in self._names

    def follow(self, names: set[str]) -> set[str]:
        return names.difference(self._names)

    def fields_after(self, fields: frozenset[str]) -> FieldNames:
        require_field(self, fields, self._names)
        return fields

    def __call__(self, batch: Batch, context: Context) -> Batch:
        field = find_field(batch.fields, self._names)
        mapped = self._mapped(batch.fields[field], batch, context)
        return batch.with_fields(batch.fields | {field: mapped})


class MapItem(Calls):
    method = "map_tuple"

    def __init__(self, place: int, function: Function, index: StageIndex) -> None:
        super().__init__(function, index)
        self._item = place

    def follow(self, names: set[str]) -> set[str]:
        return names - {str(self._item)}

    def __call__(self, batch: Batch, context: Context) -> Batch:
        if isinstance(batch.column, Fields) and batch.column.form is not dict:
            columns = list(batch.column.data.values())
        else:
            values = batch.values()
            if len({len(v) if isinstance(v, tuple | list) else 0 for v in values}) > 1:
                raise UnlikeRowsError
            is_tuple = isinstance(values[0], tuple | list)
            columns = list(map(Column, zip(*values, strict=True))) if is_tuple else []
        if len(columns) <= self._item:
            raise UsageError(
                f"it needs a tuple of at least {self._item + 1} values, and got a "
                f"{type(batch.values()[0]).__name__}. Put a to_tuple() with that many fields "
                "before it."
            )
        columns[self._item] = self._mapped(columns[self._item], batch, context)
        return batch.with_column(Fields.of(tuple, columns, len(batch)))


class Select(Calls):
    method = "select"

    def __call__(self, batch: Batch, context: Context) -> Batch:
        values = batch.values()
        answers = self._results(values, batch, context)
        are_kept = context.each(lambda row: bool(answers[row]))
        # A predicate may also have changed its sample.
        return batch.with_values(values).take(
            [row for row, is_kept in enumerate(are_kept) if is_kept]
        )


@dataclass(frozen=True)
class GeneratorStage:
    """From compose(): any number in, any number out."""

    function: Callable[[Iterator[Any]], Iterable[Any]]
