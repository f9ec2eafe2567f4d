"""Takes some fields of a batch through one draw of the ops for each row, a pass at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wdsload.codecs.failures import in_field
from wdsload.errors import SampleError
from wdsload.plan.hashing import Ints
from wdsload.transforms.annotations import AnnotatedGeometry
from wdsload.transforms.draws import Bools, Draws, Floats
from wdsload.transforms.engine.context import Context, UnlikeRowsError
from wdsload.transforms.engine.passes import OpList
from wdsload.transforms.engine.render import Request, render
from wdsload.transforms.engine.settings import Recipes, Settings
from wdsload.transforms.engine.sources import Sources, open_sources
from wdsload.transforms.engine.targets import Targets
from wdsload.transforms.geometry import Geometry, Padding
from wdsload.transforms.normalize import Normalize
from wdsload.transforms.op import ForeignOp, Scene, SeededCall
from wdsload.transforms.steps import Steps, StepTable


class Output(NamedTuple):
    """One field's results. Any `normalize` is still to be applied, and then each row's erasing."""

    data: torch.Tensor | list[Any]
    are_arrays: bool = False  # the rows of a tensor stand for NumPy arrays
    normalize: Normalize | None = None
    erasing: Sequence[Floats | None] = ()


class ViewList(list[Any]):
    """Several views of one sample. A batch of these is a list with one batch for each view."""


class Augmentation:
    """Its rows are those of the batch, or for views several of each.

    `numbers` says which of each field's `sources` a row is made of. The first `images` of the
    fields are images, and the others masks. Render `requests()`, and then call `finish()`.
    """

    def __init__(
        self,
        recipes: Recipes,
        settings: Settings,
        sources: list[Sources],
        numbers: Ints,
        draws: Draws,
        context: Context,
        targets: Targets | None = None,
    ) -> None:
        self._settings, self._context, self._targets = settings, context, targets
        self._sources, self._numbers = sources, numbers
        self._owners = sources[0].owners[numbers]
        self._images = sum(not each.opener.is_mask for each in sources)
        self._ops = self._ops_for(recipes)
        self._choices = self._ops.choose(draws)
        self._pass = self._ops.passes[0]
        self._are_images = False  # whether the first field has been seen to hold pictures
        self._requests: list[Request] = []
        self._geometry: Geometry
        self.added_fields: dict[str, Ints] = {}

    def requests(self) -> list[Request]:
        """Draws the current pass. Only a chain of several windows decodes anything yet."""
        geometry = self._geometry = self._drawn_geometry()
        *earlier, last = geometry.windows(self._settings.limits.max_pixels)
        for row, error in geometry.errors.items():
            self._context.fail(int(self._owners[row]), error)
        self.added_fields |= geometry.fields
        paddings = [self._paddings_of(each, geometry.paddings) for each in self._sources]
        for window in earlier:
            window = window.only(self._sound()[window.rows])
            requests = [
                Request.of(sources, self._numbers, window, own, None, None)
                for sources, own in zip(self._sources, paddings, strict=True)
            ]
            render(requests, self._context)
            self._sources = [request.as_sources(self._numbers) for request in requests]
            self._numbers = np.arange(len(self._numbers))

        steps = self._drawn_steps(self._pass.pixel, geometry.shapes)
        # Dropping a box changes the shape of an instance mask.
        is_final = self._pass is self._ops.passes[-1] and getattr(geometry, "kept", None) is None
        stacking = self._context if is_final and self._context.stacks else None
        last = last.only(self._sound())
        self._requests = [
            Request.of(
                each, self._numbers, last, own, None if each.opener.is_mask else steps, stacking
            )
            for each, own in zip(self._sources, paddings, strict=True)
        ]
        return self._requests

    def finish(self) -> list[Output]:
        """Runs all that is left after the first pass has been rendered."""
        outputs = self._rendered()
        for following in self._ops.passes[1:]:
            fields: list[Any] = [output.data for output in outputs]
            if self._pass.closing is not None:
                self._close(self._pass.closing, fields)
            self._pass = following
            outputs = list(map(Output, fields))
            if following.geometric or following.pixel:
                self._reopen(fields)
                render(self.requests(), self._context)
                outputs = self._rendered()
        for number, output in enumerate(outputs[: self._images]):
            if len(self._ops.passes) > 1 and isinstance(output.data, list):
                output = Output(list(map(self._as_tensor, output.data)))
            outputs[number] = self._with_normalize(output)
        return outputs

    def _ops_for(self, recipes: Recipes) -> OpList:
        numbers = self._numbers[self._sound()].tolist()
        kinds = set()
        for sources in self._sources[: self._images]:
            forms, needs_rgb = sources.forms(numbers), recipes.ordinary.needs_rgb
            own = {f.dtype == np.uint8 and (f.other_axes == (3,) or not needs_rgb) for f in forms}
            if len(own) > 1:
                raise UnlikeRowsError
            kinds |= own
        return recipes.other if False in kinds else recipes.ordinary

    def _sound(self) -> Bools:
        """The rows that have not failed."""
        if not self._context.failed:
            return np.ones(len(self._owners), bool)
        return ~np.isin(self._owners, list(self._context.failed))

    def _drawn_geometry(self) -> Geometry:
        shapes = [sources.shapes[self._numbers] for sources in self._sources]
        needed, first = self._settings.fewest_dimensions, shapes[0]
        fields = [sources.opener.field for sources in self._sources]

        def why_unlike(row: int) -> str:
            found = {field: tuple(s[row].tolist()) for field, s in zip(fields, shapes, strict=True)}
            return (
                f"the fields must all have the same {needed}D size, but have {found}. Resize "
                "them when packing, or pass axes= if these are not the spatial axes."
            )

        too_few = first.shape[1] < needed or any(each.shape != first.shape for each in shapes)
        if too_few or (self._targets and first.shape[1] != 2):
            if len(self._sources[0].values) > 1:
                raise UnlikeRowsError
            raise SampleError(why_unlike(0) if too_few else "boxes and points need a 2D image.")
        geometry = Geometry(first)
        if self._targets or self._images < len(fields):
            marks = self._targets.marks() if self._targets else ([], [])
            geometry = AnnotatedGeometry(first, self._on_masks, *marks)
        for other in shapes[1:]:
            geometry.refuse(np.any(other != first, 1), why_unlike)
        if self._pass.geometric and not first.all():
            geometry.refuse(first.min(1) == 0, lambda row: "it is empty, and so cannot be cropped.")
            geometry.shapes = np.maximum(first, 1)
        for number in self._pass.geometric:
            op: Any = self._ops.leaves[number]
            geometry.active, draws = self._choices[number]
            op.apply(geometry, draws)
        return geometry

    def _drawn_steps(self, ops: Sequence[int], shapes: Ints) -> StepTable | None:
        if not ops:
            return None
        steps = Steps(shapes)
        for number in ops:
            op: Any = self._ops.leaves[number]
            steps.active, draws = self._choices[number]
            op.draw(steps, draws)
        return steps.finished()

    def _paddings_of(self, sources: Sources, paddings: list[Padding]) -> list[Padding]:
        if not sources.opener.is_mask:
            return paddings
        given = self._settings.mask_fill
        return [p._replace(fill=(p.mask_fill if given is None else given,)) for p in paddings]

    def _on_masks(self, function: Callable[[int, NDArray[Any]], None], rows: Bools) -> None:
        masks = self._sources[self._images]

        def look(row: int) -> None:
            with in_field(masks.opener.field):
                raster = masks.raster(row, "")
                function(row, raster.read([(0, length) for length in raster.shape]))

        chosen = np.flatnonzero(rows & self._sound()).tolist()
        self._context.share([partial(self._context.attempt, row, look, row) for row in chosen])

    def _rendered(self) -> list[Output]:
        outputs = [Output(r.results.data(), r.results.are_arrays) for r in self._requests]
        first = self._requests[0]
        if len(self._ops.passes) > 1 and not self._are_images:
            kinds = {form.kind for form in first.sources.forms(first.numbers.tolist())}
            self._are_images = "image" in kinds
        if self._targets:
            assert isinstance(self._geometry, AnnotatedGeometry)
            pairs = zip(self._sources[self._images :], outputs[self._images :], strict=True)
            masks: Any = {sources.opener.field: output.data for sources, output in pairs}
            self._targets.follow(self._geometry, masks)
        return outputs

    def _reopen(self, fields: list[list[Any]]) -> None:
        for number, values in enumerate(fields):
            opener = self._sources[number].opener
            opener = opener._replace(was_image=self._are_images and not opener.is_mask)
            self._sources[number] = open_sources(opener, values, None, self._owners, self._context)
        self._numbers = np.arange(len(self._numbers))

    def _close(self, number: int, fields: list[list[Any]]) -> None:
        op, (chosen, draws) = self._ops.leaves[number], self._choices[number]
        rows = np.flatnonzero(chosen & self._sound())
        owners, context = self._owners[rows].tolist(), self._context

        def normalize(row: int) -> None:
            for values in fields[: self._images]:
                values[row] = op(self._as_tensor(values[row]))

        if not isinstance(op, ForeignOp):
            pairs = zip(owners, rows.tolist(), strict=True)
            context.share([partial(context.attempt, owner, normalize, row) for owner, row in pairs])
            return
        seeds, mask_fill = draws.seeds().tolist(), self._settings.mask_fill

        def run(index: int, call: SeededCall) -> None:
            row = int(rows[index])
            values = [each[row] for each in fields]
            scene = Scene(values[: self._images], values[self._images :], mask_fill=mask_fill)
            if self._targets:
                self._targets.fill(scene, row)
            op.run(scene, seeds[row], call)
            for each, value in zip(fields, (*scene.images, *scene.masks), strict=True):
                each[row] = value
            if self._targets:
                self._targets.take(scene, row)

        context.call(op.name, op.place, run, owners)
        context.count(f"foreign: {op.name}", len(owners))

    def _with_normalize(self, output: Output) -> Output:
        normalize, (data, *_) = self._ops.normalize, output
        if normalize is None:
            return output
        shapes = np.ones((len(data), 2), np.int64)
        if isinstance(data, torch.Tensor):
            normalize.check(data[0])
            shapes[:] = data.shape[-2:]
        else:
            for row in np.flatnonzero(self._sound()).tolist():
                self._context.attempt(int(self._owners[row]), normalize.check, data[row])
                shapes[row] = (1, 1, *getattr(data[row], "shape", ()))[-2:]
        erasing: list[Floats | None] = [None] * len(data)
        if steps := self._drawn_steps(self._ops.after_normalize, shapes):
            for row in np.flatnonzero(np.diff(steps.firsts)).tolist():
                erasing[row] = steps.of_row(row)
        return Output(data, False, normalize, erasing)

    def _as_tensor(self, value: Any) -> Any:
        """A foreign op's result in the form that transform() gives encoded images."""
        if type(value) in (list, tuple) and value:
            parts = list(map(self._as_tensor, value))
            return ViewList(parts) if all(map(torch.is_tensor, parts)) else value
        is_array = isinstance(value, np.ndarray) and self._settings.makes_tensors
        if self._are_images and (hasattr(value, "getbands") or (is_array and value.ndim in (2, 3))):
            return torch.from_numpy(np.atleast_3d(np.array(value)).transpose(2, 0, 1))
        return value
