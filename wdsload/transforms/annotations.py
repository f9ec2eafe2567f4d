"""Boxes and points, which follow the geometry as they do in torchvision's v2 transforms."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wdsload.errors import SampleError, UsageError
from wdsload.plan.hashing import Ints
from wdsload.transforms.draws import Bools, Draws
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.op import GeometricOp

Coordinates = NDArray[np.float64]

# Calls a function with the number of each of some rows, and the values of that row's first mask.
OnMasks = Callable[[Callable[[int, NDArray[Any]], None], Bools], None]


class Marks(NamedTuple):
    """One field's boxes or points, of all the rows together."""

    corners: Coordinates  # marks x corners x (x, y). A box has two corners, and a point has one
    owners: Ints  # the row of each


class AnnotatedGeometry(Geometry):
    """Also moves boxes and points, in place, and lets an op look at the masks."""

    def __init__(
        self, shapes: Ints, on_masks: OnMasks, boxes: list[Marks], points: list[Marks]
    ) -> None:
        super().__init__(shapes)
        self.on_masks, self.boxes, self.points = on_masks, boxes, points
        self.kept: Bools | None = None  # the boxes that are not to be dropped

    def flip(self, axis: int, rows: Bools) -> None:
        super().flip(axis, rows)
        column = (-1 - axis) % self.shapes.shape[1]
        for corners, owners in (*self.boxes, *self.points):
            chosen = (rows & self.active)[owners]
            # Points are pixels' numbers, where boxes are pixels' edges.
            last = self.shapes[owners[chosen], axis] - (corners.shape[1] == 1)
            corners[chosen, :, column] = last[:, None] - corners[chosen, ::-1, column]

    def _moved(self, scale: Any, shift: Any) -> None:
        for corners, owners in (*self.boxes, *self.points):
            corners *= np.broadcast_to(scale, self.shapes.shape)[owners, None, ::-1]
            corners += np.broadcast_to(shift, self.shapes.shape)[owners, None, ::-1]
        for corners, owners in self.boxes:
            clipped = np.clip(corners, 0, self.shapes[owners, None, ::-1])
            np.copyto(corners, clipped, where=self.active[owners, None, None])


class SanitizeBoundingBoxes(GeometricOp):
    """Drops the boxes that have become too small, with their labels, instance masks and points.

    min_size  The least height and width of a box that stays, in pixels.
    min_area  Its least area.
    labels    The fields that have an entry for each box. By default these are `labels`, and COCO's
              `crowd` and `area` if they are there, with any extension. Pass [] for none.
    """

    is_random = False

    def __init__(
        self,
        min_size: float = 1.0,
        min_area: float = 1.0,
        labels: str | Sequence[str] | None = None,
    ) -> None:
        for name, value in ("min_size", min_size), ("min_area", min_area):
            if not (isinstance(value, Real) and value >= 0):
                raise UsageError(f"{name} must be a number of pixels, not {value!r}.")
        names = [labels] if isinstance(labels, str) else labels
        if not (isinstance(names, Sequence | None) and all(type(n) is str for n in names or ())):
            raise UsageError(f"labels must be a field's name or a list of names, not {labels!r}.")
        self.min_size: float = min_size
        self.min_area: float = min_area
        self.labels = None if names is None else tuple(names)

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        assert isinstance(geometry, AnnotatedGeometry)
        corners, owners = geometry.boxes[0]
        widths, heights = np.diff(corners.astype(np.float32), axis=1)[:, 0].T
        kept = (np.minimum(widths, heights) >= self.min_size) & (widths * heights >= self.min_area)
        kept |= ~geometry.active[owners]
        geometry.kept = kept if geometry.kept is None else kept & geometry.kept


def boxes_of(value: Any) -> Coordinates:
    """A copy, as N x 4 XYXY."""
    if hasattr(value, "canvas_size"):  # torchvision's BoundingBoxes
        from torchvision.transforms.v2.functional import convert_bounding_box_format

        if value.shape[-1] == 4:
            value = convert_bounding_box_format(_plain(value).double(), value.format, "XYXY")
    boxes = _coordinates_of(value)
    if boxes.size and (boxes.shape[-1:] != (4,) or boxes.ndim > 2):
        raise SampleError(
            f"boxes must be N x 4, as left, top, right and bottom in pixels, not {boxes.shape}."
        )
    return boxes.reshape(-1, 4)


def points_of(value: Any) -> Coordinates:
    """A copy, with x and y first on its last axis."""
    points = _coordinates_of(value)
    if points.shape == (0,):
        return points.reshape(0, 2)
    if points.shape[-1:] not in ((2,), (3,)):
        raise SampleError(
            f"points must have the shape ... x 2 (x, y) or ... x 3 (x, y, visibility), not "
            f"{points.shape}. Reshape them with map_dict() first."
        )
    return points


def in_the_form_of(original: Any, coordinates: Coordinates, size: Sequence[int]) -> Any:
    """`coordinates` as floats, in the container that `original` came in."""
    if not isinstance(original, torch.Tensor):
        is_double = isinstance(original, np.ndarray) and original.dtype == np.float64
        return coordinates if is_double else coordinates.astype(np.float32)
    tensor = torch.from_numpy(coordinates).to(torch.promote_types(original.dtype, torch.float32))
    if not hasattr(original, "canvas_size"):
        return tensor
    from torchvision import tv_tensors
    from torchvision.transforms.v2.functional import convert_bounding_box_format

    if box_format := getattr(original, "format", None):
        tensor = convert_bounding_box_format(tensor, "XYXY", box_format)
    return tv_tensors.wrap(tensor, like=original, canvas_size=tuple(size))


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_subclass(torch.Tensor)


def _coordinates_of(value: Any) -> Coordinates:
    if isinstance(value, torch.Tensor):
        value = _plain(value).double().numpy(force=True)
    try:
        return np.array(value, np.float64, order="C")
    except (TypeError, ValueError):
        raise SampleError(
            f"it holds a {type(value).__name__}, not an array of coordinates. Pick the array out "
            "with map() first."
        ) from None
