"""Normalisation that waits until the batch is on its device, so that uint8 is what travels."""

import copy
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from wdsload.transforms.op import PixelStep


@dataclass(slots=True)
class Deferred:
    """Stands for `function(value)`. `value` is one sample's, or a whole batch."""

    value: Any
    function: Callable[[Any], Any]
    # The pixel steps that follow the function. For a batch: a list with those of each row.
    steps: tuple[PixelStep, ...] | list[tuple[PixelStep, ...]] = ()
    is_real: Any = None  # for a padded batch: where it is not padding, which stays 0

    def compute(self, leaf: Callable[[Any], Any] | None) -> Any:
        result = self.function(resolve(self.value, leaf))
        if isinstance(self.steps, list):
            for row, steps in enumerate(self.steps):
                _run_steps(steps, result[row])
        else:
            _run_steps(self.steps, result)
        if self.is_real is not None:
            result.masked_fill_(~resolve(self.is_real, leaf), 0)
        return result


def _run_steps(steps: tuple[PixelStep, ...], images: Any) -> None:
    if steps and images.dim() > 3:
        for frame in range(len(images)):
            _run_steps(steps, images[frame])
    else:
        for step in steps:
            step.on_floats(images if images.dim() == 3 else images[None])


def resolve(value: Any, leaf: Callable[[Any], Any] | None = None) -> Any:
    """Runs what was deferred, after passing everything inside the containers through `leaf`."""
    if isinstance(value, Deferred):
        return value.compute(leaf)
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
    if isinstance(value, tuple | list) and not hasattr(value, "to"):
        items = [item if type(item) in (str, bytes) else resolve(item, leaf) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return leaf(value) if leaf else value
