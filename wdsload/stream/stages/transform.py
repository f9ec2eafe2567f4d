"""The stages behind transform() and views(). wdsload/transforms/engine does their work."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from wdsload.codecs.extensions import codec_of
from wdsload.codecs.failures import in_field
from wdsload.codecs.limits import Limits
from wdsload.codecs.parts import Part, is_media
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
from wdsload.transforms.engine.alignment import aligned, stored_volumes
from wdsload.transforms.engine.augmentation import Augmentation, Output, ViewList
from wdsload.transforms.engine.clips import Cut, cut_in_time, has_time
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
from wdsload.transforms.normalize import ToFloats
from wdsload.transforms.op import ForeignOp, GeometricOp

Group = tuple[list[str], Draws]  # fields that get one draw of the ops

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

    def _has_time(self, batch: Batch, columns: Mapping[str, Column]) -> bool:
        """Such fields are opened one row at a time, as are others that take much memory."""
        is_timed = self._has_media_ops or any(
            has_time(field, value)
            for field, column in columns.items()
            if type(column) is Column and (is_media(field) or Part in map(type, column.data))
            for value in column.data
        )
        is_costly = any(map(is_costly_to_open, columns))
        if len(batch) > 1 and (is_timed or is_costly):
            raise UnlikeRowsError
        return is_timed

    def _cut(
        self, columns: Mapping[str, Column], masks: Sequence[str], recipes: Recipes, draws: Draws
    ) -> Cut:
        values = {field: column.values()[0] for field, column in columns.items()}
        ops, limits = recipes.ordinary, self._settings.limits
        return cut_in_time(values, masks, ops.media, bool(ops.leaves), draws.part("time"), limits)

    def _open(
        self, columns: Mapping[str, Column], masks: Sequence[str], batch: Batch, context: Context
    ) -> list[Sources]:
        firsts = {
            field: column.data[0]
            for field, column in columns.items()
            if type(column) is Column and not column.notes
        }
        volumes = stored_volumes(firsts, batch.records[0]) if firsts else {}
        if volumes and len(batch) > 1:
            raise UnlikeRowsError
        settings, sources = self._settings, []
        voxels = aligned(firsts, volumes, settings.limits)
        for field, column in columns.items():
            opener = Opener(
                field, settings.axes, settings.limits, field in masks, settings.makes_tensors
            )
            if field in voxels:
                opener, column = opener._replace(is_volume=True), Column([voxels[field]])
            sources.append(self._open_field(opener, column, batch, context))
        return sources

    def _open_field(
        self, opener: Opener, column: Column, batch: Batch, context: Context
    ) -> Sources:
        field, values = opener.field, column.values()

        def labels(row: int) -> Any:
            file = (column.notes and column.notes[row]) or batch.records[row].get(field)
            with in_field(field):
                return with_labels(values[row], file, opener)

        if set(map(type, values)) != {bytes}:
            if opener.is_mask:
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
        geometric = [op for op in self._ops if isinstance(op, GeometricOp)]
        self._added = [name for op in geometric for name in op.adds_fields]
        self.makes_ragged = bool(each or boxes)
        self.has_coordinates = bool(boxes or points)
        self.names_axes = axes is not None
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
        self._check_added(fields)
        return fields.union(self._added)

    def _check_added(self, fields: Collection[str]) -> None:
        for name in self._added:
            if name in fields:
                raise UsageError(
                    f"this step adds the field {name!r}, which the sample has already. Rename that "
                    f"one first, as with rename(stored_{name}={name!r})."
                )

    def __call__(self, batch: Batch, context: Context) -> Batch:
        fields, draws = dict(batch.fields), self._draws(batch, context)
        self._check_added(fields)
        masks = [find_field(fields, names) for names in self._masks]
        if self._each:
            groups = [([name], draws.part(name)) for name in matching(fields, self._patterns)]
        else:
            groups = [([find_field(fields, names) for names in self._images] + masks, draws)]
        is_timed = self._has_time(batch, {n: fields[n] for names, _ in groups for n in names})
        targets = self._targets(fields, context) if self.has_coordinates else None
        if is_timed:
            groups = self._cut_in_place(fields, groups, masks)

        started = []
        for number, (names, own) in enumerate(groups):
            sources = self._open({name: fields[name] for name in names}, masks, batch, context)
            arguments = self._recipes, self._settings, sources, np.arange(len(batch)), own
            started.append((names, Augmentation(*arguments, context, None if number else targets)))
        render([request for _, each in started for request in each.requests()], context)
        for names, augmentation in started:
            fields.update(zip(names, map(_column_of, augmentation.finish()), strict=True))
            for name, values in augmentation.added_fields.items():
                fields[name] = Dense(torch.from_numpy(values.copy()), are_arrays=True)
        if targets:
            fields.update({name: Column(values) for name, values in targets.columns.items()})
        return batch.with_fields(fields)

    def _cut_in_place(
        self, fields: dict[str, Column], groups: list[Group], masks: Sequence[str]
    ) -> list[Group]:
        """Gives the groups that are left for the other ops."""
        left = []
        for names, draws in groups:
            cut = self._cut({name: fields[name] for name in names}, masks, self._recipes, draws)
            changed = (name for name in names if cut.values[name] is not fields[name].data[0])
            fields.update({name: Column([cut.values[name]]) for name in changed})
            if cut.span:
                name = f"__span__.{names[0]}" if self._each else "__span__"
                fields[name] = Column([cut.span])
            left += [(group, draws) for group in cut.groups]
        return left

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
        column = fields.pop(field)
        is_timed = self._has_time(batch, {field: column})  # then each view chooses its own span
        shared = None if is_timed else self._open({field: column}, (), batch, context)[0]

        started = []
        for name, count, recipes in self._views:
            if name in fields:
                raise UsageError(f"the view {name!r} would replace a field. Give it another name.")
            keys = [draws.part(name, number).keys for number in range(count)]
            for together in [[own] for own in keys] if is_timed else [keys]:
                own = Draws(np.concatenate(together))
                sources = shared
                if sources is None:
                    value = self._cut({field: column}, (), recipes, own).values[field]
                    sources = self._open({field: Column([value])}, (), batch, context)[0]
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
