"""One sample's masks, boxes, points and labels, kept in step with its image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wdsload.codecs.decode import decode_field
from wdsload.codecs.extensions import codec_of
from wdsload.codecs.failures import field_error
from wdsload.codecs.limits import Limits
from wdsload.errors import SampleError
from wdsload.stream.stages.base import alternatives, find_field
from wdsload.stream.stages.blame import MissingFieldError
from wdsload.stream.stages.deferred import resolve
from wdsload.transforms.annotations import (
    AnnotatedGeometry,
    Coordinates,
    SanitizeBoundingBoxes,
    boxes_of,
    in_the_form_of,
    points_of,
)
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.op import Scene
from wdsload.transforms.rasters import Raster

_LABELS = {"labels", "label"}
_BESIDE_LABELS = {"crowd", "iscrowd", "area", "areas"}  # COCO's


class Targets:
    """Boxes, points and labels are changed in the sample. Masks are rendered with the images."""

    def __init__(
        self,
        sample: dict[str, Any],
        images: int,
        boxes: Sequence[str],
        points: Sequence[str],
        sanitize: SanitizeBoundingBoxes | None,
        limits: Limits,
    ) -> None:
        self.images = images  # how many of the rendered fields are not masks
        self._sample = sample
        self._limits = limits
        self._boxes = {field: self._read(field, boxes_of) for field in boxes}
        self._points = {field: self._read(field, points_of) for field in points}
        self._labels = _label_fields(sample, sanitize.labels) if sanitize else []
        self._size: Sequence[int] = ()
        for field, corners in self._boxes.items():
            if not sanitize and (corners[:, 2:] < corners[:, :2]).any():
                raise SampleError(
                    f"field {field!r}: a box ends before it starts. Boxes must be left, top, "
                    "right and bottom (XYXY); convert widths and heights with map_dict() first."
                )

    def geometry_for(self, rasters: Sequence[Raster]) -> Geometry:
        shape = rasters[0].shape
        if len(shape) != 2 and (self._boxes or self._points):
            raise SampleError(f"boxes and points need a 2D image, not one of the size {shape}.")
        boxes, points = list(self._boxes.values()), list(self._points.values())
        return AnnotatedGeometry(shape, rasters[self.images :], boxes, points)

    def follow(self, geometry: Geometry, fields: Sequence[str], values: list[Any]) -> None:
        """Stores the moved boxes and points, and drops from everything what was sanitized."""
        assert isinstance(geometry, AnnotatedGeometry)
        if geometry.kept is not None:
            self._keep(geometry.kept, fields, values)
        self._size = geometry.shape
        self._store()

    def fill(self, scene: Scene) -> None:
        scene.boxes = [torch.from_numpy(boxes) for boxes in self._boxes.values()]
        scene.points = [torch.from_numpy(points) for points in self._points.values()]

    def take(self, scene: Scene) -> None:
        self._boxes = dict(zip(self._boxes, map(boxes_of, scene.boxes), strict=True))
        self._points = dict(zip(self._points, map(points_of, scene.points), strict=True))
        image = scene.images[0] if scene.images else None
        if isinstance(image, torch.Tensor):
            self._size = image.shape[-2:]
        elif hasattr(image, "getbands"):
            self._size = image.size[::-1]  # type: ignore[union-attr]
        self._store()

    def _read(self, field: str, convert: Any) -> Any:
        try:
            value = resolve(self._sample[field])
            if isinstance(value, bytes):
                self._sample[field] = value = decode_field(field, value, self._limits)
            return convert(value)
        except Exception as error:
            raise field_error(field, error) from error

    def _store(self) -> None:
        coordinates: Coordinates
        for field, coordinates in (self._boxes | self._points).items():
            self._sample[field] = in_the_form_of(self._sample[field], coordinates, self._size)

    def _keep(self, kept: NDArray[np.bool_], fields: Sequence[str], values: list[Any]) -> None:
        for field in self._labels:
            self._sample[field] = self._read(field, lambda labels: _kept_labels(labels, kept))
        if kept.all():
            return
        self._boxes = {field: boxes[kept] for field, boxes in self._boxes.items()}
        for field, points in self._points.items():
            if points.ndim == 3 and len(points) == len(kept):
                self._points[field] = points[kept]
        for number in range(self.images, len(values)):
            mask, is_one_picture = values[number], codec_of(fields[number]).raster == "image"
            if not is_one_picture and len(getattr(mask, "shape", ())) == 3:
                values[number] = mask[kept] if len(mask) == len(kept) else mask


def _label_fields(sample: dict[str, Any], names: Sequence[str] | None) -> list[str]:
    if names is not None:
        return [find_field(sample, alternatives(name)) for name in names]
    stems = {field: str(field).split(".")[0] for field in sample}
    if _LABELS.isdisjoint(stems.values()):
        raise MissingFieldError(
            "SanitizeBoundingBoxes found no field called labels. Name the fields that have an "
            "entry for each box with labels=[...], or pass labels=[] if there are none."
        )
    return [field for field, stem in stems.items() if stem in _LABELS | _BESIDE_LABELS]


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
