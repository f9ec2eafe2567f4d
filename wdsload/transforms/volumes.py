"""The crop that prefers a mask's foreground."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.transforms.annotations import AnnotatedGeometry
from wdsload.transforms.geometry import Geometry, Padding
from wdsload.transforms.op import Draws
from wdsload.transforms.sizes import Size, SizedOp, fill_of, for_each_axis, probability_of


class RandomForegroundCrop(SizedOp):
    """A box of `size` that, with probability `p`, is centred on a nonzero value of the first mask.

    Otherwise, and if the mask is empty, it lies anywhere. What is too small is padded.
    """

    reads_masks = True

    def __init__(self, size: Size, p: float = 1 / 3, fill: float = 0) -> None:
        super().__init__(size)
        self.p = probability_of("p", p)
        self.fill = fill_of(fill)

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        assert isinstance(geometry, AnnotatedGeometry)
        size = for_each_axis(self.size, geometry)
        shape = geometry.shape[-len(size) :]
        room = [max(0, have - want) for have, want in zip(shape, size, strict=True)]
        centre = None
        if draws.uniform() < self.p:
            mask = geometry.masks[0].read([(0, length) for length in geometry.shape])
            centre = _nonzero_place(mask, draws)
        if centre is None:
            offsets = [draws.below(spare + 1) for spare in room]
        else:
            places = zip(centre[: len(geometry.shape)][-len(size) :], size, room, strict=True)
            offsets = [min(max(0, at - want // 2), spare) for at, want, spare in places]
        lacking = [max(0, want - have) for have, want in zip(shape, size, strict=True)]
        geometry.pad([(n // 2, n - n // 2) for n in lacking], Padding("constant", self.fill))
        geometry.crop(offsets, size)


def _nonzero_place(mask: NDArray[Any], draws: Draws) -> list[int] | None:
    """Each is as likely. Counting by slices is far quicker than listing them all."""
    totals = np.cumsum([np.count_nonzero(part) for part in mask])
    if not totals[-1]:
        return None
    first = int(np.searchsorted(totals, draws.below(int(totals[-1])), "right"))
    within = np.flatnonzero(mask[first])
    chosen = within[draws.below(len(within))]
    return [first, *map(int, np.unravel_index(chosen, mask.shape[1:] or (1,)))]
