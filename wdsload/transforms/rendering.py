"""One field's result, described before anything is decoded."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wdsload.errors import SampleError
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.op import PixelStep
from wdsload.transforms.rasters import Raster

# From a column, row, shape, type and kind to an array in the batch's memory and the value that
# stands for it. None if the batch has no place for it.
Claim = Callable[[Hashable, int, tuple[int, ...], np.dtype[Any], str], Any]


class Rendering:
    """The renderer sets `value`, or `error`."""

    value: Any = None
    error: Exception | None = None
    mask_fill: float | None = None  # None unless it is a mask
    may_reduce = True  # a JPEG may be scaled down in the DCT
    is_large = False  # worth a thread of its own
    _out: NDArray[Any]
    _order: Sequence[int] | None = None  # in place of the raster's, once a step has added channels

    def __init__(
        self,
        field: str,
        raster: Raster,
        geometry: Geometry,
        claim: Claim | None,
        column: Hashable,
        row: int,
    ) -> None:
        self.field = field
        self.raster = raster
        self.geometry = geometry
        self.row = row
        self._claim = claim
        self._column = column

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """The array to fill, in its stored order, in the batch's memory if that is possible."""
        kind = self.raster.kind
        slot = self._claim and self._claim(self._column, self.row, shape, dtype, kind)
        self._out, self.value = slot or new_result(shape, dtype, kind)
        return self._out

    def store(self, array: NDArray[Any]) -> None:
        """Copies a result that has its spatial axes first."""
        array = array.transpose(self._order or self.raster.stored_order)
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        self.allocate(array.shape, dtype)[...] = array

    def run_steps(self, steps: Sequence[PixelStep], takes_floats: bool) -> None:
        """Runs pixel steps on each frame of the result."""
        order = self._order or self.raster.stored_order
        is_image = self.raster.kind == "image"
        frames = self._out if is_image else _as_frames(self._out.transpose(np.argsort(order)))
        places = np.ndindex(frames.shape[:-3]) if frames.ndim > 3 else [()]
        if frames.dtype.kind == "f" and takes_floats:
            for place in places:
                for step in steps:
                    step.on_floats(torch.from_numpy(frames[place]).permute(2, 0, 1))
            return
        if frames.dtype != np.uint8:
            raise SampleError(
                f"colour ops need uint8 pixels, but these are {frames.dtype}. Convert them "
                "first, or move the ops before the conversion to floats."
            )
        results = frames
        for place in places:
            pixels = frame = frames[place]
            for step in steps:
                pixels = step(np.ascontiguousarray(pixels))
            pixels = pixels if pixels.ndim == 3 else pixels[..., None]
            if pixels.shape[-1] != results.shape[-1]:
                results = np.empty((*frames.shape[:-1], pixels.shape[-1]), np.uint8)
            if pixels is not frame:
                results[place] = pixels
        if results is not frames:  # the number of channels has changed
            self._claim = None
            if len(order) < results.ndim:
                self._order = (0, 1, 2) if self.raster.kind == "pil" else (2, 0, 1)
            self.store(np.moveaxis(results, (-3, -2), (0, 1)))

    @property
    def is_uint8(self) -> bool:
        return bool(self._out.dtype == np.uint8)

    def result(self) -> Any:
        if self.raster.kind != "pil":
            return self.value
        from PIL import Image

        return Image.fromarray(self._out[..., 0] if self._out.shape[2:] == (1,) else self._out)


def new_result(shape: tuple[int, ...], dtype: np.dtype[Any], kind: str) -> tuple[NDArray[Any], Any]:
    """An array to fill, and the value that stands for it."""
    out = np.empty(shape, dtype)
    if kind == "image":
        return out, torch.from_numpy(out.swapaxes(-1, -2).swapaxes(-2, -3))
    return out, torch.from_numpy(out) if kind == "tensor" else out


def _as_frames(array: NDArray[Any]) -> NDArray[Any]:
    """From the spatial axes first to ... x H x W x C."""
    return array[..., None] if array.ndim == 2 else np.moveaxis(array, (0, 1), (-3, -2))
