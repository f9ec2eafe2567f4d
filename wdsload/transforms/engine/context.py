"""What the engine needs of whoever runs it."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

import torch

from wdsload.transforms.callables import Place
from wdsload.transforms.op import SeededCall


class Context(Protocol):
    """wdsload/stream/work/context.py explains each member."""

    @property
    def threads(self) -> int: ...

    @property
    def stacks(self) -> bool: ...

    @property
    def failed(self) -> Collection[int]: ...

    def fail(self, row: int, error: Exception) -> None: ...

    def count(self, path: str, images: int) -> None: ...

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor: ...

    def share(self, tasks: Sequence[Callable[[], object]]) -> None: ...

    def attempt(self, row: int, function: Callable[..., Any], *arguments: Any) -> Any: ...

    def call(
        self,
        name: str,
        place: Place,
        function: Callable[[int, SeededCall], Any],
        rows: Sequence[int],
    ) -> list[Any]: ...


class UnlikeRowsError(Exception):
    """These rows cannot go through a stage together. The runner then gives it one at a time."""
