"""The crop that prefers a mask's foreground."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.transforms.annotations import AnnotatedGeometry
from wdsload.transforms.crops import random_offsets
from wdsload.transforms.draws import Draws
from wdsload.transforms.geometry import Geometry, Padding
from wdsload.transforms.parameters import Size, SizedOp, fill_of, number_in


class RandomForegroundCrop(SizedOp):
    """A box of `size` that, with probability `p`, is centred on a nonzero value of the first mask.

    Otherwise, and if the mask is empty, it lies anywhere. What is too small is padded.
    """

    reads_masks = True

    def __init__(self, size: Size, p: float = 1 / 3, fill: float = 0) -> None:
        super().__init__(size)
        self.p = number_in("p", p, 0, 1)
        self.border = Padding("constant", fill_of(fill))

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        assert isinstance(geometry, AnnotatedGeometry)
        size = np.array(self.size_in(geometry))
        axes = geometry.shapes.shape[1]
        spare = geometry.shapes[:, -len(size) :] - size
        room, lacking = np.maximum(0, spare), np.maximum(0, -spare)
        offsets, fractions = random_offsets(room, draws), draws.fraction()

        def centre_on_foreground(row: int, mask: NDArray[Any]) -> None:
            if centre := _nonzero_place(mask, fractions[row]):
                offsets[row] = np.clip(centre[axes - len(size) : axes] - size // 2, 0, room[row])

        geometry.on_masks(centre_on_foreground, draws.chance(self.p) & geometry.active)
        geometry.pad(lacking // 2, lacking - lacking // 2, self.border)
        geometry.crop(offsets, size)


def _nonzero_place(mask: NDArray[Any], fraction: float) -> list[int] | None:
    """Each is as likely. Counting by slices is far quicker than listing them all."""
    totals = np.cumsum([np.count_nonzero(part) for part in mask])
    if not totals[-1]:
        return None
    number = int(fraction * totals[-1])
    first = int(np.searchsorted(totals, number, "right"))
    chosen = np.flatnonzero(mask[first])[number - totals[first]]
    return [first, *map(int, np.unravel_index(chosen, mask.shape[1:] or (1,)))]
