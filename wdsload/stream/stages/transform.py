"""The stages behind transform() and views(). wdsload/transforms/engine does their work."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from wdsload.codecs.extensions import codec_of
from wdsload.codecs.failures import in_field
from wdsload.codecs.limits import Limits
from wdsload.errors import UsageError
from wdsload.stream.batch.batch import Batch
from wdsload.stream.batch.columns import Column, Dense, Fields, Normalized
from wdsload.stream.stages.base import (
    DECODING,
    FieldNames,
    Stage,
    alternatives,
    find_field,
    require_field,
)
from wdsload.stream.stages.fields import matching
from wdsload.stream.work.blame import MissingFieldError
from wdsload.stream.work.context import Context
from wdsload.transforms.callables import Place
from wdsload.transforms.draws import Draws
from wdsload.transforms.engine.augmentation import Augmentation, Output, ViewList
from wdsload.transforms.engine.context import UnlikeRowsError
from wdsload.transforms.engine.palettes import with_labels
from wdsload.transforms.engine.rasters import Opener
from wdsload.transforms.engine.render import render
from wdsload.transforms.engine.settings import (
    Recipes,
    Settings,
    axes_for,
    check_annotations,
    is_costly_to_open,
)
from wdsload.transforms.engine.sources import Sources, open_sources
from wdsload.transforms.engine.targets import Targets
from wdsload.transforms.flips import RandomHorizontalFlip, RandomVerticalFlip
from wdsload.transforms.media import is_media, open_media
from wdsload.transforms.normalize import ToFloats
from wdsload.transforms.op import ForeignOp, GeometricOp

_LABELS = {"labels", "label"}
_BESIDE_LABELS = {"crowd", "iscrowd", "area", "areas"}  # COCO's


class Augmenting(Stage):
    """What the two share. `stage_index` counts the earlier stages of its kind."""

    timer_name = DECODING
    uses_entry_points = True
    _settings: Settings

    def __init__(self, recipes: Sequence[Recipes], stage_index: int) -> None:
        self._lists = lists = [each.ordinary for each in recipes]
        self._ops = [op for each in lists for op in each.leaves]
        places = {op.place for op in self._ops if isinstance(op, ForeignOp)}
        self.is_user_code = bool(places - {Place.ANY_THREAD})
        self.is_random = any(each.is_random for each in lists)
        self.normalizes = any(each.normalize for each in lists)
        self.may_expand = any(len(each.passes) > 1 for each in lists)
        self._has_media_ops = any(each.media for each in lists)
        self._makes_tensors = any(each.makes_tensors for each in lists)
        self._stage_index = stage_index

    def _draws(self, batch: Batch, context: Context) -> Draws:
        return Draws.of(np.array(batch.items, np.int64), self.name, self._stage_index, context.seed)

    def _check_together(self, batch: Batch, fields: Sequence[str]) -> None:
        if len(batch) > 1 and (self._has_media_ops or any(map(is_costly_to_open, fields))):
            raise UnlikeRowsError

    def _with_media(self, field: str, column: Column, recipes: Recipes, draws: Draws) -> Column:
        """A sound decoded, or a video opened. There is one row, and every field gets its span."""
        ops = recipes.ordinary.media
        if not (ops or is_media(field)):
            return column
        (value,) = column.values()
        if isinstance(value, bytes):
            with in_field(field):
                return Column(
                    [open_media(field, value, ops, draws.part("time"), self._settings.limits)]
                )
        if ops:
            raise UsageError(
                f"{type(ops[0]).__name__} chooses what is decoded, but {field!r} is decoded "
                "already. Put this transform() before the stage that decodes it."
            )
        return column

    def _open(
        self, field: str, column: Column, is_mask: bool, batch: Batch, context: Context
    ) -> Sources:
        settings, values = self._settings, column.values()
        opener = Opener(field, settings.axes, settings.limits, is_mask, settings.makes_tensors)

        def labels(row: int) -> Any:
            file = (column.notes and column.notes[row]) or batch.records[row].get(field)
            with in_field(field):
                return with_labels(values[row], file, opener)

        if set(map(type, values)) != {bytes}:
            if is_mask:
                values = context.each(labels)
            elif any(isinstance(op, ToFloats) and op.scales_by_type for op in self._ops):
                context.each(lambda row: _check_not_widened(field, values[row]))
        return open_sources(opener, values, column.notes, np.arange(len(batch)), context)


class Transform(Augmenting):
    name = "transform()"

    def __init__(
        self,
        fields: Sequence[str],
        masks: Sequence[str],
        ops: Sequence[object],
        axes: Sequence[int] | None,
        limits: Limits,
        stage_index: int,
        *,
        boxes: Sequence[str] = (),
        points: Sequence[str] = (),
        mask_fill: float | None = None,
        each: bool = False,
    ) -> None:
        _check_fields(fields, masks, boxes, points, each)
        if not isinstance(mask_fill, int | float | np.number | None):
            raise UsageError(f"mask_fill must be a number, such as 255, not {mask_fill!r}.")
        self._recipes = Recipes(ops)
        super().__init__([self._recipes], stage_index)
        self._sanitize = check_annotations(self._ops, masks, boxes, points)
        self._images, self._masks, self._boxes, self._points = (
            list(map(alternatives, names)) for names in (fields, masks, boxes, points)
        )
        self._patterns = [name for names in (*self._images, *self._masks) for name in names]
        self._each = each
        self.makes_ragged = bool(each or boxes)
        self.has_coordinates = bool(boxes or points)
        spatial = axes_for(self._lists, self._patterns, axes, is_flat=self.has_coordinates)
        self._settings = Settings(*spatial, limits, self._makes_tensors, mask_fill)

    def cropped_fields(self, fields: Sequence[str]) -> list[str]:
        """Those of a sample's `fields` that it reads as rasters, and so never passes on as read."""
        if self._each:
            return matching(fields, self._patterns)
        found = [[n for n in names if n in fields] for names in (*self._images, *self._masks)]
        return [names[0] for names in found if names]

    @property
    def keeps_size(self) -> bool:
        ops = [op for op in self._ops if isinstance(op, GeometricOp)]
        return all(isinstance(op, RandomHorizontalFlip | RandomVerticalFlip) for op in ops)

    def fields_after(self, fields: frozenset[str]) -> FieldNames:
        if not (self._each and matching(fields, self._patterns)):
            for names in (*self._images, *self._masks, *self._boxes, *self._points):
                require_field(self, fields, names)
        for name in (self._sanitize and self._sanitize.labels) or ():
            require_field(self, fields, alternatives(name))
        return fields.union(*(op.adds_fields for op in self._ops if isinstance(op, GeometricOp)))

    def __call__(self, batch: Batch, context: Context) -> Batch:
        fields, draws = dict(batch.fields), self._draws(batch, context)
        masks = [find_field(fields, names) for names in self._masks]
        if self._each:
            groups = [([name], draws.part(name)) for name in matching(fields, self._patterns)]
        else:
            groups = [([find_field(fields, names) for names in self._images] + masks, draws)]
        self._check_together(batch, [name for names, _ in groups for name in names])
        targets = self._targets(fields, context) if self.has_coordinates else None

        started = []
        for names, own in groups:
            opened = {n: self._with_media(n, fields[n], self._recipes, own) for n in names}
            sounds = [
                n
                for n in names
                if opened[n] is not fields[n] and torch.is_tensor(opened[n].data[0])
            ]
            fields |= opened
            if (
                len(sounds) < len(names) or not self._ops
            ):  # the ops are for the pictures beside them
                names = [name for name in names if name not in sounds]
            if names:
                sources = [self._open(n, fields[n], n in masks, batch, context) for n in names]
                arguments = self._recipes, self._settings, sources, np.arange(len(batch)), own
                started.append((names, Augmentation(*arguments, context, targets)))
        render([request for _, each in started for request in each.requests()], context)
        for names, augmentation in started:
            fields.update(zip(names, map(_column_of, augmentation.finish()), strict=True))
            for name, values in augmentation.added_fields.items():
                fields[name] = Dense(torch.from_numpy(values.copy()), are_arrays=True)
        if targets:
            fields.update({name: Column(values) for name, values in targets.columns.items()})
        return batch.with_fields(fields)

    def _targets(self, fields: Mapping[str, Column], context: Context) -> Targets:
        boxes = [find_field(fields, names) for names in self._boxes]
        points = [find_field(fields, names) for names in self._points]
        labels = _label_fields(fields, self._sanitize.labels) if self._sanitize else None
        columns = {name: list(fields[name].values()) for name in (*boxes, *points, *(labels or ()))}
        return Targets(columns, boxes, points, labels, self._settings.limits, context)


