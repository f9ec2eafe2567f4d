"""A planned blend of datasets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from wdsload.arguments import whole_number
from wdsload.errors import UsageError
from wdsload.plan.group_rules import ByBucket
from wdsload.plan.planner import whole_shares
from wdsload.stream.dataset import Dataset
from wdsload.stream.grouping import Grouping
from wdsload.stream.recipe import MOST_ITEMS, Grouped, Mix, Recipe
from wdsload.stream.source import Source

_MOST_PHASES = 10_000
_LARGEST_WEIGHT = 1e300  # so that their sum is finite


def mix(
    datasets: Sequence[Dataset],
    weights: Sequence[float] | Mapping[int, Sequence[float]],
    *,
    epoch_size: int,
    seed: int = 0,
) -> Dataset:
    """Blends datasets. Each repeats as often as it must, and keeps its own stages.

    datasets    Counted datasets. If they are batched, each batch comes from one of them.
    weights     Their shares. A dict is a schedule: `{0: [9, 1], 50_000: [1, 1]}` changes them when
                the run has delivered 50,000 items.
    epoch_size  Items in an epoch, over all ranks: samples, or batches if the datasets are batched.
    seed        Fixes how they are interleaved.
    """
    datasets = list(datasets) if isinstance(datasets, Sequence) else []
    if not datasets or not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise UsageError("mix() needs a list of wdsload.Dataset objects.")
    schedule = _checked_schedule(weights, len(datasets))
    recipes = [dataset._recipe for dataset in datasets]
    listed: list[Source | Grouped] = []
    shares = []  # of each listed source, in each phase
    for number, recipe in enumerate(recipes):
        own = np.array([each[number] / sum(each) for each in schedule.values()], np.float64)
        if own.any() or recipe.counted:
            sources = _sources_of(number, recipe)
            total = sum(source.weight for source in sources)
            listed += sources
            shares += [own * source.weight / total for source in sources]
    listed = [replace(s, weight=float(own.max())) for s, own in zip(listed, shares, strict=True)]
    if len({isinstance(s, Grouped) and bool(s.inner.batched) for s in listed if s.weight}) > 1:
        raise UsageError(
            "Some of the datasets are batched, and some are not. Batch all of them, so that each "
            "batch comes from one; or none, and put batched() after mix()."
        )
    by_phase = np.array([own for own in shares if own.any()]).T.tolist()
    phases = tuple(zip(schedule, map(whole_shares, by_phase), strict=True))
    unused = tuple((n, source) for n, source in enumerate(listed) if not source.weight)
    rank, world_size, lanes, group = (
        _agreed(name, recipes) for name in ("rank", "world_size", "lanes", "group")
    )
    recipe = Recipe(
        sources=tuple(source for source in listed if source.weight),
        seed=whole_number("seed", seed, 0),
        epoch_size=whole_number("epoch_size", epoch_size, most=MOST_ITEMS),
        rank=rank,
        world_size=world_size,
        lanes=lanes,
        mix=Mix(unused, schedule=phases if len(phases) > 1 else ()),
        group=group,
    )
    return Dataset._of(recipe)


def _checked_schedule(weights: Any, datasets: int) -> dict[int, list[Any]]:
    """From each count of items on, the weights."""
    schedule = dict(weights) if isinstance(weights, Mapping) else {0: weights}
    if isinstance(weights, Mapping):
        are_lists = all(isinstance(each, Iterable) for each in schedule.values())
        if not (are_lists and 0 in schedule and len(schedule) <= _MOST_PHASES):
            raise UsageError(
                "mix() takes a list of weights, one for each dataset. A dict is a schedule of up "
                f"to {_MOST_PHASES:,} such lists, and starts at 0: {{0: [9, 1], 50_000: [1, 1]}}."
            )
    checked = {}
    for start, given in schedule.items():
        given = given.tolist() if hasattr(given, "tolist") else given
        own: list[Any] = list(given) if isinstance(given, Iterable) else [given]
        valid = all(isinstance(each, Real) for each in own) and all(
            0 <= n < _LARGEST_WEIGHT for n in own
        )
        if len(own) != datasets or not valid or not sum(own):
            raise UsageError(
                f"mix() needs a weight of 0 or more (up to 1e300) for each of its {datasets} "
                f"datasets, and one above 0, not {own!r}."
            )
        checked[whole_number("A schedule's count of items", start, 0, most=MOST_ITEMS)] = own
    return dict(sorted(checked.items()))


def _sources_of(number: int, recipe: Recipe) -> list[Source | Grouped]:
    """Each with the recipe's steps as its own stages."""
    if not recipe.counted:
        raise UsageError(
            f"mix() plans from sample counts, and dataset {number} is uncounted. Add an index "
            "with `wdsload index`, and put select() and compose() after mix()."
        )
    if any(each and each.mix and each.mix.schedule for each in (recipe, recipe.inner)):
        raise UsageError(
            f"Dataset {number} has a schedule, which goes by the items of the whole run. Mix all "
            "the datasets at once, with one schedule."
        )
    recipe = recipe.with_each_source(Source.measured)
    stages = (*recipe.sample_stages, *recipe.batch_stages)
    if (batched := recipe.batched) and not recipe.makes_batches:
        call = f"batched({batched.size}{', drop_last=True' if batched.drop_last else ''})"
        grouping = Grouping(call, ByBucket(1, batched.size, batched.drop_last))
        stages = recipe.batch_stages
        recipe = replace(recipe, steps=(*recipe.sample_stages, batched)).grouped(grouping)
    return [replace(source, stages=source.stages + stages) for source in recipe.sources]


def _agreed(name: str, recipes: list[Recipe]) -> int | None:
    values: set[int] = {getattr(recipe, name) for recipe in recipes} - {None}
    if len(values) > 1:
        raise UsageError(f"The datasets of a mix must have one {name}, not {sorted(values)}.")
    return values.pop() if values else None
