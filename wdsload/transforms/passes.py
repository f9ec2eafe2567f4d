"""Cuts a list of ops into passes. A pass is what can be done with one decode or one copy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from wdsload.errors import UsageError
from wdsload.transforms.normalize import Normalize
from wdsload.transforms.op import (
    ContainerOp,
    Draws,
    ForeignOp,
    GeometricOp,
    MediaOp,
    Op,
    PixelOp,
)


@dataclass(slots=True)
class Pass:
    """Its parts run in this order."""

    geometric: list[GeometricOp] = field(default_factory=list)
    pixel: list[PixelOp] = field(default_factory=list)
    closing: ForeignOp | Normalize | None = None
    # Only in the last pass: a Normalize and the ops after it, which can wait for the batch.
    deferred: Normalize | None = None
    after_deferred: list[PixelOp] = field(default_factory=list)


class OpList:
    """The ops of one transform() or one view, checked."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self.makes_tensors = _makes_tensors(ops)
        ops = list(unwrapped(ops))
        self.media = [op for op in ops if isinstance(op, MediaOp)]
        self._ops = ops[len(self.media) :]
        self.leaves = list(_leaves(self._ops))  # every op that may run
        normalized = False
        for op in self.leaves:
            if isinstance(op, MediaOp):
                raise UsageError(
                    f"{type(op).__name__} chooses what is decoded, so it must come before the "
                    "other ops, and not inside a random container."
                )
            if normalized and isinstance(op, PixelOp) and not op.takes_floats:
                raise UsageError(f"{type(op).__name__} works on uint8. Put it before Normalize.")
            normalized = isinstance(op, Normalize) or (normalized and not isinstance(op, ForeignOp))
        is_random = any(isinstance(op, ContainerOp) for op in self._ops)
        self.fixed_passes = None if is_random else _passes_of(self._ops)

    def choose_passes(self, draws: Draws) -> list[Pass]:
        return _passes_of(_chosen(self._ops, draws, []))


def unwrapped(ops: Sequence[Op]) -> Iterator[Op]:
    """With the contents of each Compose in its place."""
    for op in ops:
        if isinstance(op, ContainerOp) and not op.is_random:
            yield from unwrapped(op.ops)
        else:
            yield op


def _makes_tensors(ops: Sequence[Op]) -> bool:
    inside = [op.ops for op in ops if isinstance(op, ContainerOp)]
    return any(op.makes_tensors for op in ops) or any(map(_makes_tensors, inside))


def _leaves(ops: Sequence[Op]) -> Iterator[Op]:
    for op in ops:
        yield from _leaves(op.ops) if isinstance(op, ContainerOp) else [op]


def _chosen(ops: Sequence[Op], draws: Draws, chosen: list[Op]) -> list[Op]:
    for op in ops:
        if isinstance(op, ContainerOp):
            _chosen(op.choose(draws), draws, chosen)
        else:
            chosen.append(op)
    return chosen


def _passes_of(ops: Sequence[Op]) -> list[Pass]:
    passes = [current := Pass()]
    for number, op in enumerate(ops):
        if isinstance(op, GeometricOp):
            if current.pixel or (op.reads_masks and current.geometric):
                passes.append(current := Pass())
            current.geometric.append(op)
        elif isinstance(op, PixelOp):
            current.pixel.append(op)
        else:
            assert isinstance(op, ForeignOp | Normalize)
            after = [later for later in ops[number + 1 :] if isinstance(later, PixelOp)]
            if isinstance(op, Normalize) and number + 1 + len(after) == len(ops):
                current.deferred, current.after_deferred = op, after
                break
            current.closing = op
            passes.append(current := Pass())
    return passes
