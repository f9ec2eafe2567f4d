"""Takes some fields of one sample through one draw of the ops, a pass at a time."""

import math
from collections.abc import Hashable, Sequence
from time import perf_counter
from typing import Any

import numpy as np
import torch

from wdsload.codecs.failures import field_error, in_field
from wdsload.errors import SampleError, UsageError
from wdsload.stream.stages.base import DECODING, Context
from wdsload.stream.stages.collate import ViewList
from wdsload.stream.stages.deferred import Deferred
from wdsload.stream.stages.palettes import encoded_labels
from wdsload.stream.stages.transform.plain_photos import entry_points_of
from wdsload.stream.stages.transform.rules import Settings
from wdsload.stream.stages.transform.targets import Targets
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.media import is_media, open_media
from wdsload.transforms.normalize import Normalize
from wdsload.transforms.op import Draws, ForeignOp, PixelOp, PixelStep, Scene
from wdsload.transforms.passes import Pass
from wdsload.transforms.rasters import JpegRaster, Raster, as_image, raster_of
from wdsload.transforms.renderer import Renderer
from wdsload.transforms.rendering import Rendering

_WORTH_A_THREAD = 1 << 18  # source pixels in a field


class Augmentation:
    """The stage calls `begin_pass`, renders what that returns, and calls `end_pass`, until done.

    `values` are those of `fields`: first the images, then the masks. They end up in `into`, under
    `keys`.
    """

    targets: Targets | None = None  # the masks, boxes and points, if there are any
    rasters: Sequence[Raster] = ()  # of the current pass
    is_in_foreign_op = False
    _renderings: list[Rendering]
    _other_draws: Draws | None = None
    _number = 0  # of the current pass
    _was_image = False

    def __init__(
        self,
        settings: Settings,
        fields: Sequence[str],
        values: list[Any],
        into: Any,
        keys: Sequence[Any],
        draw_name: bytes,
        column: Hashable,
        row: int,
    ) -> None:
        self.row = row
        self._settings = settings
        self._fields = fields
        self._values = values
        self._into = into
        self._keys = keys
        self._draw_name = draw_name
        self._draws = Draws(draw_name)
        self._column = column
        self._passes = settings.ops.fixed_passes or settings.ops.choose_passes(self._others())

    def open(self, renderer: Renderer, context: Context) -> list[Raster]:
        """Reads the headers of the values."""
        settings, rasters = self._settings, []
        images = self.targets.images if self.targets else len(self._fields)
        for number, value in enumerate(self._values):
            try:
                raster: Raster | None = None
                if type(value) is bytes and number < images:
                    raster = renderer.open_jpeg(value, settings.limits.max_pixels)
                    if raster:
                        raster.entry_points = entry_points_of(value, context.records[self.row])
                rasters.append(raster or self._open_other(number, number >= images, context))
            except Exception as error:
                raise field_error(self._fields[number], error) from error
        return rasters

    def begin_pass(self, renderer: Renderer, context: Context) -> list[Rendering]:
        """Draws the geometry. Nothing is decoded yet."""
        current = self._passes[self._number]
        is_decoded = self._number or (self._settings.reads_media and self._open_media())
        if is_decoded and not (current.geometric or current.pixel):
            self._renderings = []
            return self._renderings
        rasters = self.rasters = self.rasters or self.open(renderer, context)
        shape, targets = rasters[0].shape, self.targets
        if len(rasters) > 1 or len(shape) < self._settings.fewest_dimensions:
            self._check_shapes()
        geometry = targets.geometry_for(rasters) if targets else Geometry(shape)
        draws = self._draws
        for op in current.geometric:
            op.apply(geometry, draws)
        geometry.check_size(self._settings.limits.max_pixels)

        is_last = not current.closing and self._number + 1 == len(self._passes)
        claim = context.slots.claim if is_last and context.slots else None
        first = Rendering(self._fields[0], rasters[0], geometry, claim, self._column, self.row)
        self._renderings = renderings = [first]
        if len(rasters) > 1 or targets:
            for number in range(1, len(rasters)):
                field, column = self._fields[number], (self._column, number)
                renderings.append(
                    Rendering(field, rasters[number], geometry, claim, column, self.row)
                )
            self._keep_aligned(renderings)
        return renderings

    def end_pass(self, context: Context) -> bool:
        """Runs what comes after the geometry. True if another pass is to come."""
        current = self._passes[self._number]
        if renderings := self._renderings:
            geometry = renderings[0].geometry
            originals = self._originals_of(current.pixel) if current.pixel else ()
            has_steps = current.pixel and not originals
            steps = self._steps_of(current.pixel, geometry.shape) if has_steps else None
            for number, rendering in enumerate(renderings):
                if steps and rendering.mask_fill is None:
                    self._run_steps(rendering, steps, current)
                self._values[number] = rendering.result()
            if geometry.fields and isinstance(self._into, dict):
                self._into.update(geometry.fields)
            if self.targets:
                self.targets.follow(geometry, self._fields, self._values)
            for original in originals:
                self._close(original, context)
        self._number += 1
        if self._number < len(self._passes):
            self._was_image = self._was_image or self._is_image()
            self.rasters = ()
            if current.closing:
                self._close(current.closing, context)
            return True
        if self._number > 1:
            images = self._images()
            self._values[:images] = map(self._as_tensor, self._values[:images])
        if current.deferred:
            self._defer(current.deferred, current.after_deferred)
        for key, value in zip(self._keys, self._values):  # noqa: B905 (the check is slow)
            self._into[key] = value
        return False

    def _others(self) -> Draws:
        """All but the geometric ops draw from these, so that adding one moves no crop."""
        self._other_draws = self._other_draws or Draws(self._draw_name + b"/pixels")
        return self._other_draws

    def _is_image(self) -> bool:
        return bool(self.rasters) and self.rasters[0].kind == "image"

    def _images(self) -> int:
        return self.targets.images if self.targets else len(self._fields)

    def _open_media(self) -> bool:
        """Decodes sounds and opens videos. True if there are only sounds."""
        ops, limits = self._settings.ops.media, self._settings.limits
        sounds = []
        for number, (field, value) in enumerate(zip(self._fields, self._values, strict=True)):
            if ops and not isinstance(value, bytes):
                raise UsageError(
                    f"{type(ops[0]).__name__} chooses what is decoded, but {field!r} is decoded "
                    "already. Put this transform() before the stage that decodes it."
                )
            if isinstance(value, bytes) and (ops or is_media(field)):
                draws = Draws(self._draw_name + b"/time")  # so every field gets the same span
                with in_field(field):
                    self._values[number] = value = open_media(field, value, ops, draws, limits)
                if isinstance(value, torch.Tensor):
                    sounds.append(number)
        if len(sounds) == len(self._values):
            return True
        self._fields, self._keys = list(self._fields), list(self._keys)
        for number in reversed(sounds):  # the other ops are for the pictures beside them
            self._into[self._keys.pop(number)] = self._values.pop(number)
            del self._fields[number]
            if self.targets:
                self.targets.images -= 1
        return False

    def _open_other(self, number: int, is_mask: bool, context: Context) -> Raster:
        field, value = self._fields[number], self._values[number]
        axes, limits = self._settings.axes, self._settings.limits
        raster = raster_of(field, value, axes, is_mask, limits, self._was_image and not is_mask)
        if is_mask and not self._number and not isinstance(value, bytes | memoryview):
            record = context.records[self.row]
            stored = record.get(field) if isinstance(record, dict) else None
            if data := encoded_labels(value, raster, stored, limits.max_pixels):
                return raster_of(field, data, axes, is_mask, limits, was_image=True)
        return as_image(raster) if self._settings.ops.makes_tensors and not is_mask else raster

    def _check_shapes(self) -> None:
        shapes = dict(zip(self._fields, [raster.shape for raster in self.rasters], strict=True))
        needed = self._settings.fewest_dimensions
        if len(set(shapes.values())) > 1 or len(self.rasters[0].shape) < needed:
            raise SampleError(
                f"the fields must all have the same {needed}D size, but have {shapes}. Resize "
                "them when packing, or pass axes= if these are not the spatial axes."
            )

    def _keep_aligned(self, renderings: list[Rendering]) -> None:
        # Scaling in the DCT moves a box to a coarser grid, where only another JPEG can follow.
        refusals = {r.refusal if isinstance(r, JpegRaster) else None for r in self.rasters}
        may_reduce = len(refusals) == 1 and not self.targets
        is_large = len(renderings) > 1 and math.prod(self.rasters[0].shape) >= _WORTH_A_THREAD
        for rendering in renderings:
            rendering.may_reduce, rendering.is_large = may_reduce, is_large
        for rendering in renderings[self._images() :]:
            rendering.mask_fill = self._settings.mask_fill

    def _originals_of(self, ops: Sequence[PixelOp]) -> list[ForeignOp]:
        """torchvision's own ops, if ours stand for them and the images are not uint8."""
        if all(rendering.is_uint8 for rendering in self._renderings[: self._images()]):
            return []
        originals = [op.original for op in ops if op.original]
        return originals if len(originals) == len(ops) else []

    def _steps_of(self, ops: Sequence[PixelOp], shape: Sequence[int]) -> list[PixelStep]:
        if len(shape) < 2:
            raise SampleError(f"{type(ops[0]).__name__} needs an image, not the shape {shape}.")
        draws = self._others()
        steps: list[PixelStep] = []
        for op in ops:
            for step in op.draw(draws, shape[-2], shape[-1]):
                if steps and (merged := steps[-1].followed_by(step)):
                    steps[-1] = merged
                else:
                    steps.append(step)
        return steps

    def _run_steps(self, rendering: Rendering, steps: list[PixelStep], current: Pass) -> None:
        try:
            rendering.run_steps(steps, all(op.takes_floats for op in current.pixel))
        except Exception as error:
            raise field_error(rendering.field, error) from error

    def _close(self, op: ForeignOp | Normalize, context: Context) -> None:
        images = self._images()
        if isinstance(op, Normalize):
            self._values[:images] = [op(self._as_tensor(image)) for image in self._values[:images]]
            return
        scene = Scene(self._values[:images], self._values[images:])
        if self.targets:
            self.targets.fill(scene)
        self.is_in_foreign_op, started = True, perf_counter()
        op.run(scene, self._others())
        self.is_in_foreign_op, spent = False, perf_counter() - started
        context.counts[f"foreign: {op.name}"] += 1
        for account, seconds in (op.name, spent), (DECODING, -spent):
            context.seconds[account] = context.seconds.get(account, 0.0) + seconds
        self._values = [*scene.images, *scene.masks]
        if self.targets:
            self.targets.take(scene)

    def _defer(self, normalize: Normalize, ops: Sequence[PixelOp]) -> None:
        steps = None
        for number in range(self._images()):
            value = self._values[number]
            normalize.check(value)  # now, while an error can name the sample
            if steps is None:
                steps = tuple(self._steps_of(ops, value.shape)) if ops else ()
            self._values[number] = Deferred(value, normalize, steps)

    def _as_tensor(self, value: Any) -> Any:
        """A foreign op's result in the form that transform() gives encoded images."""
        if type(value) in (list, tuple) and value:
            parts = list(map(self._as_tensor, value))
            return ViewList(parts) if all(map(torch.is_tensor, parts)) else value
        is_array = isinstance(value, np.ndarray) and self._settings.ops.makes_tensors
        if self._was_image and (hasattr(value, "getbands") or (is_array and value.ndim in (2, 3))):
            return torch.from_numpy(np.atleast_3d(np.array(value)).transpose(2, 0, 1))
        return value
