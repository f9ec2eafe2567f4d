"""The stage behind transform()."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wdsload.codecs.limits import Limits
from wdsload.errors import UsageError
from wdsload.stream.stages.base import (
    Context,
    Fields,
    alternatives,
    find_field,
    require_field,
)
from wdsload.stream.stages.deferred import resolve
from wdsload.stream.stages.fields import matching
from wdsload.stream.stages.transform.augmentation import Augmentation
from wdsload.stream.stages.transform.base import Augmenting
from wdsload.stream.stages.transform.plain_photos import PlainPhotos
from wdsload.stream.stages.transform.rules import Settings, axes_for, check_annotations, reads_media
from wdsload.stream.stages.transform.targets import Targets
from wdsload.transforms.flips import RandomHorizontalFlip, RandomVerticalFlip
from wdsload.transforms.op import GeometricOp, Op
from wdsload.transforms.passes import OpList
from wdsload.transforms.renderer import Renderer


class Transform(Augmenting):
    name = "transform()"

    def __init__(
        self,
        fields: Sequence[str],
        masks: Sequence[str],
        ops: Sequence[Op],
        axes: Sequence[int] | None,
        limits: Limits,
        turn: int,
        *,
        boxes: Sequence[str] = (),
        points: Sequence[str] = (),
        mask_fill: float = 0,
        each: bool = False,
        exact: bool = False,
    ) -> None:
        _check_fields(fields, masks, boxes, points, each)
        if not isinstance(mask_fill, int | float | np.number):
            raise UsageError(f"mask_fill must be a number, such as 255, not {mask_fill!r}.")
        op_list = OpList(ops)
        self._sanitize = check_annotations(op_list.leaves, masks, boxes, points)
        self._rendered = [alternatives(name) for name in (*fields, *masks)]
        self._images = len(fields)
        self._boxes, self._points = list(map(alternatives, boxes)), list(map(alternatives, points))
        self._has_targets = bool(masks or boxes or points)
        self._each = each
        self.makes_ragged = bool(each or boxes)
        names = [name for names in self._rendered for name in names]
        spatial = axes_for(op_list.leaves, names, axes, is_flat=bool(boxes or points))
        self._settings = Settings(op_list, *spatial, limits, reads_media(op_list, names), mask_fill)
        self._plain = None
        if len(fields) == 1 and not (self._has_targets or each):
            self._plain = PlainPhotos.of(names, op_list, spatial[1], turn, limits.max_pixels)
        super().__init__([self._settings], exact, turn)

    def cropped_fields(self, fields: Sequence[str]) -> list[str]:
        """Those of a sample's `fields` that it reads as rasters, and so never passes on as read."""
        if self._each:
            return matching(dict.fromkeys(fields), self._patterns())
        found = [[name for name in names if name in fields] for names in self._rendered]
        return [names[0] for names in found if names]

    @property
    def keeps_size(self) -> bool:
        ops = [op for op in self._settings.ops.leaves if isinstance(op, GeometricOp)]
        return all(isinstance(op, RandomHorizontalFlip | RandomVerticalFlip) for op in ops)

    @property
    def has_coordinates(self) -> bool:
        return bool(self._boxes or self._points)

    def fields_after(self, fields: frozenset[str]) -> Fields:
        if not (self._each and matching(fields, self._patterns())):
            for names in (*self._rendered, *self._boxes, *self._points):
                require_field(self, fields, names)
        for name in (self._sanitize and self._sanitize.labels) or ():
            require_field(self, fields, alternatives(name))
        ops = [op for op in self._settings.ops.leaves if isinstance(op, GeometricOp)]
        return fields.union(*(op.adds_fields for op in ops))

    def _shortcut(
        self, values: list[Any], rows: Sequence[int], renderer: Renderer, context: Context
    ) -> Sequence[int]:
        return self._plain.crop(values, rows, renderer, context) if self._plain else rows

    def _patterns(self) -> list[str]:
        return [pattern for names in self._rendered for pattern in names]

    def _start(self, sample: Any, renderer: Renderer, context: Context) -> list[Augmentation]:
        name = context.draw_name("transform", self._turn)
        if self._each:
            return [
                self._work(sample, [field], name + f"/{field}".encode(), field, context)
                for field in matching(sample, self._patterns())
            ]
        fields = [find_field(sample, names) for names in self._rendered]
        work = self._work(sample, fields, name, None, context)
        if self._has_targets:
            boxes = [find_field(sample, names) for names in self._boxes]
            points = [find_field(sample, names) for names in self._points]
            limits = self._settings.limits
            work.targets = Targets(sample, self._images, boxes, points, self._sanitize, limits)
        return [work]

    def _work(
        self, sample: Any, fields: list[str], name: bytes, part: str | None, context: Context
    ) -> Augmentation:
        values = [sample[field] for field in fields]
        if context.defers:
            values = [value if type(value) is bytes else resolve(value) for value in values]
        column = self._turn, part
        return Augmentation(
            self._settings, fields, values, sample, fields, name, column, context.row
        )


def _check_fields(
    fields: Sequence[str],
    masks: Sequence[str],
    boxes: Sequence[str],
    points: Sequence[str],
    each: bool,
) -> None:
    names = [*fields, *masks, *boxes, *points]
    if not fields and not masks:
        raise UsageError('transform() needs a field, as in transform("jpg", T.Resize(256)).')
    if len(set(names)) < len(names):
        raise UsageError(
            f"transform() got a field twice, in {names}. Name each once: masks go in masks= alone."
        )
    if not isinstance(each, bool):
        raise UsageError(f"each must be True or False, not {each!r}.")
    if each and len(names) > len(fields):
        raise UsageError(
            "With each=True every image has its own draw, so no mask, box or point could follow "
            "them. Transform an image and its annotations in a call of their own."
        )
    if not each and any(name.startswith("*") for name in names):
        raise UsageError(f"Patterns, as in {names}, need transform(..., each=True).")
