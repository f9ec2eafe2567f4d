"""Chains of crops, resizes, pads and flips, worked out from shapes alone, for many rows at once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wdsload.errors import SampleError
from wdsload.plan.hashing import Ints
from wdsload.transforms.draws import Bools

# Added to the kernel's BILINEAR or BICUBIC, for torch's filter of that name with no antialiasing.
NO_ANTIALIAS = 4


class Padding(NamedTuple):
    mode: str = "constant"
    fill: Sequence[float] = (0,)  # one value, or one for each channel
    mask_fill: float = 0  # unless transform() was given one


class Window(NamedTuple):
    """What one copy can do to each of some rows.

    `spans` is 6 x rows x axes: start, stop, size, low, high and flip. The source's `start:stop` is
    resized to `size`. Of that, `low:high` is kept, with padding beyond `0:size`, and maybe flipped.
    """

    rows: Ints
    spans: Ints
    filters: Ints  # 0 where nothing is resized
    paddings: Ints  # places in `Geometry.paddings`; 0 where nothing is padded

    def only(self, chosen: Bools) -> "Window":
        if chosen.all():
            return self
        rows, spans, filters, paddings = self
        return Window(rows[chosen], spans[:, chosen], filters[chosen], paddings[chosen])

    @property
    def shapes(self) -> Ints:
        shapes: Ints = self.spans[4] - self.spans[3]
        return shapes


class Geometry:
    """Most chains collapse to one window. A second resize, or work on padding, starts another.

    Sizes and offsets apply to the last axes, so that 2D ops act on each slice of a volume. They
    are the same for all rows, or have a row each.
    """

    def __init__(self, shapes: Ints) -> None:
        rows = len(shapes)
        self.shapes = shapes  # rows x axes, as they are now
        self.active: Bools = np.ones(rows, bool)  # the rows that the current op runs on
        self.paddings = [Padding()]
        self.errors: dict[int, Exception] = {}
        self.fields: dict[str, Ints] = {}  # for an op to add to the samples
        self._source_shapes = shapes
        self._earlier: list[Window] = []
        self._spans = np.zeros((6, *shapes.shape), np.int64)
        self._spans[1] = self._spans[2] = self._spans[4] = shapes
        self._filters, self._paddings = np.zeros((2, rows), np.int64)

    def crop(self, offsets: ArrayLike, sizes: ArrayLike) -> None:
        offsets, self.shapes = self._on_all_axes(offsets, 0), self._on_all_axes(sizes, self.shapes)
        low, high, flip = self._spans[3:]
        low[:] = np.where(flip, high - offsets - self.shapes, low + offsets)
        high[:] = low + self.shapes
        self._moved(1, -offsets)

    def resize(self, sizes: ArrayLike, filter: int | Ints) -> None:
        before, sizes = self.shapes, self._on_all_axes(sizes, self.shapes)
        rows = np.any(sizes != before, 1)
        # The kernel can still decode the crop that comes before a filter that it lacks.
        self._start_window(rows & ((self._filters | self._paddings | filter & NO_ANTIALIAS) != 0))
        self._rebase(rows)
        np.copyto(self._spans[2], sizes, where=rows[:, None])
        np.copyto(self._spans[4], sizes, where=rows[:, None])
        np.copyto(self._filters, filter, where=rows)
        self.shapes = sizes
        self._moved(sizes / before, 0)

    def pad(self, before: ArrayLike, after: ArrayLike, padding: Padding) -> None:
        before, after = self._on_all_axes(before, 0), self._on_all_axes(after, 0)
        rows = np.any(before + after, 1)
        if rows.any():
            size, low, high, flip = self._spans[2:]
            is_cropped = (self._filters != 0) & np.any(self.shapes != size, 1)
            self._start_window(rows & (is_cropped | (self._paddings != 0)))
            self._rebase(rows & (self._filters == 0))
            low -= np.where(flip, after, before)
            high += np.where(flip, before, after)
            self._paddings[rows] = len(self.paddings)
            self.paddings.append(padding)
            self.shapes = self.shapes + before + after
        self._moved(1, before)

    def flip(self, axis: int, rows: Bools) -> None:
        self._spans[5, :, axis] ^= rows & self.active

    def refuse(self, rows: Bools, why: Callable[[int], str]) -> None:
        for row in np.flatnonzero(rows & self.active).tolist():
            self.errors.setdefault(row, SampleError(why(row)))

    def windows(self, max_pixels: int) -> list[Window]:
        """In order; the last has all the rows. It refuses to enlarge any beyond `max_pixels`."""
        self._rebase((self._filters | self._paddings) == 0)
        last = Window(np.arange(len(self.shapes)), self._spans, self._filters, self._paddings)
        for window in (*self._earlier, last):
            areas = window.shapes.prod(1, np.float64)
            for place in np.flatnonzero(areas > max_pixels).tolist():
                row = int(window.rows[place])
                source, shape = self._source_shapes[row], window.shapes[place]
                if areas[place] > source.prod():
                    self.errors[row] = SampleError(
                        f"the ops would enlarge {tuple(source.tolist())} to "
                        f"{tuple(shape.tolist())}, above the limit of {max_pixels:,} pixels. Give "
                        "Resize a max_size, or crop after it. If the result really is that large, "
                        "raise max_pixels."
                    )
        return [*self._earlier, last]

    def _moved(self, scale: Any, shift: Any) -> None:
        """For a subclass that has more to move than pixels."""

    def _on_all_axes(self, values: Any, unchanged: int | Ints) -> Ints:
        """`values` for the last axes of the active rows, and `unchanged` elsewhere."""
        result = np.empty_like(self.shapes)
        result[:] = unchanged
        axes = np.shape(values)[-1]
        np.copyto(result[:, -axes:], values, where=self.active[:, None])
        return result

    def _rebase(self, rows: Bools) -> None:
        """Makes the part that is kept the source box, for rows that have only been cropped."""
        if rows.any():
            start, stop, size, low, high, _ = self._spans
            shift = low * rows[:, None]
            start += shift
            low -= shift
            high -= shift
            np.copyto(size, high, where=rows[:, None])
            np.copyto(stop, start + high, where=rows[:, None])

    def _start_window(self, rows: Bools) -> None:
        if rows.any():
            self._rebase(rows & ((self._filters | self._paddings) == 0))
            state = self._spans[:, rows], self._filters[rows], self._paddings[rows]
            self._earlier.append(Window(np.flatnonzero(rows), *state))
            self._spans[:, rows] = self._filters[rows] = self._paddings[rows] = 0
            for number in (1, 2, 4):
                self._spans[number, rows] = self.shapes[rows]
