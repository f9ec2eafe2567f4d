"""The commonest case, a resized box of a JPEG, with all its Python done beforehand.

Decoding empties the CPU's caches, and Python that runs after it is several times slower. So a few
samples are prepared together, and each then needs only two or three calls, straight into its batch.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from wdsload.codecs.jpeg.partial import part_for
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.rasters import JpegRaster
from wdsload.transforms.resample import KERNELS, smooth_spans

_SMALLEST_SCRATCH = 1 << 20


class Scratch:
    """Where one thread decodes one image after another."""

    def __init__(self) -> None:
        self._buffer = np.empty(0, np.uint8)

    def of(self, size: int) -> NDArray[np.uint8]:
        if size > len(self._buffer):
            self._buffer = np.empty(max(2 * size, _SMALLEST_SCRATCH), np.uint8)
        return self._buffer


def prepare(
    raster: JpegRaster, geometry: Geometry, out: torch.Tensor, scratch: Scratch
) -> Callable[[], bool] | None:
    """A call that fills `out` (1 x 3 x H x W, channels last), or says that `render` must."""
    view = geometry.views[0]
    kernel = KERNELS.get(view.filter) if view.filter else None
    if kernel is None or len(geometry.views) > 1 or view.axes[0].flip:
        return None
    reduction = raster.reduction(view)
    down, across = smooth_spans(view, reduction)
    box = down.first, across.first, down.last, across.last
    if (part := part_for(raster.data, raster.header, box, reduction)) is None:
        return None

    row = part.width * 3
    buffer = scratch.of(part.height * row)
    shape = 1, 3, down.last - down.first, across.last - across.first
    offset = (down.first - part.top) * row + (across.first - part.left) * 3
    source = torch.from_numpy(
        np.ndarray(shape, np.uint8, buffer, offset, (shape[2] * row, 1, row, 3))
    )
    size, mirror = (down.count, across.count), view.axes[1].flip

    def whole() -> bool:
        if decoded := part.decode_into(buffer):
            # The kernel would copy the box anyway; mirroring makes that copy.
            kernel(source.flip(3) if mirror else source, size, False, None, None, out=out)
        return decoded

    def window() -> bool:
        if decoded := part.decode_into(buffer):
            resized = kernel(source, size, False, down.scale, across.scale)
            kept = resized[:, :, down.skip : down.keep, across.skip : across.keep]
            out.copy_(kept.flip(3) if mirror else kept)
        return decoded

    return whole if down.scale is None and across.scale is None else window