class Views(Augmenting):
    name = "views()"

    def __init__(
        self,
        field: str,
        views: Mapping[str, tuple[int, Sequence[object]]],
        axes: Sequence[int] | None,
        limits: Limits,
        stage_index: int,
    ) -> None:
        self._names = alternatives(field)
        self._views = [(name, count, Recipes(ops)) for name, (count, ops) in views.items()]
        super().__init__([recipes for *_, recipes in self._views], stage_index)
        check_annotations(self._ops, (), (), ())
        # All views read one raster, so they must agree on its spatial axes.
        spatial = axes_for(self._lists, self._names, axes, is_flat=False)
        self._settings = Settings(*spatial, limits, self._makes_tensors)

    def fields_after(self, fields: frozenset[str]) -> FieldNames:
        require_field(self, fields, self._names)
        used = self._names if len(self._names) == 1 else ()
        return fields.difference(used).union(name for name, *_ in self._views)

    def __call__(self, batch: Batch, context: Context) -> Batch:
        fields, draws, rows = dict(batch.fields), self._draws(batch, context), len(batch)
        field = find_field(fields, self._names)
        self._check_together(batch, [field])
        column = fields.pop(field)
        has_time = self._has_media_ops or is_media(field)  # then each view chooses its own span
        shared = None if has_time else self._open(field, column, False, batch, context)

        started = []
        for name, count, recipes in self._views:
            if name in fields:
                raise UsageError(f"the view {name!r} would replace a field. Give it another name.")
            keys = [draws.part(name, number).keys for number in range(count)]
            for together in [[own] for own in keys] if has_time else [keys]:
                own = Draws(np.concatenate(together))
                opened = self._with_media(field, column, recipes, own)
                sources = shared or self._open(field, opened, False, batch, context)
                numbers = np.tile(np.arange(rows), len(together))
                started.append(
                    (name, Augmentation(recipes, self._settings, [sources], numbers, own, context))
                )
        render([request for _, each in started for request in each.requests()], context)
        views: dict[str, list[Column]] = {}
        for name, augmentation in started:
            (output,) = augmentation.finish()
            parts = [slice(start, start + rows) for start in range(0, len(output.data), rows)]
            views.setdefault(name, []).extend(_column_of(output, part) for part in parts)
        return batch.with_fields(
            fields | {n: Fields.of(ViewList, v, rows) for n, v in views.items()}
        )


def _column_of(output: Output, rows: slice = slice(None)) -> Column:
    data = output.data[rows]
    if output.normalize:
        return Normalized(data, normalize=output.normalize, erasing=output.erasing[rows])
    return Column(data) if isinstance(data, list) else Dense(data, are_arrays=output.are_arrays)


def _check_not_widened(field: str, value: Any) -> None:
    if getattr(value, "dtype", None) == torch.int32 and codec_of(field).raster == "image":
        raise UsageError(
            f"decode() has made the image {field!r} int32, so scaling it by its type would turn it "
            "black. Put transform() before decode()."
        )


def _label_fields(fields: Collection[str], names: Sequence[str] | None) -> list[str]:
    if names is not None:
        return [find_field(fields, alternatives(name)) for name in names]
    stems = {field: str(field).split(".")[0] for field in fields}
    if _LABELS.isdisjoint(stems.values()):
        raise MissingFieldError(
            "SanitizeBoundingBoxes found no field called labels. Name the fields that have an "
            "entry for each box with labels=[...], or pass labels=[] if there are none."
        )
    return [field for field, stem in stems.items() if stem in _LABELS | _BESIDE_LABELS]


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
