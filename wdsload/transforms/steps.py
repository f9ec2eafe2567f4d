"""The few steps that all pixel ops are made of, as a table with a row for each step.

A step is its kind, and then its parameters. Each is one number, or an array with one for each row
of the batch. The kernel runs the table, or else engine/plain_steps.py does.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wdsload.plan.hashing import Ints
from wdsload.transforms.draws import Bools, Floats

MIX = 0  # the weights of a value, of its pixel's grey, and of the image's mean grey
HUE = 1  # turns of the colour wheel
SOLARIZE = 2  # the level from which values are inverted; what is first added to those below 128
POSTERIZE = 3  # the bits that are kept
AUTOCONTRAST = 4
EQUALIZE = 5
SHARPEN = 6  # a factor: 0 smooths, and 1 changes nothing
BLUR = 7  # whether across; whether the edge repeats or is mirrored; reach; weights from the centre
WARP = 8  # a Matrix; the filter; the count of the fill's levels; the levels
FILL = 9  # top, left, height, width; the count of levels; the levels
NOISE = 10  # top, left, height, width; a seed; whether the box has one colour

Step = tuple[Any, ...]
Number = Any  # one, or an array of them
# Six numbers, from x, y in the result to x, y in the source. 0, 0 is the frame's top left corner.
Matrix = tuple[Number, ...]

_NEGLIGIBLE = 0.001  # of a blur's weight: a quarter of a level
_LARGEST_FACTOR = 128  # of the kernel's; it turns every level but 0 and 1 white


class StepTable(NamedTuple):
    table: Floats
    firsts: Ints  # for each row of the batch, its first step; and then the number of steps
    level_counts: frozenset[int]  # of the fills that have a level for each channel

    def of_row(self, row: int) -> Floats:
        return self.table[self.firsts[row] : self.firsts[row + 1]]


class Steps:
    """Collects each row's steps, in order."""

    def __init__(self, shapes: Ints) -> None:
        self.height, self.width = shapes.T[-2:]
        self.active: Bools = np.ones(len(shapes), bool)  # the rows that the current op runs on
        self._added: list[tuple[Ints, Step]] = []
        self._level_counts: set[int] = set()

    def add(self, step: Step, rows: Bools | bool = True) -> None:
        (chosen,) = (self.active & rows).nonzero()
        if len(chosen):
            self._added.append((chosen, step))

    def levels(self, levels: Sequence[float]) -> Step:
        """The end of a step that has a fill."""
        self._level_counts.add(len(levels))
        return len(levels), *levels

    def finished(self) -> StepTable:
        owners = np.concatenate([np.empty(0, np.int64), *(rows for rows, _ in self._added)])
        table = np.zeros((max([1, *(len(step) for _, step in self._added)]), len(owners)))
        start = 0
        for rows, step in self._added:
            for column, value in zip(table[:, start : start + len(rows)], step, strict=False):
                column[:] = value[rows] if isinstance(value, np.ndarray) else value
            start += len(rows)
        order = owners.argsort(kind="stable")
        firsts = owners[order].searchsorted(np.arange(len(self.active) + 1))
        return StepTable(table.T[order], firsts, frozenset(self._level_counts - {1}))


def brightness(factor: Number) -> Step:
    return MIX, _limited(factor), 0, 0


def contrast(factor: Number) -> Step:
    return MIX, _limited(factor), 0, 1 - _limited(factor)


def saturation(factor: Number) -> Step:
    return MIX, _limited(factor), 1 - _limited(factor), 0


def sharpness(factor: Number) -> Step:
    return SHARPEN, _limited(factor)


def hue(turns: Number) -> Step:
    return HUE, turns


def solarize(threshold: Number) -> Step:
    return SOLARIZE, np.ceil(threshold), 0


def lighten_shadows(amount: Number) -> Step:
    return SOLARIZE, 256, amount


def posterize(bits: Number) -> Step:
    return POSTERIZE, np.clip(bits, 0, 8)


def gaussian_weights(reach: int, sigma: Floats) -> Step:
    """The end of a BLUR, without the outer taps that weigh next to nothing, as most of them do."""
    weights = np.exp(-0.5 * np.square(np.arange(reach + 1)[:, None] / sigma))
    from_here_on = 2 * weights[::-1].cumsum(0)[::-1]
    kept = from_here_on >= _NEGLIGIBLE * (from_here_on[0] - 1)
    weights *= kept
    reaches = kept.sum(0) - 1
    return reaches, *(weights / (2 * weights.sum(0) - 1))[: reaches.max() + 1]


def shear(across: Number, down: Number) -> Matrix:
    return 1, across, 0, down, 1, 0


def shift(right: Number, down: Number) -> Matrix:
    return 1, 0, -right, 0, 1, -down


def rotation(degrees: Number, height: Ints, width: Ints) -> Matrix:
    """Anticlockwise, about the centre."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    x, y = width / 2, height / 2
    return cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y


def _limited(factor: Number) -> Number:
    return np.minimum(factor, _LARGEST_FACTOR)
