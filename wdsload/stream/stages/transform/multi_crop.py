"""The stage behind views()."""

from collections.abc import Mapping, Sequence
from typing import Any

from wdsload.codecs.limits import Limits
from wdsload.errors import UsageError
from wdsload.stream.stages.base import (
    Context,
    Fields,
    alternatives,
    find_field,
    require_field,
)
from wdsload.stream.stages.collate import ViewList
from wdsload.stream.stages.deferred import resolve
from wdsload.stream.stages.transform.augmentation import Augmentation
from wdsload.stream.stages.transform.base import Augmenting
from wdsload.stream.stages.transform.rules import Settings, axes_for, check_annotations, reads_media
from wdsload.transforms.op import Op
from wdsload.transforms.passes import OpList
from wdsload.transforms.renderer import Renderer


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
        check_annotations(every_op, (), (), ())
        spatial = axes_for(every_op, self._names, axes, is_flat=False)
        has_media = any(reads_media(ops, self._names) for ops in lists.values())
        self._views = [
            (name, count, Settings(lists[name], *spatial, limits, has_media))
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
            if name in sample:
                raise UsageError(f"the view {name!r} would replace a field. Give it another name.")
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
        if not self._reads_media:  # where each view chooses its own span
            rasters = works[0].open(renderer, context)
            for work in works:
                work.rasters = rasters
        return works
