"""The stages that call a user's function."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from xxhash import xxh3_128_intdigest

from wdsload.errors import UsageError
from wdsload.stream.stages.base import Context, Stage, alternatives, find_field
from wdsload.stream.stages.deferred import Deferred
from wdsload.stream.stages.running import DROPPED
from wdsload.transforms import Normalize

Function = Callable[..., Any]


def name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        return name_of(function.func)
    name = getattr(function, "__name__", type(function).__name__)
    if name == "<lambda>":
        return f"<lambda> on line {function.__code__.co_firstlineno}"
    return str(name)


def check_callable(what: str, function: Any) -> None:
    if not callable(function):
        raise UsageError(f"{what} needs a function, not {function!r}.")


class Calls(Stage):
    """`turn` counts the earlier stages that take an `rng`."""

    method: str

    def __init__(self, function: Function, turn: int) -> None:
        check_callable(f"{self.method}()", function)
        self.account = name_of(function)
        self.name = f"{self.method}({self.account})"
        self.defers = self.only_rearranges = type(function) is Normalize
        self.is_user_code = not self.defers
        self.takes_rng = _takes_rng(function)
        self._function = function
        self._turn = turn

    def _call(self, value: Any, context: Context) -> Any:
        if self.defers:
            if not isinstance(value, Deferred):  # now, while an error can name the sample
                cast(Normalize, self._function).check(value)
            return Deferred(value, self._function)
        if self.takes_rng:
            seed = xxh3_128_intdigest(context.draw_name("rng", self._turn))
            return self._function(value, rng=np.random.default_rng(seed))
        return self._function(value)


class Map(Calls):
    method = "map"

    def __init__(self, function: Function, turn: int, on_batches: bool) -> None:
        super().__init__(function, turn)
        self._on_batches = on_batches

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

    def __init__(self, field: str, function: Function, turn: int) -> None:
        super().__init__(function, turn)
        self._names = alternatives(field)

    def __call__(self, value: Any, context: Context) -> Any:
        field = find_field(value, self._names)
        value[field] = self._call(value[field], context)
        return value


class MapItem(Calls):
    method = "map_tuple"

    def __init__(self, index: int, function: Function, turn: int) -> None:
        super().__init__(function, turn)
        self._index = index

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
class Compose:
    """A generator stage: any number in, any number out."""

    function: Callable[[Iterator[Any]], Iterable[Any]]


def _takes_rng(function: Function) -> bool:
    if isinstance(function, functools.partial) and "rng" in function.keywords:
        return False
    try:
        return "rng" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # some built-ins have no signature
        return False
