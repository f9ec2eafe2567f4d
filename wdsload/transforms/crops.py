"""The ops that pick a box."""

import math
from collections.abc import Sequence
from typing import Any

from wdsload.arguments import whole_number
from wdsload.errors import SampleError, UsageError
from wdsload.transforms.geometry import Geometry, Padding
from wdsload.transforms.op import Draws, GeometricOp
from wdsload.transforms.sizes import (
    Size,
    SizedOp,
    drawn,
    fill_of,
    filter_of,
    for_each_axis,
    range_of,
    sizes_of,
)

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


class RandomResizedCrop(GeometricOp):
    """A box of random area and aspect ratio, resized to `size`."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        sizes = sizes_of("size", size)
        if len(sizes) > 2:
            raise UsageError(
                f"RandomResizedCrop takes a height and a width, not {size!r}. For volumes, use "
                "RandomCrop and then Resize."
            )
        self.size = (sizes[0], sizes[-1])
        self.scale = range_of("scale", scale, 0)
        self.ratio = range_of("ratio", ratio)
        self.filter = filter_of(interpolation, antialias)

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        height, width = geometry.shape[-2:]
        narrowest, widest = self.ratio
        for _ in range(10):
            area = height * width * draws.uniform(*self.scale)
            aspect = narrowest * (widest / narrowest) ** draws.uniform()
            rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < rows <= height and 0 < columns <= width:
                offsets = draws.below(height - rows + 1), draws.below(width - columns + 1)
                break
        else:  # the largest central box of an allowed shape
            rows = max(1, min(height, round(width / narrowest)))
            columns = max(1, min(width, round(height * widest)))
            offsets = (height - rows) // 2, (width - columns) // 2
        geometry.crop(offsets, (rows, columns))
        geometry.resize(self.size, drawn(self.filter, draws))


class Pad(GeometricOp):
    """Adds a border: one width, (across, down), or (left, top, right, bottom)."""

    def __init__(
        self, padding: Size, fill: float | Sequence[float] = 0, padding_mode: str = "constant"
    ) -> None:
        self.padding = _padding_of(padding)
        self.fill = fill_of(fill)
        self.padding_mode = _mode_of(padding_mode)

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        left, top, right, bottom = (self.padding * 4)[:4]
        geometry.pad([(top, bottom), (left, right)], Padding(self.padding_mode, self.fill))


class RandomCrop(SizedOp):
    """A box of `size` at a random place. Three sizes crop a volume."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: float | Sequence[float] = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__(size)
        self.padding = _padding_of(padding or 0)
        self.pad_if_needed = pad_if_needed
        self.fill = fill_of(fill)
        self.padding_mode = _mode_of(padding_mode)

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        size = for_each_axis(self.size, geometry)
        amounts = [(self.padding[0], self.padding[0])] * len(size)
        if len(self.padding) > 1:
            left, top, right, bottom = (self.padding * 2)[:4]
            amounts = [*[(0, 0)] * (len(size) - 2), (top, bottom), (left, right)][-len(size) :]
        shape = geometry.shape[-len(size) :]
        for number, (before, after) in enumerate(amounts):
            lacking = max(0, size[number] - shape[number] - before - after)
            if lacking and not self.pad_if_needed:
                raise SampleError(
                    f"a crop of {size} does not fit into {tuple(shape)}. Pass "
                    "pad_if_needed=True, or put a Resize before it."
                )
            amounts[number] = before + lacking, after + lacking
        geometry.pad(amounts, Padding(self.padding_mode, self.fill))
        room = zip(geometry.shape[-len(size) :], size, strict=True)
        geometry.crop([draws.below(have - want + 1) for have, want in room], size)


class CenterCrop(SizedOp):
    """The central box of `size`. A smaller image is padded with zeros."""

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        size = for_each_axis(self.size, geometry)
        room = [have - want for have, want in zip(geometry.shape[-len(size) :], size, strict=True)]
        if min(room) < 0:
            amounts = [(max(0, -spare // 2), max(0, (1 - spare) // 2)) for spare in room]
            geometry.pad(amounts, Padding())
        geometry.crop([max(0, round(spare / 2)) for spare in room], size)


def _padding_of(padding: Size) -> tuple[int, ...]:
    amounts = padding if isinstance(padding, Sequence) else [padding]
    if len(amounts) not in (1, 2, 4):
        raise UsageError(
            "padding must be one number, (across, down) or (left, top, right, bottom), "
            f"not {padding!r}."
        )
    return tuple(whole_number("padding", amount, 0) for amount in amounts)


def _mode_of(padding_mode: str) -> str:
    if padding_mode not in _PADDING_MODES:
        raise UsageError(f"padding_mode must be one of {_PADDING_MODES}, not {padding_mode!r}.")
    return padding_mode
