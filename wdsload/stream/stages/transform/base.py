"""What transform() and views() share: the loop that takes their rows through the ops."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from wdsload.codecs.failures import field_error
from wdsload.errors import UsageError, WdsloadError
from wdsload.stream.stages.base import (
    DECODING,
    Context,
    Stage,
)
from wdsload.stream.stages.blame import blame
from wdsload.stream.stages.transform.augmentation import Augmentation
from wdsload.stream.stages.transform.rules import Settings
from wdsload.transforms.normalize import Normalize
from wdsload.transforms.op import ForeignOp
from wdsload.transforms.renderer import Renderer
from wdsload.transforms.rendering import Rendering

_RANDOM = re.compile("Rand|Jitter|Augment|Blur")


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
        self.is_random = any(_RANDOM.search(type(op).__name__) for op in ops)
        self.defers = any(isinstance(op, Normalize) for op in ops)
        self._reads_media = any(each.reads_media for each in settings)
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
        # An open video holds a decoder, and there is nothing to gain from opening many.
        for together in [[row] for row in rows] if self._reads_media else [rows]:
            self._run(values, together, context)

    def _run(self, values: list[Any], rows: Sequence[int], context: Context) -> None:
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
        for row in self._shortcut(values, rows, renderer, context):
            context.row = row
            try:
                unfinished += self._start(values[row], renderer, context)
            except Exception as error:
                fail(row, error)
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
