"""The ops that hold other ops: ours, torchvision's, or any callable."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from wdsload.errors import UsageError
from wdsload.transforms.draws import Bools, Draws
from wdsload.transforms.op import ContainerOp
from wdsload.transforms.parameters import number_in, numbers_in


class Compose(ContainerOp):
    """Runs all of `transforms`, in order."""

    is_random = False

    def __init__(self, transforms: Sequence[Any]) -> None:
        self.ops = _listed(transforms)

    def choose(self, draws: Draws) -> Sequence[Bools]:
        return [np.ones(len(draws.keys), bool)] * len(self.ops)


class RandomApply(ContainerOp):
    """Runs all of `transforms` with probability `p`, and otherwise none."""

    def __init__(self, transforms: Sequence[Any], p: float = 0.5) -> None:
        self.ops = _listed(transforms)
        self.p = number_in("p", p, 0, 1)

    def choose(self, draws: Draws) -> Sequence[Bools]:
        return [draws.chance(self.p)] * len(self.ops)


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
        self._ends = np.cumsum(self.p)

    def choose(self, draws: Draws) -> Sequence[Bools]:
        chosen = self._ends.searchsorted(draws.uniform(0, self._ends[-1]), "right")
        return [chosen == number for number in range(len(self.ops))]


def _listed(transforms: Any) -> list[Any]:
    is_list = isinstance(transforms, Sequence | torch.nn.ModuleList)
    if not (is_list and all(map(callable, transforms))):
        raise UsageError(f"transforms must be a list of ops or functions, not {transforms!r}.")
    return list(transforms)
