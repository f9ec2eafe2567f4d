"""Cuts a list of ops into passes. A pass is what can be done with one decode or one copy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from wdsload.errors import UsageError
from wdsload.transforms.draws import Bools, Draws
from wdsload.transforms.normalize import Normalize
from wdsload.transforms.op import ContainerOp, ForeignOp, GeometricOp, MediaOp, Op, PixelOp


@dataclass(slots=True)
class Pass:
    """Its parts run in this order. Each op is given by its place in `OpList.leaves`."""

    geometric: list[int] = field(default_factory=list)
    pixel: list[int] = field(default_factory=list)
    closing: int | None = None  # a foreign op, or a Normalize


class OpList:
    """The ops of one transform() or one view, checked."""

    def __init__(self, ops: Sequence[Op]) -> None:
        every_op = list(_walk(ops))
        self.makes_tensors = any(op.makes_tensors for op in every_op)
        self.moves_channels = any(op.moves_channels for op in every_op)
        self.needs_rgb = any(op.needs_rgb for op in every_op)
        self.is_random = any(op.is_random for op in every_op)
        ops = list(unwrapped(ops))
        self.media = [op for op in ops if isinstance(op, MediaOp)]
        self._ops = ops[len(self.media) :]
        self.leaves = [op for op in _walk(self._ops) if not isinstance(op, ContainerOp)]
        _check_order(self.leaves)

        # A closing Normalize, and the erasing after it, can wait until the batch is on its device.
        self.normalize: Normalize | None = None
        end = len(self.leaves)
        while end and isinstance(self.leaves[end - 1], PixelOp):
            end -= 1
        last = self.leaves[end - 1] if end else None
        self.after_normalize = list(range(end, len(self.leaves)))
        if isinstance(last, Normalize) and any(last is op for op in self._ops):
            self.normalize = last
        self.passes = _passes_of(self.leaves[: end - 1] if self.normalize else self.leaves)

    def choose(self, draws: Draws) -> list[tuple[Bools, Draws]]:
        """For each of the leaves, the rows that it runs on, and draws of its own."""
        # Geometric ops are numbered apart, so that adding a colour op moves no crop.
        numbers = {True: count(), False: count()}

        def chosen(op: Op, rows: Bools) -> Iterator[tuple[Bools, Draws]]:
            is_geometric = isinstance(op, GeometricOp)
            own = draws.part(is_geometric, next(numbers[is_geometric]))
            if not isinstance(op, ContainerOp):
                yield rows, own
                return
            for child, its_rows in zip(op.ops, op.choose(own), strict=True):
                yield from chosen(child, rows & its_rows)

        every_row = np.ones(len(draws.keys), bool)
        return [choice for op in self._ops for choice in chosen(op, every_row)]


def unwrapped(ops: Sequence[Op]) -> Iterator[Op]:
    """With the contents of each Compose in its place."""
    for op in ops:
        if isinstance(op, ContainerOp) and not op.is_random:
            yield from unwrapped(op.ops)
        else:
            yield op


def _walk(ops: Sequence[Op]) -> Iterator[Op]:
    for op in ops:
        yield op
        if isinstance(op, ContainerOp):
            yield from _walk(op.ops)


def _check_order(leaves: Sequence[Op]) -> None:
    normalized = False
    for op in leaves:
        if isinstance(op, MediaOp):
            raise UsageError(
                f"{type(op).__name__} chooses what is decoded, so it must come before the "
                "other ops, and not inside a random container."
            )
        if normalized and isinstance(op, PixelOp) and not op.takes_floats:
            raise UsageError(f"{type(op).__name__} works on uint8. Put it before Normalize.")
        normalized = isinstance(op, Normalize) or (normalized and not isinstance(op, ForeignOp))


def _passes_of(leaves: Sequence[Op]) -> list[Pass]:
    passes = [Pass()]
    for number, op in enumerate(leaves):
        if isinstance(op, GeometricOp):
            if passes[-1].pixel or (op.reads_masks and passes[-1].geometric):
                passes.append(Pass())
            passes[-1].geometric.append(number)
        elif isinstance(op, PixelOp):
            passes[-1].pixel.append(number)
        else:
            passes[-1].closing = number
            passes.append(Pass())
    return passes
