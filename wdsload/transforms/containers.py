"""The ops that hold other ops: ours, torchvision's, or any callable."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

from wdsload.errors import UsageError
from wdsload.transforms.op import ContainerOp, Draws, Op
from wdsload.transforms.pixels.checks import number_in, numbers_in


class Compose(ContainerOp):
    """Runs all of `transforms`, in order."""

    is_random = False

    def __init__(self, transforms: Sequence[Any]) -> None:
        self.ops = _listed(transforms)

    def choose(self, draws: Draws) -> Sequence[Op]:
        return self.ops


class RandomApply(ContainerOp):
    """Runs all of `transforms` with probability `p`, and otherwise none."""

    def __init__(self, transforms: Sequence[Any], p: float = 0.5) -> None:
        self.ops = _listed(transforms)
        self.p = number_in("p", p, 0, 1)

    def choose(self, draws: Draws) -> Sequence[Op]:
        return self.ops if draws.uniform() < self.p else ()


class RandomChoice(ContainerOp):
    """Runs one of `transforms`. `p` gives their weights."""

    def __init__(self, transforms: Sequence[Any], p: Sequence[float] | None = None) -> None:
        self.ops = _listed(transforms)
        self.p = numbers_in("p", [1] * len(self.ops) if p is None else p, 0) if self.ops else ()
        if len(self.p) != len(self.ops) or not any(self.p):
            raise UsageError(
                f"p must have a weight for each of the {len(self.ops)} transforms, and not all "
                f"may be 0. It is {p!r}."
            )
        self._ends = list(accumulate(self.p))

    def choose(self, draws: Draws) -> Sequence[Op]:
        return (self.ops[bisect_right(self._ends, draws.uniform(0, self._ends[-1]))],)


def _listed(transforms: Any) -> list[Any]:
    is_list = isinstance(transforms, Sequence | torch.nn.ModuleList)
    if not (is_list and all(map(callable, transforms))):
        raise UsageError(f"transforms must be a list of ops or functions, not {transforms!r}.")
    return list(transforms)
