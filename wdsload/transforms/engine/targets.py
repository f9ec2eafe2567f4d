"""The boxes, points and labels of a batch's rows, kept in step with their images."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wdsload.codecs.decode import decode_field
from wdsload.codecs.extensions import codec_of
from wdsload.codecs.failures import in_field
from wdsload.codecs.limits import Limits
from wdsload.errors import SampleError
from wdsload.transforms.annotations import (
    AnnotatedGeometry,
    Coordinates,
    Marks,
    boxes_of,
    in_the_form_of,
    points_of,
)
from wdsload.transforms.engine.context import Context
from wdsload.transforms.op import Scene


class Targets:
    """`columns` has the values of the fields that are named, and they are changed there."""

    def __init__(
        self,
        columns: dict[str, list[Any]],
        boxes: Sequence[str],
        points: Sequence[str],
        labels: Sequence[str] | None,  # None unless boxes are sanitized
        limits: Limits,
        context: Context,
    ) -> None:
        self.columns, self._labels, self._limits, self._context = columns, labels, limits, context
        self._rows = range(len(next(iter(columns.values()))))
        self._boxes = {field: self._read(field, self._checked_boxes, 4) for field in boxes}
        self._points = {field: self._read(field, points_of, 2) for field in points}

    def marks(self) -> tuple[list[Marks], list[Marks]]:
        """Of the boxes, and of the points."""
        boxes = [[each.reshape(-1, 2, 2) for each in rows] for rows in self._boxes.values()]
        points = [[p[..., :2].reshape(-1, 1, 2) for p in rows] for rows in self._points.values()]
        return list(map(_joined, boxes)), list(map(_joined, points))

    def follow(self, geometry: AnnotatedGeometry, masks: dict[str, list[Any]]) -> None:
        """Stores the moved boxes and points, and drops from everything what was sanitized."""
        for rows, marks in zip(self._boxes.values(), geometry.boxes, strict=True):
            rows[:] = self._split(marks.corners.reshape(-1, 4), marks)
        for rows, marks in zip(self._points.values(), geometry.points, strict=True):
            for points, moved in zip(rows, self._split(marks.corners, marks), strict=True):
                points[..., :2] = moved.reshape(points[..., :2].shape)
        kept = [] if geometry.kept is None else self._split(geometry.kept, geometry.boxes[0])
        for row, size in enumerate(geometry.shapes.tolist()):
            if row not in self._context.failed:
                if kept:
                    self._context.attempt(row, self._keep, row, kept[row], masks)
                self._store(row, size)

    def fill(self, scene: Scene, row: int) -> None:
        scene.boxes = [torch.from_numpy(rows[row]) for rows in self._boxes.values()]
        scene.points = [torch.from_numpy(rows[row]) for rows in self._points.values()]

    def take(self, scene: Scene, row: int) -> None:
        for rows, boxes in zip(self._boxes.values(), scene.boxes, strict=True):
            rows[row] = boxes_of(boxes)
        for rows, points in zip(self._points.values(), scene.points, strict=True):
            rows[row] = points_of(points)
        first = (scene.images or scene.masks)[0]
        self._store(row, first.size[::-1] if hasattr(first, "getbands") else first.shape[-2:])

    def _read(self, field: str, convert: Callable[[Any], Coordinates], width: int) -> list[Any]:
        found = [self._context.attempt(row, self._value, field, row, convert) for row in self._rows]
        return [np.empty((0, width)) if each is None else each for each in found]

    def _value(self, field: str, row: int, convert: Callable[[Any], Any]) -> Any:
        values = self.columns[field]
        with in_field(field):
            if isinstance(values[row], bytes):
                values[row] = decode_field(field, values[row], self._limits)
            return convert(values[row])

    def _checked_boxes(self, value: Any) -> Coordinates:
        corners = boxes_of(value)
        if self._labels is None and (corners[:, 2:] < corners[:, :2]).any():
            raise SampleError(
                "a box ends before it starts. Boxes must be left, top, right and bottom (XYXY); "
                "convert widths and heights with map_dict() first."
            )
        return corners

    def _split(self, values: NDArray[Any], marks: Marks) -> list[NDArray[Any]]:
        return [each.copy() for each in np.split(values, marks.owners.searchsorted(self._rows[1:]))]

    def _store(self, row: int, size: Sequence[int]) -> None:
        for field, rows in (self._boxes | self._points).items():
            self.columns[field][row] = in_the_form_of(self.columns[field][row], rows[row], size)

    def _keep(self, row: int, kept: NDArray[np.bool_], masks: dict[str, list[Any]]) -> None:
        for field in self._labels or ():
            self.columns[field][row] = self._value(field, row, lambda v: _kept_labels(v, kept))
        if kept.all():
            return
        for rows in self._boxes.values():
            rows[row] = rows[row][kept]
        for rows in self._points.values():
            if rows[row].ndim == 3 and len(rows[row]) == len(kept):
                rows[row] = rows[row][kept]
        for field, rows in masks.items():
            shape, is_picture = getattr(rows[row], "shape", ()), codec_of(field).raster == "image"
            if not is_picture and len(shape) == 3 and len(rows[row]) == len(kept):
                rows[row] = rows[row][kept]


def _joined(rows: list[Coordinates]) -> Marks:
    return Marks(np.concatenate(rows), np.repeat(np.arange(len(rows)), list(map(len, rows))))


def _kept_labels(labels: Any, kept: NDArray[np.bool_]) -> Any:
    is_array = bool(getattr(labels, "ndim", 0))
    if not (is_array or isinstance(labels, list | tuple)) or len(labels) != len(kept):
        raise SampleError(
            f"it must be a list or an array with an entry for each of the {len(kept)} boxes, so "
            "that it can be dropped with them."
        )
    if is_array:
        return labels[kept]
    return [label for label, keep in zip(labels, kept, strict=True) if keep]
