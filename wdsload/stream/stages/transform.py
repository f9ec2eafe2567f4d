"""The first half of transform(): draws one geometry for several fields, from their headers."""

import math
from collections.abc import Sequence
from typing import Any

from wdsload.codecs.decode import Limits, extension_of
from wdsload.codecs.images import IMAGE_EXTENSIONS
from wdsload.errors import SampleError, UsageError
from wdsload.stream.stages.base import DECODING, Context, Stage, alternatives, find_field
from wdsload.stream.stages.rendering import Prepared, Rendering
from wdsload.stream.stages.running import describe
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.op import Draws, GeometricOp
from wdsload.transforms.rasters import raster_of

_WORTH_A_THREAD = 1 << 18  # source pixels in a field


class Transform(Stage):
    """`turn` counts the earlier transform stages. A Render stage must follow."""

    name = "transform()"
    account = DECODING

    def __init__(
        self,
        fields: Sequence[str],
        masks: Sequence[str],
        ops: Sequence[GeometricOp],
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

    def __call__(self, value: Any, context: Context) -> Prepared:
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
            view.snap_to(max(raster.reduction(view) for _, raster, _ in work))

        is_large = len(work) > 1 and math.prod(shape) >= _WORTH_A_THREAD
        pool = context.pool if is_large else None
        renderings = [
            Rendering(*target, geometry, context, (self._turn, number), may_move=bool(pool))
            for number, target in enumerate(work)
        ]
        return Prepared(value, renderings, pool)
