"""The crop that prefers a mask's foreground."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.errors import UsageError
from wdsload.transforms.annotations import AnnotatedGeometry
from wdsload.transforms.crops import random_offsets
from wdsload.transforms.draws import Draws
from wdsload.transforms.geometry import Geometry, Padding
from wdsload.transforms.parameters import Size, SizedOp, fill_of, number_in


class RandomForegroundCrop(SizedOp):
    """A box of `size` that, with probability `p`, is centred on a nonzero value of the first mask.

    With `classes`, such as [1, 2], it first draws one of those that the mask holds, so that a
    small lesion is drawn as often as its organ. A dict, such as {1: 1, 2: 3}, gives them weights.
    Otherwise, and if the mask has none of them, the box lies anywhere. What is too small is padded
    with `fill`.
    """

    reads_masks = True

    def __init__(
        self,
        size: Size,
        p: float = 1 / 3,
        fill: float = 0,
        *,
        classes: Sequence[int] | Mapping[int, float] | None = None,
    ) -> None:
        super().__init__(size)
        self.p = number_in("p", p, 0, 1)
        self.border = Padding("constant", fill_of(fill))
        self.classes = None if classes is None else _weights_of(classes)

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        assert isinstance(geometry, AnnotatedGeometry)
        size = np.array(self.size_in(geometry))
        axes = geometry.shapes.shape[1]
        spare = geometry.shapes[:, -len(size) :] - size
        room, lacking = np.maximum(0, spare), np.maximum(0, -spare)
        offsets, fractions = random_offsets(room, draws), draws.fraction()
        class_fractions = draws.part("class").fraction()

        def centre_on_foreground(row: int, mask: NDArray[Any]) -> None:
            if self.classes:
                mask = _one_class(mask, self.classes, class_fractions[row])
            if centre := _nonzero_place(mask, fractions[row]):
                offsets[row] = np.clip(centre[axes - len(size) : axes] - size // 2, 0, room[row])

        geometry.on_masks(centre_on_foreground, draws.chance(self.p) & geometry.active)
        geometry.pad(lacking // 2, lacking - lacking // 2, self.border)
        geometry.crop(offsets, size)


def _weights_of(classes: Any) -> dict[int, float]:
    weights = {}
    if isinstance(classes, Mapping):
        weights = dict(classes)
    elif isinstance(classes, Iterable):
        weights = dict.fromkeys(classes, 1.0)
    is_valid = all(
        isinstance(label, Integral) and isinstance(weight, Real) and 0 <= float(weight) < math.inf
        for label, weight in weights.items()
    )
    if not (is_valid and any(weights.values())):
        raise UsageError(
            f"classes must be labels, as in [1, 2], or their weights, as in {{1: 1, 2: 3}}, not "
            f"{classes!r}."
        )
    return {int(label): float(weight) for label, weight in weights.items() if weight}


def _one_class(mask: NDArray[Any], weights: dict[int, float], fraction: float) -> NDArray[Any]:
    """Where the mask has one label, which is drawn from those that it has."""
    present = [label for label in weights if (mask == label).any()]
    if not present:
        return np.zeros(1, bool)
    totals = np.cumsum([weights[label] for label in present])
    label = present[int(np.searchsorted(totals[:-1], fraction * totals[-1], "right"))]
    return np.asarray(mask == label)


def _nonzero_place(mask: NDArray[Any], fraction: float) -> list[int] | None:
    """Each is as likely. Counting by slices is far quicker than listing them all."""
    totals = np.cumsum([np.count_nonzero(part) for part in mask])
    if not totals[-1]:
        return None
    number = int(fraction * totals[-1])
    first = int(np.searchsorted(totals, number, "right"))
    chosen = np.flatnonzero(mask[first])[number - totals[first]]
    return [first, *map(int, np.unravel_index(chosen, mask.shape[1:] or (1,)))]
