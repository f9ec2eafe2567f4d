"""The memory that one field's results are written into."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wdsload.codecs.arrays import torch_has
from wdsload.plan.hashing import Ints
from wdsload.transforms.engine.context import Context
from wdsload.transforms.engine.rasters import Form
from wdsload.transforms.engine.sources import Sources


class Results:
    """One tensor for all the rows, if they are alike and will be stacked; else an array for each.

    `rows` are the sound ones of `count` rows, and `numbers` and `shapes` say what each is made of.
    """

    def __init__(
        self,
        sources: Sources,
        numbers: Ints,
        rows: Ints,
        shapes: Ints,
        count: int,
        stacking: Context | None,
    ) -> None:
        self.stacked: torch.Tensor | None = None
        self.arrays: Any = [None] * count  # by row, in their stored order
        self._forms: list[Any] = [None] * count
        form, *others = sources.forms(numbers.tolist()) or [Form()]
        if stacking and len(rows) and not others and (shapes == shapes[0]).all() and _stacks(form):
            dtype = torch.from_numpy(np.empty(0, form.dtype)).dtype
            self.stacked = stacking.empty((count, *_stored_shape(shapes[0].tolist(), form)), dtype)
            self.arrays, self._forms = self.stacked.numpy(), [form] * count
            return
        for row, number, shape in zip(
            rows.tolist(), numbers.tolist(), shapes.tolist(), strict=True
        ):
            self._forms[row] = form = sources.form_of(number)
            self.arrays[row] = np.empty(_stored_shape(shape, form), form.dtype)

    @property
    def are_arrays(self) -> bool:
        """Whether the rows of the stacked tensor stand for NumPy arrays."""
        return self.stacked is not None and self._forms[0].kind == "array"

    def spatial_first(self, row: int) -> NDArray[Any]:
        order = self._forms[row].stored_order
        array: NDArray[Any] = self.arrays[row]
        return array.transpose(sorted(range(len(order)), key=order.__getitem__))

    def data(self) -> torch.Tensor | list[Any]:
        """The stacked tensor, or each row's value. That of a failed row is None."""
        if self.stacked is None:
            return list(map(_value_of, self.arrays, self._forms))
        return self.stacked.movedim(-1, -3) if self._forms[0].kind == "image" else self.stacked


def _stacks(form: Form) -> bool:
    return form.kind != "pil" and torch_has(form.dtype)


def _stored_shape(size: Sequence[int], form: Form) -> list[int]:
    shape = (*size, *form.other_axes)
    return [shape[axis] for axis in form.stored_order]


def _value_of(array: Any, form: Form | None) -> Any:
    if form is None or form.kind == "array":
        return array
    if form.kind == "pil":
        from PIL import Image

        return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    if form.kind == "image":
        array = array.swapaxes(-1, -2).swapaxes(-2, -3)
    return torch.from_numpy(array)
