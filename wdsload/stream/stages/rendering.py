"""The second half of transform(): decodes the fields and writes them into their batch."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wdsload.errors import SampleError
from wdsload.stream.stages.base import DECODING, Context, Stage
from wdsload.stream.stages.running import describe
from wdsload.threads import Pool
from wdsload.transforms import direct
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.rasters import JpegRaster, Raster
from wdsload.transforms.render import render
from wdsload.transforms.resample import as_batch

_UINT8 = np.dtype(np.uint8)


class Rendering:
    """One field's result, still to be made. With `may_move`, any thread may make it."""

    def __init__(
        self,
        field: str,
        raster: Raster,
        is_mask: bool,
        geometry: Geometry,
        context: Context,
        column: Hashable,
        may_move: bool,
    ) -> None:
        self.field = field
        self._raster, self._is_mask, self._geometry = raster, is_mask, geometry
        self._slots, self._row, self._column = context.slots, context.row, column
        self._direct = None
        if type(raster) is JpegRaster and not may_move:
            pixels, self._value = self._place((*geometry.shape, 3), _UINT8)
            out = as_batch(pixels)
            self._direct = direct.prepare(raster, geometry, out, context.scratch)

    def make(self) -> Any:
        try:
            if self._direct and self._direct():
                return self._value
            array = render(self._raster, self._geometry, self._is_mask)
        except Exception as error:
            raise SampleError(f"field {self.field!r}: {describe(error)}") from error
        raster = self._raster
        if raster.kind == "pil":
            from PIL import Image

            return Image.fromarray(np.ascontiguousarray(array))
        array = array.transpose(raster.stored_order)
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        out, value = self._place(array.shape, dtype)
        out[...] = array
        return value

    def _place(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[NDArray[Any], Any]:
        """An array to fill, in the batch if possible, and the value that stands for it."""
        kind = self._raster.kind
        slots = self._slots if dtype.kind in "biufc" else None
        if slots and (slot := slots.claim(self._column, self._row, shape, dtype, kind)):
            return slot
        out = np.empty(shape, dtype)
        if kind == "array":
            return out, out
        return out, torch.from_numpy(out.transpose(2, 0, 1) if kind == "image" else out)


class Prepared(NamedTuple):
    sample: Any
    renderings: list[Rendering]
    pool: Pool | None  # to share the fields with


class Render(Stage):
    name = "transform()"
    account = DECODING
    only_rearranges = True  # Transform has resolved what was deferred

    def __call__(self, value: Prepared, context: Context) -> Any:
        sample, renderings, pool = value
        if pool is None:
            for rendering in renderings:
                sample[rendering.field] = rendering.make()
            return sample
        # Other threads take what they have time for; this one does the rest.
        first, *others = renderings
        offers = [(rendering, pool.submit(rendering.make)) for rendering in others]
        sample[first.field] = first.make()
        for rendering, offer in offers:
            if offer.cancel():
                sample[rendering.field] = rendering.make()
        for rendering, offer in offers:
            if not offer.cancelled():
                sample[rendering.field] = offer.result()
        return sample
