"""Carries renderings out. This is the one place that chooses between the C kernel and the rest.

A JPEG that needs one crop and resize goes to the kernel with all the others like it, in one call,
straight into the batch. Everything else is read by its raster (simplejpeg, Pillow, NumPy), and
resized by the kernel if that takes it, or else by torch.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.jpeg import kernel
from wdsload.codecs.jpeg.markers import read_header
from wdsload.threads import Pool
from wdsload.transforms import resample
from wdsload.transforms.geometry import Box, Filter, Geometry, Window
from wdsload.transforms.indexing import flipped, nearest, padded
from wdsload.transforms.rasters import ArrayRaster, DecodedPart, JpegRaster, Raster
from wdsload.transforms.rendering import Rendering

_JPEG = b"\xff\xd8"
_UINT8 = np.dtype(np.uint8)
_KERNEL_FILTERS = {
    None: kernel.BILINEAR,
    Filter("bilinear", True): kernel.BILINEAR,
    Filter("bicubic", True): kernel.BICUBIC,
}

Group = list[Rendering]  # of one raster, which is decoded once for them all


class Renderer:
    """Lives for one call of a stage. `blame` gives the error to keep for a rendering that fails."""

    def __init__(
        self, exact: bool, pool: Pool | None, blame: Callable[[Rendering, Exception], Exception]
    ) -> None:
        self._exact = exact
        self._pool = pool
        self._blame = blame

    @cached_property
    def _no_kernel(self) -> str | None:
        return kernel.unavailable()

    def open_jpeg(self, data: bytes, max_pixels: int) -> JpegRaster | None:
        """None if it is no JPEG, or one that only Pillow reads."""
        if not data.startswith(_JPEG):
            return None
        found = self._no_kernel or kernel.read_sizes((data,))[0]
        if not isinstance(found, str):
            return JpegRaster(data, found, None, max_pixels)
        header = read_header(data)
        return header and JpegRaster(data, (header.height, header.width), found, max_pixels)

    def sizes_for_kernel(self, values: Sequence[Any]) -> Sequence[tuple[int, int] | str]:
        """For each value, its height and width if the kernel takes it, or else why not."""
        if not any(type(value) is bytes and value.startswith(_JPEG) for value in values):
            return ["not a JPEG"] * len(values)
        return [self._no_kernel] * len(values) if self._no_kernel else kernel.read_sizes(values)

    def run_kernel(self, jobs: Sequence[tuple[Any, ...]]) -> list[str | None]:
        """The path that each job took, or None if it was handed back."""
        return [path if path in kernel.DONE else None for path in jobs and kernel.render(jobs)]

    def render(self, renderings: Sequence[Rendering]) -> None:
        groups: list[Group] = []
        offers = []
        raster = None
        for rendering in renderings:
            if rendering.raster is raster:
                groups[-1].append(rendering)
            elif rendering.is_large and self._pool and groups:
                offers.append((rendering, self._pool.submit(self._render, [[rendering]])))
            else:
                raster = rendering.raster
                groups.append([rendering])
        self._render(groups)
        # Other threads take what they have time for; this one does the rest.
        for rendering, offer in offers:
            if offer.cancel():
                self._render([[rendering]])
        for _, offer in offers:
            if not offer.cancelled():
                offer.result()

    def _render(self, groups: list[Group]) -> None:
        jobs, direct = [], []
        for group in groups:
            raster = group[0].raster
            try:
                if type(raster) is JpegRaster and not raster.refusal and (crops := _crops(group)):
                    jobs.append((raster.data, raster.entry_points, crops))
                    direct.append((raster, group))
                else:
                    self._render_in_steps(group)
            except Exception as error:
                group[0].error = self._blame(group[0], error)
        for (jpeg, group), outcome in zip(direct, kernel.render(jobs) if jobs else (), strict=True):
            if outcome in kernel.DONE:
                jpeg.path = outcome
            else:
                jpeg.hand_back(outcome)
                self._render([group])

    def _render_in_steps(self, group: Group) -> None:
        source = whole = group[0].raster
        if len(group) > 1:
            boxes = np.array([rendering.geometry.windows[0].source_box() for rendering in group])
            box = list(zip(boxes.min(0)[:, 0].tolist(), boxes.max(0)[:, 1].tolist(), strict=True))
            source = DecodedPart(whole, box, _read(whole, box))
        for rendering in group:
            first, *later = rendering.geometry.windows
            array = self._window(source, first, rendering)
            for window in later:
                array = self._window(ArrayRaster(array, range(len(window.axes))), window, rendering)
            rendering.store(array)

    def _window(self, raster: Raster, window: Window, rendering: Rendering) -> NDArray[Any]:
        """The result with its spatial axes first. It may be a view of the source."""
        if window.padding:  # a window pads or resizes, never both
            return flipped(padded(partial(_read, raster), window, rendering.mask_fill), window)
        if window.filter is None:
            return flipped(_read(raster, window.source_box()), window)
        if rendering.mask_fill is not None or window.filter.name == "nearest":
            return flipped(nearest(partial(_read, raster), window), window)
        pixels = None
        if isinstance(raster, JpegRaster):
            if window.filter in _KERNEL_FILTERS:
                pixels = _decoded_by_kernel(raster, window)
            if pixels is None and rendering.may_reduce and not self._exact:
                pixels = _reduced_by_simplejpeg(raster, window, window.filter)
        return self._resized(raster, window, window.filter) if pixels is None else pixels

    def _resized(self, raster: Raster, window: Window, filter: Filter) -> NDArray[Any]:
        suits_kernel = filter in _KERNEL_FILTERS and len(window.axes) == 2
        if suits_kernel and not (isinstance(raster, JpegRaster) and self._no_kernel):
            box = window.source_box()
            source = _read(raster, box)
            has_kernel = source.dtype == _UINT8 and source.size and not self._no_kernel
            if has_kernel and (pixels := _resized_by_kernel(source, window)) is not None:
                return pixels
            raster = DecodedPart(raster, box, source)
        spans = resample.smooth_spans(window, 1)
        source = _read(raster, [span[:2] for span in spans])
        return flipped(resample.resize(source, spans, filter), window)


def kernel_crop(geometry: Geometry) -> tuple[Any, ...] | None:
    """The spans and filter of a crop, if the kernel can do the whole geometry."""
    window = geometry.windows[0]
    if len(geometry.windows) > 1 or window.padding or window.filter not in _KERNEL_FILTERS:
        return None
    down, across = window.axes
    return down.as_span(), across.as_span(), _KERNEL_FILTERS[window.filter]


def _crops(group: Group) -> list[tuple[Any, ...]] | None:
    crops = []
    for rendering in group:
        if not (crop := kernel_crop(rendering.geometry)):
            return None
        crops.append((rendering.allocate((*rendering.geometry.shape, 3), _UINT8), *crop))
    return crops


def _read(raster: Raster, box: Box) -> NDArray[Any]:
    if isinstance(raster, JpegRaster):
        window = Window(raster.shape)
        for axis, (low, high) in zip(window.axes, box, strict=True):
            axis.low, axis.high = low, high
        if (pixels := _decoded_by_kernel(raster, window)) is not None:
            return pixels
    return raster.read(box)


def _decoded_by_kernel(jpeg: JpegRaster, window: Window) -> NDArray[Any] | None:
    if jpeg.refusal:
        return None
    down, across = window.axes
    out = np.empty((down.high - down.low, across.high - across.low, 3), np.uint8)
    crop = out, down.as_span(), across.as_span(), _KERNEL_FILTERS[window.filter]
    [outcome] = kernel.render([(jpeg.data, jpeg.entry_points, [crop])])
    if outcome not in kernel.DONE:
        jpeg.hand_back(outcome)
        return None
    jpeg.path = outcome
    return out


def _reduced_by_simplejpeg(jpeg: JpegRaster, window: Window, filter: Filter) -> NDArray[Any] | None:
    reduction = jpeg.reduction(window.shrink()) if filter.antialias else 1
    if reduction == 1:
        return None
    spans = resample.smooth_spans(window, reduction)
    source = jpeg.read_reduced([span[:2] for span in spans], reduction)
    return None if source is None else flipped(resample.resize(source, spans, filter), window)


def _resized_by_kernel(source: NDArray[Any], window: Window) -> NDArray[Any] | None:
    """`source` is the window's box, H x W x anything. The kernel takes frames or planes."""
    channels = source.shape[-1]
    is_packed = source.ndim > 2 and channels <= 4 and source.strides[1] == channels
    height_axis = source.ndim - (3 if is_packed else 2)
    spatial = height_axis, height_axis + 1
    frames = np.moveaxis(source, (0, 1), spatial)
    if frames.strides[-1] != 1 or frames.strides[height_axis] < 0:
        frames = np.ascontiguousarray(frames)
    size = [axis.high - axis.low for axis in window.axes]
    others = frames.shape[:height_axis]
    out = np.empty((*others, *size, *frames.shape[height_axis + 2 :]), np.uint8)
    down, across = [(0, axis.stop - axis.start, *axis.as_span()[2:]) for axis in window.axes]
    order = down, across, _KERNEL_FILTERS[window.filter]
    jobs = [(frames[place], None, [(out[place], *order)]) for place in np.ndindex(others)]
    return (
        np.moveaxis(out, spatial, (0, 1)) if kernel.DONE.issuperset(kernel.render(jobs)) else None
    )
