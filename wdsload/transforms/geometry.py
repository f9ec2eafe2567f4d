"""A chain of crops, resizes and flips, worked out from a shape alone, before any decoding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from wdsload.errors import SampleError

Box = Sequence[tuple[int, int]]  # the start and stop on each spatial axis


class Filter(NamedTuple):
    name: str = "bilinear"
    antialias: bool = True


class Padding(NamedTuple):
    mode: str = "constant"
    fill: Any = 0


@dataclass(slots=True)
class Axis:
    """Source `start:stop` is resized to `size`. Of that, `low:high` is kept, and maybe flipped.

    `low:high` reaches beyond `0:size` where there is padding.
    """

    start: int
    stop: int
    size: int
    low: int
    high: int
    flip: bool = False

    def as_span(self) -> tuple[int, int, int, int, int, bool]:
        return self.start, self.stop, self.size, self.low, self.high, self.flip


class Window:
    """One box of the source, resized or padded, cropped and flipped: what one copy can do."""

    __slots__ = ("axes", "filter", "padding")

    def __init__(self, shape: Sequence[int]) -> None:
        self.axes = [Axis(0, length, length, 0, length) for length in shape]
        self.filter: Filter | None = None
        self.padding: Padding | None = None

    def shrink(self) -> float:
        """The least factor by which an axis is scaled down."""
        return min([(axis.stop - axis.start) / axis.size for axis in self.axes])

    def source_box(self) -> Box:
        """All of the source that the result can depend on."""
        if self.filter or self.padding:
            return [(axis.start, axis.stop) for axis in self.axes]
        return [(axis.start + axis.low, axis.start + axis.high) for axis in self.axes]


class Geometry:
    """Most chains collapse to one window. A second resize, or work on padding, starts another.

    Sizes and offsets apply to the last axes, so that 2D ops act on each slice of a volume.
    """

    __slots__ = ("fields", "shape", "windows")

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = list(shape)
        self.windows = [Window(shape)]
        self.fields: dict[str, Any] | None = None  # for an op to add to the sample

    def crop(self, offsets: Sequence[int], sizes: Sequence[int]) -> None:
        axes = self.windows[-1].axes
        for number in range(-len(sizes), 0):
            axis, offset, size = axes[number], offsets[number], sizes[number]
            axis.low = axis.high - offset - size if axis.flip else axis.low + offset
            axis.high = axis.low + size
            self.shape[number] = size

    def resize(self, sizes: Sequence[int], filter: Filter) -> None:
        if self.shape[-len(sizes) :] == list(sizes):
            return
        window = self._plain_window()
        window.filter = filter
        for number in range(-len(sizes), 0):
            axis = window.axes[number]
            axis.size = axis.high = self.shape[number] = sizes[number]

    def pad(self, amounts: Sequence[tuple[int, int]], padding: Padding) -> None:
        if not any(before or after for before, after in amounts):
            return
        window = self._plain_window()
        window.padding = padding
        for number in range(-len(amounts), 0):
            axis = window.axes[number]
            before, after = amounts[number][::-1] if axis.flip else amounts[number]
            axis.low, axis.high = -before, axis.high + after
            self.shape[number] += before + after

    def flip(self, number: int) -> None:
        axis = self.windows[-1].axes[number]
        axis.flip = not axis.flip

    def check_size(self, limit: int) -> None:
        """Refuses to enlarge anything beyond `limit` pixels."""
        if len(self.windows) == 1 and math.prod(self.shape) <= limit:
            return
        source = [axis.stop - axis.start for axis in self.windows[0].axes]
        for window in self.windows:
            shape = [axis.high - axis.low for axis in window.axes]
            if math.prod(shape) > max(limit, math.prod(source)):
                raise SampleError(
                    f"the ops would enlarge {tuple(source)} to {tuple(shape)}, above the limit of "
                    f"{limit:,} pixels. Give Resize a max_size, or crop after it. If the result "
                    "really is that large, raise max_pixels."
                )

    def _plain_window(self) -> Window:
        """A window that only picks a box of its source, and keeps all of it."""
        window = self.windows[-1]
        if window.filter or window.padding:
            self.windows.append(Window(self.shape))
            return self.windows[-1]
        for axis in window.axes:
            axis.start, axis.stop = axis.start + axis.low, axis.start + axis.high
            axis.size = axis.high = axis.high - axis.low
            axis.low = 0
        return window
