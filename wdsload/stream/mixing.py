"""A planned blend of datasets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real

from wdsload.arguments import whole_number
from wdsload.errors import UsageError
from wdsload.stream.dataset import Dataset
from wdsload.stream.recipe import MOST_ITEMS, Mix, Recipe, Source

_LARGEST_WEIGHT = 1e300  # so that their sum is finite


def mix(
    datasets: Sequence[Dataset], weights: Sequence[float], *, epoch_size: int, seed: int = 0
) -> Dataset:
    """Samples from `datasets`, in shares of `weights`. Each source cycles and keeps its stages."""
    datasets = list(datasets) if isinstance(datasets, Sequence) else []
    if not datasets or not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise UsageError("mix() needs a list of wdsload.Dataset objects.")
    if isinstance(weights, Mapping):
        raise UsageError("mix() takes a list of weights, one for each dataset, not a dict.")
    weights = list(weights) if isinstance(weights, Iterable) else [weights]
    valid = all(isinstance(weight, Real) and 0 <= weight < _LARGEST_WEIGHT for weight in weights)
    if len(weights) != len(datasets) or not valid or not sum(weights):
        raise UsageError(
            f"mix() needs a weight of 0 or more (up to 1e300) for each of its {len(datasets)} "
            f"datasets, and one above 0, not {weights!r}."
        )
    recipes = [dataset._recipe for dataset in datasets]
    total = sum(weights)
    listed = [
        source
        for number, (recipe, weight) in enumerate(zip(recipes, weights, strict=True))
        if weight or (recipe.counted and not recipe.batched)
        for source in _sources_of(number, recipe, float(weight / total))
    ]
    sources = tuple(source for source in listed if source.weight)
    unused = Mix(tuple((n, source) for n, source in enumerate(listed) if not source.weight))
    rank, world_size, lanes, group = (
        _agreed(name, recipes) for name in ("rank", "world_size", "lanes", "group")
    )
    seed, epoch_size = (
        whole_number("seed", seed, 0),
        whole_number("epoch_size", epoch_size, most=MOST_ITEMS),
    )
    return Dataset._of(
        Recipe(sources, seed, epoch_size, rank, world_size, lanes, mix=unused, group=group)
    )


def _sources_of(number: int, recipe: Recipe, share: float) -> list[Source]:
    if not recipe.counted:
        raise UsageError(
            f"mix() plans from sample counts, and dataset {number} is uncounted. Add an index "
            "with `wdsload index`, and put select() and compose() after mix()."
        )
    if any(source.grouping and source.grouping.makes_batches for source in recipe.sources):
        raise UsageError(
            f"Dataset {number} has batches by length or shape, which cannot be mixed. To plan "
            "such batches over several folders, open them together: Dataset([first, second])."
        )
    if recipe.batched:
        raise UsageError(f"Dataset {number} is batched. Put batched() after mix().")
    total = sum(source.weight for source in recipe.sources)
    return [
        replace(s, stages=s.stages + recipe.sample_stages, weight=share * s.weight / total)
        for s in map(Source.measured, recipe.sources)
    ]


def _agreed(name: str, recipes: list[Recipe]) -> int | None:
    values: set[int] = {getattr(recipe, name) for recipe in recipes} - {None}
    if len(values) > 1:
        raise UsageError(f"The datasets of a mix must have one {name}, not {sorted(values)}.")
    return values.pop() if values else None
