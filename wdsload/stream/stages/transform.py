"""The stages behind transform() and views().

They first draw the geometry of all their rows, from headers alone. The renderer then decodes all
those crops in one call. Colour ops and foreign functions follow, a sample at a time.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from wdsload.codecs.extensions import codec_of
from wdsload.codecs.failures import field_error
from wdsload.codecs.limits import Limits
from wdsload.errors import UsageError, WdsloadError
from wdsload.stream.stages.augmenting import Augmentation, Settings
from wdsload.stream.stages.base import (
    DECODING,
    Context,
    Fields,
    Stage,
    alternatives,
    find_field,
    require_field,
)
from wdsload.stream.stages.blame import blame
from wdsload.stream.stages.collate import ViewList
from wdsload.stream.stages.deferred import resolve
from wdsload.stream.stages.fields import matching
from wdsload.stream.stages.plain_photos import PlainPhotos
from wdsload.stream.stages.targets import Targets
from wdsload.transforms.annotations import SanitizeBoundingBoxes
from wdsload.transforms.normalize import Normalize
from wdsload.transforms.op import ForeignOp, GeometricOp, Op, PixelOp
from wdsload.transforms.passes import OpList
from wdsload.transforms.rasters import Axes
from wdsload.transforms.renderer import Renderer
from wdsload.transforms.rendering import Rendering


class Augmenting(Stage):
    """`turn` counts the earlier stages of this kind."""

    account = DECODING
    only_rearranges = True  # it resolves the fields that it works on
    uses_entry_points = True

    def __init__(self, settings: Sequence[Settings], exact: bool, turn: int) -> None:
        if not isinstance(exact, bool):
            raise UsageError(f"exact must be True or False, not {exact!r}.")
        ops = [op for each in settings for op in each.ops.leaves]
        self.is_user_code = any(isinstance(op, ForeignOp) for op in ops)
        self.defers = any(isinstance(op, Normalize) for op in ops)
        self._exact = exact
        self._turn = turn

    @abstractmethod
    def _start(self, sample: Any, renderer: Renderer, context: Context) -> list[Augmentation]:
        """The work that `context.row` needs."""

    def _shortcut(
        self, values: list[Any], rows: Sequence[int], renderer: Renderer, context: Context
    ) -> Sequence[int]:
        """May finish some rows in a quicker way. Gives the others."""
        return rows

    def __call__(self, value: Any, context: Context) -> Any:
        values = [None] * context.row + [value]
        self.run(values, [context.row], context)
        if isinstance(values[-1], WdsloadError):
            raise values[-1]
        return values[-1]

    def run(self, values: list[Any], rows: Sequence[int], context: Context) -> None:
        def blame_rendering(rendering: Rendering, error: Exception) -> Exception:
            named = field_error(rendering.field, error)
            named.__cause__ = error
            return blame(named, self.name, False, context.records[rendering.row])

        def fail(row: int, error: Exception, is_user_code: bool = False) -> None:
            values[row] = blame(error, self.name, is_user_code, context.records[row])
            failed.add(row)

        failed: set[int] = set()
        renderer = Renderer(self._exact, context.pool, blame_rendering)
        unfinished: list[Augmentation] = []
        for context.row in self._shortcut(values, rows, renderer, context):
            try:
                unfinished += self._start(values[context.row], renderer, context)
            except Exception as error:
                fail(context.row, error)
        while unfinished:
            renderings: list[Rendering] = []
            for work in unfinished:
                context.row = work.row
                try:
                    if work.row not in failed:
                        renderings += work.begin_pass(renderer, context)
                except Exception as error:
                    fail(work.row, error)
            renderer.render(renderings)
            rasters = {rendering.raster for rendering in renderings}
            context.counts.update([raster.path for raster in rasters if raster.path])
            for rendering in renderings:
                if rendering.error and rendering.row not in failed:
                    values[rendering.row] = rendering.error
                    failed.add(rendering.row)
            begun, unfinished = unfinished, []
            for work in begun:
                context.row = work.row
                try:
                    if work.row not in failed and work.end_pass(context):
                        unfinished.append(work)
                except Exception as error:
                    fail(work.row, error, work.is_in_foreign_op)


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
        if not isinstance(mask_fill, Real):
            raise UsageError(f"mask_fill must be a number, such as 255, not {mask_fill!r}.")
        op_list = OpList(ops)
        self._sanitize = _check_annotations(op_list.leaves, masks, boxes, points)
        self._rendered = [alternatives(name) for name in (*fields, *masks)]
        self.targets = [(names, False) for names in self._rendered]
        self._images = len(fields)
        self._boxes, self._points = list(map(alternatives, boxes)), list(map(alternatives, points))
        self._has_targets = bool(masks or boxes or points)
        self._each = each
        self.makes_ragged = bool(each or boxes)
        names = [name for names in self._rendered for name in names]
        spatial = _axes_for(op_list.leaves, names, axes, is_flat=bool(boxes or points))
        self._settings = Settings(op_list, *spatial, limits, mask_fill)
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


class Views(Augmenting):
    name = "views()"

    def __init__(
        self,
        field: str,
        views: Mapping[str, tuple[int, Sequence[Op]]],
        axes: Sequence[int] | None,
        exact: bool,
        limits: Limits,
        turn: int,
    ) -> None:
        self._names = alternatives(field)
        lists = {name: OpList(ops) for name, (_, ops) in views.items()}
        # All views read one raster, so they must agree on its spatial axes.
        every_op = [op for ops in lists.values() for op in ops.leaves]
        _check_annotations(every_op, (), (), ())
        spatial = _axes_for(every_op, self._names, axes, is_flat=False)
        self._views = [
            (name, count, Settings(lists[name], *spatial, limits))
            for name, (count, _) in views.items()
        ]
        super().__init__([settings for *_, settings in self._views], exact, turn)

    def fields_after(self, fields: frozenset[str]) -> Fields:
        require_field(self, fields, self._names)
        used = self._names if len(self._names) == 1 else ()
        return fields.difference(used).union(name for name, *_ in self._views)

    def _start(self, sample: Any, renderer: Renderer, context: Context) -> list[Augmentation]:
        field = find_field(sample, self._names)
        value = resolve(sample.pop(field))
        prefix = context.draw_name("views", self._turn)
        works = []
        for name, count, settings in self._views:
            sample[name] = results = ViewList([None] * count)
            for number in range(count):
                draw_name = prefix + f"/{name}/{number}".encode()
                column = self._turn, name, number
                works.append(
                    Augmentation(
                        settings,
                        [field],
                        [value],
                        results,
                        [number],
                        draw_name,
                        column,
                        context.row,
                    )
                )
        rasters = works[0].open(renderer, context)
        for work in works:
            work.rasters = rasters
        return works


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


def _check_annotations(
    ops: Sequence[Op], masks: Sequence[str], boxes: Sequence[str], points: Sequence[str]
) -> SanitizeBoundingBoxes | None:
    """Refuses ops that do not suit the annotations. Gives the op that drops boxes, if any."""
    for op in ops:
        name = op.name if isinstance(op, ForeignOp) else type(op).__name__
        if op.breaks_annotations and (masks or boxes or points):
            raise UsageError(
                f"{name} may move pixels in a way that masks, boxes and points cannot follow. "
                "Leave it out. If it only changes colours, give it a transform() of its own."
            )
        if isinstance(op, GeometricOp) and op.reads_masks and not masks:
            raise UsageError(f"{name} needs a mask: transform(..., masks=...).")
    sanitizing = [op for op in ops if isinstance(op, SanitizeBoundingBoxes)]
    if sanitizing and (len(boxes) != 1 or len({op.labels for op in sanitizing}) > 1):
        raise UsageError(
            "SanitizeBoundingBoxes needs exactly one field of boxes, as in transform(..., "
            'boxes="boxes.npy"), and the same labels wherever it stands.'
        )
    return sanitizing[0] if sanitizing else None


def _axes_for(
    ops: Sequence[Op], fields: Sequence[str], axes: Sequence[int] | None, is_flat: bool
) -> tuple[Axes, int]:
    """The spatial axes of arrays, and how many the ops need at least."""
    geometric = [op for op in ops if isinstance(op, GeometricOp)]
    is_flat = is_flat or any(isinstance(op, PixelOp) for op in ops)
    needed = max([2 if is_flat else 1, *(op.fewest_dimensions for op in geometric)])
    if axes is not None:
        valid = isinstance(axes, Sequence) and all(isinstance(axis, Integral) for axis in axes)
        if not valid or len(set(axes)) < max(needed, len(axes)):
            raise UsageError(f"axes must list at least {needed} different axes, not {axes!r}.")
        return Axes(tuple(axes), None, True), needed
    is_image = any(codec_of(field).raster in ("image", "video") for field in fields)
    count = max([2 if is_flat or is_image else 1, *(op.dimensions for op in geometric)])
    if any(op.dimensions == 0 for op in geometric):  # a flip that counts from the first axis
        if count == 1:
            return Axes(None, None, True), needed
        count = max(count, needed)
    return Axes(None, count, bool(geometric or is_flat)), needed
