"""The stages that call a user's function."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_intdigest

from wdsload.errors import UsageError
from wdsload.stream.stages.base import (
    Context,
    Fields,
    Stage,
    alternatives,
    find_field,
    require_field,
)
from wdsload.stream.stages.deferred import Deferred
from wdsload.stream.stages.running import DROPPED
from wdsload.transforms.callables import name_of as name_of
from wdsload.transforms.callables import takes_rng
from wdsload.transforms.normalize import Normalize, ToFloats
from wdsload.transforms.randomness import SeededCalls

Function = Callable[..., Any]


def check_callable(what: str, function: Any) -> None:
    if not callable(function):
        raise UsageError(f"{what} needs a function, not {function!r}.")


class Turn(NamedTuple):
    """Counts of the earlier stages, which keep each stage's draws apart from the others'."""

    with_rng: int = 0
    with_user_code: int = 0

    @classmethod
    def after(cls, earlier: Iterable[object]) -> "Turn":
        calls = [stage for stage in earlier if isinstance(stage, Calls) and stage.is_user_code]
        return cls(sum(stage.takes_rng for stage in calls), len(calls))


class Calls(Stage):
    """The function's `rng` argument and its draws from torch are the sample's own."""

    method: str

    def __init__(self, function: Function, turn: Turn) -> None:
        check_callable(f"{self.method}()", function)
        self.account = name_of(function)
        self.name = f"{self.method}({self.account})"
        self.defers = self.only_rearranges = type(function) in (Normalize, ToFloats)
        self.is_user_code = not self.defers
        self.takes_rng = takes_rng(function)
        self.is_random = self.takes_rng
        self._function = function
        self._turn = turn
        self._calls = SeededCalls(self.name)

    def _call(self, value: Any, context: Context) -> Any:
        if self.defers:
            if not isinstance(value, Deferred):  # now, while an error can name the sample
                cast(Normalize, self._function).check(value)
            return Deferred(value, self._function)
        seed = xxh3_64_intdigest(context.draw_name("torch", self._turn.with_user_code))
        if self.takes_rng:
            rng_seed = xxh3_128_intdigest(context.draw_name("rng", self._turn.with_rng))
            return self._calls(seed, self._function, value, rng=np.random.default_rng(rng_seed))
        return self._calls(seed, self._function, value)


class Map(Calls):
    method = "map"

    def __init__(self, function: Function, turn: Turn, on_batches: bool) -> None:
        super().__init__(function, turn)
        self._on_batches = on_batches

    def follow(self, names: set[str]) -> set[str]:
        return set()

    def __call__(self, value: Any, context: Context) -> Any:
        key = value.get("__key__") if isinstance(value, dict) else None
        result = self._call(value, context)
        if result is None:
            raise UsageError(
                "the function returned None. Return the sample; to drop samples, use select()."
            )
        if key is not None and isinstance(result, dict) and not self._on_batches:
            return result if "__key__" in result else result | {"__key__": key}
        return result


class MapField(Calls):
    method = "map_dict"

    def __init__(self, field: str, function: Function, turn: Turn) -> None:
        super().__init__(function, turn)
        self._names = alternatives(field)

    def follow(self, names: set[str]) -> set[str]:
        return names.difference(self._names)

    def fields_after(self, fields: frozenset[str]) -> Fields:
        require_field(self, fields, self._names)
        return fields

    def __call__(self, value: Any, context: Context) -> Any:
        field = find_field(value, self._names)
        value[field] = self._call(value[field], context)
        return value


class MapItem(Calls):
    method = "map_tuple"

    def __init__(self, index: int, function: Function, turn: Turn) -> None:
        super().__init__(function, turn)
        self._index = index

    def follow(self, names: set[str]) -> set[str]:
        return names - {str(self._index)}

    def __call__(self, value: Any, context: Context) -> Any:
        if not isinstance(value, tuple | list) or len(value) <= self._index:
            raise UsageError(
                f"it needs a tuple of at least {self._index + 1} values, and got a "
                f"{type(value).__name__}. Put a to_tuple() with that many fields before it."
            )
        items = list(value)
        items[self._index] = self._call(items[self._index], context)
        return tuple(items)


class Select(Calls):
    method = "select"

    def __call__(self, value: Any, context: Context) -> Any:
        return value if self._call(value, context) else DROPPED


@dataclass(frozen=True)
class GeneratorStage:
    """From compose(): any number in, any number out."""

    function: Callable[[Iterator[Any]], Iterable[Any]]
