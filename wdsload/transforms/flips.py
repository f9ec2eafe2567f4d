"""The ops that mirror an axis."""

from numbers import Real

from wdsload.errors import UsageError
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.op import Draws, GeometricOp


class _RandomFlip(GeometricOp):
    _axis: int

    def __init__(self, p: float = 0.5) -> None:
        if not (isinstance(p, Real) and 0 <= p <= 1):
            raise UsageError(f"p must be a probability from 0 to 1, not {p!r}.")
        self.p: float = p

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        if draws.uniform() < self.p:
            geometry.flip(self._axis)


class RandomHorizontalFlip(_RandomFlip):
    """Mirrors the last axis with probability `p`."""

    _axis = -1
    dimensions = fewest_dimensions = 1


class RandomVerticalFlip(_RandomFlip):
    """Mirrors the last axis but one with probability `p`."""

    _axis = -2
