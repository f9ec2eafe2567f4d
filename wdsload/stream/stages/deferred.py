"""Normalisation that waits until the batch is on its device, so that uint8 is what travels."""

import copy
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any


@dataclass(slots=True)
class Deferred:
    value: Any
    function: Callable[[Any], Any]


def resolve(value: Any, leaf: Callable[[Any], Any] | None = None) -> Any:
    """Runs what was deferred, after passing everything inside the containers through `leaf`."""
    if isinstance(value, Deferred):
        return value.function(resolve(value.value, leaf))
    if type(value) is dict:
        return {key: resolve(item, leaf) for key, item in value.items()}
    if isinstance(value, MutableMapping) and not hasattr(value, "to"):
        other = copy.copy(value)
        for key, item in value.items():
            other[key] = resolve(item, leaf)
        return other
    if is_dataclass(value) and not isinstance(value, type) and not hasattr(value, "to"):
        record = copy.copy(value)
        for field in fields(value):
            object.__setattr__(record, field.name, resolve(getattr(value, field.name), leaf))
        return record
    if isinstance(value, tuple | list):
        items = [item if type(item) in (str, bytes) else resolve(item, leaf) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return leaf(value) if leaf else value
