"""What can be told about a user's function without calling it."""

import functools
import inspect
from typing import Any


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
