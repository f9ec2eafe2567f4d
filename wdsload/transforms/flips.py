"""The ops that mirror an axis."""

from wdsload.errors import UsageError
from wdsload.transforms.draws import Draws
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.op import GeometricOp
from wdsload.transforms.parameters import number_in


class _RandomFlip(GeometricOp):
    def __init__(self, p: float, axis: int) -> None:
        if type(axis) is not int:
            raise UsageError(f"axis must be a whole number, such as -3, not {axis!r}.")
        self.p = number_in("p", p, 0, 1)
        self.axis = axis
        self.fewest_dimensions = -axis if axis < 0 else axis + 1
        self.dimensions = self.fewest_dimensions if axis < 0 else 0

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        geometry.flip(self.axis, draws.chance(self.p))


class RandomHorizontalFlip(_RandomFlip):
    """Mirrors the last spatial axis, or `axis`, with probability `p`."""

    def __init__(self, p: float = 0.5, axis: int = -1) -> None:
        super().__init__(p, axis)


class RandomVerticalFlip(_RandomFlip):
    """Mirrors the last spatial axis but one, or `axis`, with probability `p`."""

    def __init__(self, p: float = 0.5, axis: int = -2) -> None:
        super().__init__(p, axis)
