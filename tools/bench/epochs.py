"""Times a photo loader inside its contender's process, and checks what it delivers."""

import gc
import warnings
from collections.abc import Iterable
from functools import partial
from pkgutil import resolve_name
from time import perf_counter
from typing import Any

import torch

from tools.bench.loaders import BATCH, SIDE


class Epochs:
    """`builder` names a function in `tools.bench.loaders`, to be called with `arguments`."""

    def __init__(self, builder: str, **arguments: Any) -> None:
        warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
        self._build = partial(resolve_name(f"tools.bench.loaders.{builder}"), **arguments)
        self._dtype = torch.float32 if arguments.get("floats") else torch.uint8
        self._loader: Iterable[Any] | None = None

    def __call__(self, limit: int | None = None, workers: int | None = None) -> dict[str, float]:
        """One epoch, or its first `limit` samples. With `workers`, the loader is built anew."""
        if workers is not None:
            getattr(self._loader, "close", lambda: None)()
            self._loader = None
            gc.collect()
        began = perf_counter()
        if self._loader is None:
            self._loader = self._build(workers=workers or 0)
        samples, first, last = 0, 0.0, 0.0
        for images, labels in self._loader:
            last = perf_counter() - began
            first = first or last
            _check(images, labels, self._dtype)
            samples += len(labels)
            if limit and samples >= limit:
                break
        return {"samples": samples, "began": began, "first": first, "seconds": last}


def _check(images: torch.Tensor, labels: torch.Tensor, dtype: torch.dtype) -> None:
    shape = (len(labels), 3, SIDE, SIDE)
    if images.dtype != dtype or images.shape != shape or len(labels) > BATCH:
        raise ValueError(f"A batch is {images.dtype} {tuple(images.shape)}, not {dtype} {shape}.")
