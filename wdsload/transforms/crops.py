"""The ops that pick a box."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wdsload.arguments import whole_number
from wdsload.errors import UsageError
from wdsload.kernel import PADDING_MODES
from wdsload.plan.hashing import Ints
from wdsload.transforms.draws import Draws, Floats
from wdsload.transforms.geometry import Geometry, Padding
from wdsload.transforms.op import GeometricOp
from wdsload.transforms.parameters import TINY, Filter, Size, SizedOp, fill_of, sizes_of, span_in

_TRIES = (2, 8)  # few rows need the second round


def draw_boxes(
    areas: Ints | Floats,
    largest: Ints,
    scale: tuple[float, float],
    ratio: tuple[float, float],
    draws: Draws,
) -> Ints:
    """Rows x 2: the sides of the first of ten random boxes that fits into `largest`, or zeros.

    `ratio` is that of the second side to the first.
    """
    sides, rows = np.zeros_like(largest), np.arange(len(areas))
    for tries in _TRIES:
        own = Draws(draws.part(tries).keys[rows])
        side = np.sqrt(areas[rows] * (scale[0] + (scale[1] - scale[0]) * own.fractions(tries)))
        stretch = math.sqrt(ratio[0]) * math.sqrt(ratio[1] / ratio[0]) ** own.fractions(tries)
        first, second = np.rint(side / stretch), np.rint(side * stretch)
        fit = (first <= largest[rows, 0]) & (second <= largest[rows, 1]) & (first * second > 0)
        chosen = fit.argmax(0), np.arange(len(rows))
        found = fit[chosen]
        sides[rows, 0], sides[rows, 1] = first[chosen] * found, second[chosen] * found
        rows = rows[~found]
        if not len(rows):
            break
    return sides


def random_offsets(room: Ints, draws: Draws) -> Ints:
    """From 0 to `room`, which is rows x axes."""
    return np.array([draws.below(spare + 1) for spare in room.T]).T


class RandomResizedCrop(GeometricOp):
    """Crops a box of random area and shape from an image, and resizes it.

    size           Of the result: (height, width), or one number for a square.
    scale          The least and the most of the image's area that the box covers.
    ratio          The range of the box's width over its height.
    interpolation  "bilinear", "bicubic", "nearest", or "random" for one of the first two.
    antialias      Averages over all the pixels that an output pixel covers, as Pillow does.
    """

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
        self.scale = span_in("scale", scale, 0)
        self.ratio = span_in("ratio", ratio, TINY)
        self.filter = Filter(interpolation, antialias)

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        shapes = geometry.shapes[:, -2:]
        height, width = shapes.T
        sizes = draw_boxes(height * width, shapes, self.scale, self.ratio, draws)
        offsets = random_offsets(shapes - sizes, draws)
        missing = sizes[:, 0] == 0
        if missing.any():  # these get the largest central box of an allowed shape
            narrowest, widest = self.ratio
            largest = np.rint([width / narrowest, height * widest]).T
            sizes[missing] = np.clip(largest, 1, shapes)[missing]
            offsets[missing] = (shapes - sizes)[missing] // 2
        geometry.crop(offsets, sizes)
        geometry.resize(self.size, self.filter.drawn(draws))


class Pad(GeometricOp):
    """Adds a border.

    padding       The border: one width, (across, down), or (left, top, right, bottom).
    fill          Its value: one number, or one for each channel.
    padding_mode  "constant" uses `fill`. "edge", "reflect" and "symmetric" repeat the image.
    """

    is_random = False

    def __init__(
        self, padding: Size, fill: float | Sequence[float] = 0, padding_mode: str = "constant"
    ) -> None:
        self.padding = _padding_of(padding)
        self.border = Padding(_mode_of(padding_mode), fill_of(fill))

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        left, top, right, bottom = (self.padding * 4)[:4]
        geometry.pad((top, left), (bottom, right), self.border)


class RandomCrop(SizedOp):
    """Crops at a random place, after adding a border if you ask for one.

    size           (height, width), or one number for a square. Three numbers crop a volume.
    pad_if_needed  Pads an image that is too small, which is otherwise an error.
    padding        The border: one width, (across, down), or (left, top, right, bottom).
    fill           Its value: one number, or one for each channel.
    padding_mode   "constant" uses `fill`. "edge", "reflect" and "symmetric" repeat the image.
    """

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
        self.border = Padding(_mode_of(padding_mode), fill_of(fill))

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        size = self.size_in(geometry)
        axes = len(size)
        before = after = np.full(axes, self.padding[0])
        if len(self.padding) > 1:
            left, top, right, bottom = (self.padding * 2)[:4]
            amounts = [*[(0, 0)] * axes, (top, bottom), (left, right)][-axes:]
            before, after = np.array(amounts).T
        shapes = geometry.shapes[:, -axes:]
        room = shapes + (before + after - size)
        lacking = np.maximum(0, -room)
        if not self.pad_if_needed:
            geometry.refuse(
                np.any(lacking, 1),
                lambda row: (
                    f"a crop of {size} does not fit into {tuple(shapes[row].tolist())}. "
                    "Pass pad_if_needed=True, or put a Resize before it."
                ),
            )
        geometry.pad(before + lacking, after + lacking, self.border)
        geometry.crop(random_offsets(room + 2 * lacking, draws), size)


class CenterCrop(SizedOp):
    """The central box of `size`. A smaller image is padded with zeros."""

    is_random = False
    border = Padding()

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        size = self.size_in(geometry)
        room = geometry.shapes[:, -len(size) :] - size
        if room.min() < 0:
            lacking = np.maximum(0, -room)
            geometry.pad(lacking // 2, lacking - lacking // 2, self.border)
        geometry.crop(np.rint(np.maximum(0, room) / 2).astype(np.int64), size)


def _padding_of(padding: Size) -> tuple[int, ...]:
    amounts = padding if isinstance(padding, Sequence) else [padding]
    if len(amounts) not in (1, 2, 4):
        raise UsageError(
            "padding must be one number, (across, down) or (left, top, right, bottom), "
            f"not {padding!r}."
        )
    return tuple(whole_number("padding", amount, 0, most=1 << 31) for amount in amounts)


def _mode_of(padding_mode: str) -> str:
    if padding_mode not in PADDING_MODES:
        raise UsageError(f"padding_mode must be one of {PADDING_MODES}, not {padding_mode!r}.")
    return padding_mode
