"""The stage that decodes fields and applies one drawn geometry to them all."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from wdsload.codecs.decode import Limits, extension_of
from wdsload.codecs.images import IMAGE_EXTENSIONS
from wdsload.errors import SampleError, UsageError
from wdsload.stream.stages.base import DECODING, Context, Stage, alternatives, find_field
from wdsload.stream.stages.running import describe
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.op import Draws, Op
from wdsload.transforms.rasters import Raster, raster_of
from wdsload.transforms.render import render

_WORTH_A_THREAD = 1 << 18  # source pixels in a field


class Transform(Stage):
    """`turn` counts the earlier transform stages."""

    name = "transform()"
    account = DECODING

    def __init__(
        self,
        fields: Sequence[str],
        masks: Sequence[str],
        ops: Sequence[Op],
        axes: Sequence[int] | None,
        limits: Limits,
        turn: int,
    ) -> None:
        self.targets = [(alternatives(name), name in masks) for name in (*fields, *masks)]
        needed = max((op.fewest_dimensions for op in ops), default=1)
        self._axes_given = axes is not None
        if axes is None:
            extensions = {extension_of(name) for names, _ in self.targets for name in names}
            least = 2 if extensions & IMAGE_EXTENSIONS else 1
            axes = range(-max([least, *(op.dimensions for op in ops)]), 0)
        elif not isinstance(axes, Sequence) or len(set(axes)) < max(needed, len(axes)):
            raise UsageError(f"axes must list at least {needed} different axes, not {axes!r}.")
        if not fields and not masks:
            raise UsageError('transform() needs a field, as in transform("jpg", T.Resize(256)).')
        if len({*fields, *masks}) < len(fields) + len(masks):
            raise UsageError(
                f"transform() got a field twice, in {list(fields)} and masks={list(masks)}. "
                "Name each once: masks go in masks= alone."
            )
        self._ops = ops
        self._axes = tuple(axes)
        self._needed = needed
        self._limits = limits
        self._turn = turn

    def __call__(self, value: Any, context: Context) -> Any:
        work = []
        for names, is_mask in self.targets:
            field = find_field(value, names)
            try:
                raster = raster_of(
                    field, value[field], self._axes, self._axes_given, is_mask, self._limits
                )
            except Exception as error:
                raise SampleError(f"field {field!r}: {describe(error)}") from error
            work.append((field, raster, is_mask))

        shape = work[0][1].shape
        if len(shape) < self._needed or (len(work) > 1 and any(w[1].shape != shape for w in work)):
            raise SampleError(
                f"the fields must all have the same {self._needed}D size, but have "
                f"{ {field: raster.shape for field, raster, _ in work} }. Resize them when "
                "packing, or pass axes= if these are not the spatial axes."
            )
        geometry = Geometry(shape)
        draws = Draws(context.draw_name("transform", self._turn))
        for op in self._ops:
            op.apply(geometry, draws)
        if len(work) > 1:  # a JPEG decoded at reduced scale can only start on that scale's grid
            view = geometry.views[0]
            view.snap_to(max(raster.reduction(view.shrink()) for _, raster, _ in work))

        # Other threads take what they have time for; this one does the rest.
        offers = []
        if len(work) > 1 and context.pool and np.prod(shape) >= _WORTH_A_THREAD:
            submit = context.pool.submit
            offers = [
                submit(self._render, n, *work[n], geometry, context) for n in range(1, len(work))
            ]
        for number, (field, raster, is_mask) in enumerate(work):
            if not (number and offers) or offers[number - 1].cancel():
                value[field] = self._render(number, field, raster, is_mask, geometry, context)
        for number, offer in enumerate(offers, 1):
            if not offer.cancelled():
                value[work[number][0]] = offer.result()
        return value

    def _render(
        self,
        number: int,
        field: str,
        raster: Raster,
        is_mask: bool,
        geometry: Geometry,
        context: Context,
    ) -> Any:
        try:
            array = render(raster, geometry, is_mask)
        except Exception as error:
            raise SampleError(f"field {field!r}: {describe(error)}") from error
        kind = raster.kind
        if kind == "pil":
            from PIL import Image

            return Image.fromarray(np.ascontiguousarray(array))
        if kind != "image":
            array = np.moveaxis(array, range(len(raster.axes)), raster.axes)
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        if context.slots and dtype.kind in "biufc":
            name = self._turn, number
            if slot := context.slots.claim(name, context.row, array.shape, dtype, kind):
                slot[0][...] = array
                return slot[1]
        out = np.array(array, dtype, order="C")
        if kind == "array":
            return out
        return torch.from_numpy(out.transpose(2, 0, 1) if kind == "image" else out)
