"""Resumes a mix whose weights, epoch size or sources may differ from those of the state."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from wdsload.errors import UsageError
from wdsload.plan.cursors import Runs, SourceCursor
from wdsload.plan.epoch import Leg, Position
from wdsload.plan.line_groups import LineGroups
from wdsload.plan.remix import OldEpoch, cursors_after
from wdsload.plan.schedule import Layout
from wdsload.plan.varying_batches import BatchEpoch
from wdsload.stream import state as states
from wdsload.stream.recipe import Grouped, Mix, Recipe
from wdsload.stream.resume.mix_state import SavedMix, known_facts
from wdsload.stream.source import Source


class _Progress(NamedTuple):
    """How far the old mix had come."""

    cursors: dict[int, SourceCursor]
    delivered: int  # of its line
    done: int  # of the epoch's items or groups
    epoch_items: int
    epoch_groups: int


def resume_mix(recipe: Recipe, state: Any, layout: Layout) -> tuple[Recipe, Position]:
    """The recipe with each source at its saved place, and the position in it."""
    with states.checked():
        saved, mix = state["mix"], recipe.inner or recipe
        mix = _sized_as_saved(mix, saved["sources"])
        assert mix.mix
        mix = replace(mix, mix=replace(mix.mix, delivered=states.count(saved.get("delivered", 0))))
        was = {"counted": state["dataset"]["counted"], "mix seed": saved["seed"]}
        was["batching"] = saved.get("grouping")
        now = {
            "counted": True,
            "mix seed": mix.seed,
            "batching": mix.grouping and mix.grouping.call,
        }
        states.compare(was, now)
        return _resumed(recipe, mix, state, layout)


def _sized_as_saved(recipe: Recipe, records: list[Any]) -> Recipe:
    def identity(facts: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(facts.get(name) for name in ("data", "subset", "sample weights"))

    growths = {identity(record["facts"]): record.get("growth", 1) for record in records}

    def sized(source: Source) -> Source:
        return source.with_growth(growths.get(identity(known_facts(source)), source.growth))

    return recipe.with_each_source(sized)


def _resumed(recipe: Recipe, mix: Recipe, state: Any, layout: Layout) -> tuple[Recipe, Position]:
    assert mix.mix
    saved, position = state["mix"], states.load_position(state)
    records = {record["id"]: record for record in saved["sources"]}
    listed = list(mix.sources)
    for place, source in mix.mix.unused:
        listed.insert(place, source)
    was_active = [cursor[0] for cursor in saved["cursors"]]
    numbers = _matched(listed, records, set(was_active))
    present = {n: source for n, source in zip(numbers, listed, strict=True) if n in records}
    active = [n for n, source in zip(numbers, listed, strict=True) if source.weight]

    saved_mix = SavedMix(saved, present)
    last = saved_mix.last_epoch(replace(position, legs=position.legs or (Leg(layout),)))
    cursors = {c.number: c for c in (*last.planner.cursors, *saved_mix.inactive_cursors())}
    was = was_active, last.planner.phases, last.planner.epoch_size
    progress = None
    if was != (active, mix.planner.phases, mix.epoch_size):
        progress = _of_groups(recipe, last, present, state) if recipe.inner else _of_items(last)
        cursors |= progress.cursors
        mix = replace(mix, mix=replace(mix.mix, delivered=mix.mix.delivered + progress.delivered))

    assert mix.mix
    fresh = mix.planner.cursors
    sources = tuple(
        replace(source, cursor=cursors.pop(number, None) or replace(own, number=number))
        for source, number, own in zip(mix.sources, active, fresh, strict=True)
    )
    if [source.cursor for source in sources] != fresh or cursors:
        inactive = tuple((cursor, records[number]) for number, cursor in cursors.items())
        mix = replace(mix, sources=sources, mix=replace(mix.mix, inactive=inactive))
    if not recipe.inner:
        recipe = mix
    else:
        recipe = recipe.with_inner(mix)
        if not progress:
            _check_groups(mix, state)
    return recipe, _changed(position, progress, recipe) if progress else position


def _changed(position: Position, progress: _Progress, recipe: Recipe) -> Position:
    """The epoch goes on to its new size. If it is past that already, it starts anew."""
    done = progress.done
    if recipe.inner and recipe.inner.epoch_size:  # other weights make other groups
        samples = done * progress.epoch_items // max(1, progress.epoch_groups)
        done = samples * recipe.epoch_items // recipe.inner.epoch_size
    if not 0 < done < recipe.epoch_items:
        return Position(position.epoch, anchor=(position.epoch, 0))
    changes = position.changes + bool(position.legs)
    return Position(position.epoch, (), (position.epoch, -done), position.steps, changes)


def _of_items(last: OldEpoch) -> _Progress:
    cursors, (start, total) = last.cursors(), last.planner.span(last.position)
    size, unseen = last.planner.epoch_size or 0, last.unseen
    return _Progress(cursors, start + total - unseen, size - unseen, size, size)


def _of_groups(
    recipe: Recipe, last: OldEpoch, present: Mapping[int, Source | Grouped], state: Any
) -> _Progress:
    """Makes the old mix's groups again, and lists the samples of those that are still to come."""
    assert recipe.inner
    if not all(cursor.number in present for cursor in last.planner.cursors):
        raise UsageError(
            "The mix has lost a source, without which its batches or rows cannot be made again. "
            "Keep that source in the mix, with a weight of 0."
        )
    sources = tuple(replace(present[c.number], cursor=c, weight=1.0) for c in last.planner.cursors)
    mix = Mix(schedule=last.planner.phases)
    old = replace(recipe.inner, sources=sources, epoch_size=last.planner.epoch_size, mix=mix)
    _check_groups(old, state)
    groups, planner = old.groups, recipe.with_inner(old).planner
    assert isinstance(groups, LineGroups)
    start, total = planner.span(last.position)
    if not any(leg.done for leg in last.position.legs):
        stop, left, unseen = start, [], total
    else:
        epoch = BatchEpoch(groups, start, total, last.position)
        plan = epoch.plan if recipe.makes_batches else planner.plan(last.position)
        parts = map(epoch.part_of, plan.take(0, plan.unseen).tolist())
        left = [groups.places_of(item)[low:high] for item, low, high in parts]
        stop, unseen = start + total, min(total, plan.unseen)
    passes = -(-stop // groups.total)
    left += map(groups.places_of, range(stop, passes * groups.total))
    runs = Runs.of(np.sort(np.concatenate([np.empty(0, np.int64), *left])))
    end = groups.end_of(passes - 1) if passes else 0
    cursors = cursors_after(old.planner, runs, end)
    return _Progress(cursors, end - len(runs), groups.total - unseen, groups.samples, groups.total)


def _check_groups(mix: Recipe, state: Any) -> None:
    states.compare(
        {"grouping": state["dataset"]["grouping"]}, {"grouping": states.groups_fact(mix)}
    )


def _matched(
    listed: list[Source | Grouped], records: Mapping[int, Any], active: set[int]
) -> list[int]:
    """Each source's number: the one that it had, or a new one."""
    waiting = defaultdict(list)
    for number, record in records.items():
        waiting[_hashable(record["facts"])].append(number)
    facts = [known_facts(source) for source in listed]
    found = [waiting[key].pop(0) if waiting[key] else None for key in map(_hashable, facts)]
    gone = [records[number]["facts"] for number in sorted(active - {*found})]
    by_data = {each["data"]: each for each in gone}
    for place, now in enumerate(facts):
        if found[place] is None and listed[place].weight and now["data"] in by_data:
            remedy = "To put it in place of the old source, keep that one with a weight of 0."
            states.compare(by_data[now["data"]], now, f" in source {place} of the mix", remedy)
    if all(number is None for number in found):
        states.compare(gone[0], facts[0], ", and no source of the mix is the same")
    new = iter(range(max(records) + 1, max(records) + 1 + len(listed)))
    return [next(new) if number is None else number for number in found]


def _hashable(facts: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(sorted(facts.items()))
