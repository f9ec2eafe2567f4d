"""What the methods of a Dataset share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from wdsload.codecs.limits import Limits
from wdsload.stream.recipe import Grouped, Recipe, Step
from wdsload.stream.selection.parts import check_axes
from wdsload.stream.stages.base import FieldNames
from wdsload.stream.stages.chain import Chain, fields_after
from wdsload.stream.stages.transform import Transform


class RecipeChain(Chain):
    _recipe: Recipe

    @abstractmethod
    def _with(self, recipe: Recipe) -> Self: ...

    def _own_steps(self) -> tuple[Step, ...]:
        return self._recipe.steps

    def _with_steps(self, steps: tuple[Step, ...]) -> Self:
        if steps and isinstance(steps[-1], Transform):
            for source in self._recipe.leaves:
                check_axes(source, steps[-1])
        return self._with(replace(self._recipe, steps=steps))

    def _earlier_stages(self) -> Sequence[Step]:
        return self._recipe.all_steps

    def _known_fields(self) -> FieldNames:
        return _fields_before_steps(self._recipe)

    def _decode_limits(self) -> Limits:
        return Limits.strictest([source.limits for source in self._recipe.leaves])


def _fields_before_steps(recipe: Recipe) -> FieldNames:
    each = []
    for source in recipe.sources:
        if isinstance(source, Grouped):
            fields = fields_after(source.inner.steps, _fields_before_steps(source.inner))
        else:
            fields = frozenset(source.fields or ())
        each.append(fields_after(source.stages, fields))
    return frozenset().union(*filter(None, each)) if all(each) else None
