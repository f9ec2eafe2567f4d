"""What can be told about a user's function without calling it."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from types import CodeType
from typing import Any

import torch

_DEEPEST = 5  # of the objects inside a callable that are searched
_SEEDING = ("manual_seed", "seed", "set_rng_state", "fork_rng")


class Place(Enum):
    """Where a function may run."""

    ANY_THREAD = 1  # torchvision's own transforms
    AS_THE_USER_SAYS = 2  # in the caller's thread, unless the Loader was given `threads`
    CALLER = 3  # it seeds torch's global generator, which only one thread can have


def name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        return name_of(function.func)
    name = getattr(function, "__name__", type(function).__name__)
    if name == "<lambda>":
        return f"<lambda> on line {function.__code__.co_firstlineno}"
    return str(name)


def takes_rng(function: Any) -> bool:
    if isinstance(function, functools.partial) and "rng" in function.keywords:
        return False
    try:
        return "rng" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # some built-ins have no signature
        return False


def mentions(function: Any, test: Callable[[Any], bool]) -> bool:
    """Whether `test` holds for something that it holds or that its code names, or they in turn."""
    found, seen = [function], set()
    for _ in range(_DEEPEST):
        found = [value for value in found if id(value) not in seen]
        seen |= set(map(id, found))
        if any(map(test, found)):
            return True
        found = [part for value in found for part in _parts(value)]
    return False


def seeds_torch(function: Any) -> bool:
    def is_seeding(value: Any) -> bool:
        is_torchs = inspect.isfunction(value) and value.__module__ == "torch.random"
        return is_torchs and value.__name__ in _SEEDING

    return mentions(function, is_seeding)


def _named_in(code: CodeType, names: dict[str, Any]) -> Iterator[Any]:
    """The globals that the code may use, and what it may take from those that are modules."""
    names = {"torch": torch} | names  # which a function may import for itself
    found = [names[name] for name in code.co_names if name in names]
    for value in found:
        yield value
        if inspect.ismodule(value):
            inside = [vars(value)[name] for name in code.co_names if name in vars(value)]
            found += [other for other in inside if not any(other is seen for seen in found)]
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _named_in(inner, names)


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        yield from filter(callable, value[:100])
    elif isinstance(value, functools.partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif inspect.isfunction(value):
        if not str(value.__module__).startswith(("torch", "numpy", "wdsload")):
            yield from _named_in(value.__code__, value.__globals__)
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # it is not set yet
                    yield cell.cell_contents
    elif callable(value) and not isinstance(value, type):
        is_module = isinstance(value, torch.nn.Module)
        yield from value.children() if is_module else ()
        yield getattr(type(value), "forward" if is_module else "__call__", None)
        yield from getattr(value, "__dict__", {}).values()
