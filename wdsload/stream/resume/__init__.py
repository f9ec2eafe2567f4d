"""From a saved state to the recipe and the position that go on from it.

The recipe may differ from the user's: it gets the cursors of a mix, the excluded keys, the shards
as they were before an append, and whatever else the saved epoch's order depends on.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from wdsload.plan.epoch import Position
from wdsload.plan.schedule import Layout
from wdsload.stream import state as states
from wdsload.stream.recipe import Grouped, Recipe
from wdsload.stream.resume.appends import before_append, with_old_sources
from wdsload.stream.resume.mix_change import resume_mix
from wdsload.stream.resume.mix_state import changeable_mix, describe_mix
from wdsload.stream.source import Source


def identity_of(recipe: Recipe) -> dict[str, Any]:
    """The part of a Loader's state that does not depend on the position."""
    mix = changeable_mix(recipe)
    return states.identity_of(recipe) | ({"mix": describe_mix(mix)} if mix else {})


def resume(
    recipe: Recipe, saved: Mapping[str, Any], layout: Layout | None
) -> tuple[Recipe, Position, bool]:
    """Also says whether that recipe lacks appended shards, and so holds for this epoch only.

    Without a `layout`, a mix must be the same as it was.
    """
    with states.checked():
        excluded = recipe.excluded.union(map(str, saved.get("excluded", ())))
        recipe = replace(recipe, excluded=excluded) if excluded != recipe.excluded else recipe
        old = before_append(recipe, saved)
    resumed, position = _resumed(old, saved, layout)
    if old is recipe or position.steps:
        return resumed, position, old is not recipe
    if layout and changeable_mix(recipe):
        return *_resumed(with_old_sources(recipe, old), saved, layout), False
    return recipe, Position(position.epoch), False


def _resumed(
    recipe: Recipe, saved: Mapping[str, Any], layout: Layout | None
) -> tuple[Recipe, Position]:
    with states.checked():
        recipe = _in_saved_order(recipe, saved)
    if layout and changeable_mix(recipe) and "mix" in saved:  # a version 1 state has no cursors
        return resume_mix(recipe, saved, layout)
    recipe = states.sized_as_saved(recipe, saved)
    return recipe, states.load(recipe, saved)


def _in_saved_order(recipe: Recipe, saved: Mapping[str, Any]) -> Recipe:
    """The groups that an epoch of plan 1 has begun on keep that plan's order."""
    if not any(isinstance(source, Grouped) for source in recipe.sources):
        return recipe
    until = states.count(saved.get(states.RELEASED_ORDER, 0))
    if saved["plan"] == 1:
        until = _items_planned(saved, recipe.epoch_items)

    def ordered(source: Source | Grouped) -> Source | Grouped:
        if isinstance(source, Source) or not (grouping := source.inner.grouping):
            return source
        if grouping.released_until == until:
            return source
        grouping = replace(grouping, released_until=until)
        return replace(source, inner=replace(source.inner, grouping=grouping))

    return recipe.with_each(ordered)


def _items_planned(saved: Mapping[str, Any], epoch_items: int) -> int:
    """No source's items, up to the end of the epochs that have begun, are more than this."""
    position, mix = states.load_position(saved), saved.get("mix", {})
    since, start = position.anchor
    epochs = position.epoch - since + bool(position.legs)
    planned: int = max(0, start + epochs * mix.get("epoch_size", epoch_items))
    for blend in (mix, *mix.get("old", ())):
        cursors = (*blend.get("cursors", ()), *blend.get("resting", ()))
        planned += max((cursor[1] + sum(cursor[4:]) for cursor in cursors), default=0)
    return planned
