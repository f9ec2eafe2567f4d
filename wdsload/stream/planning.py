"""From a recipe to the integers that the plan works on."""

from collections.abc import Callable
from functools import partial

import numpy as np

from wdsload.errors import UncountedError, UsageError
from wdsload.plan.buffer import Buffer, capacity_with_echo
from wdsload.plan.epoch import LegPlan, Position, plan_epoch
from wdsload.plan.hashing import Ints, derive
from wdsload.plan.lines import Blend, Line, Order, Passes, Population, Shifted
from wdsload.plan.schedule import Layout, Schedule
from wdsload.stream.recipe import Recipe, Source
from wdsload.stream.stages.collate import Batched

_RESIDENT_BYTES = 64 * 10**6  # without a buffer whose size says what memory there is
_HEAD_START_BYTES = 1 << 22
_SHARES = 10**9
_SAMPLE_WEIGHT = 1 << 10  # in a buffer of samples; above 1 so that delays have fractions


def layout_of(recipe: Recipe, world_size: int, workers: int) -> Layout:
    readers = world_size * max(1, workers)
    if recipe.lanes and recipe.lanes % readers:
        raise UsageError(
            f"lanes={recipe.lanes} cannot be shared evenly by {world_size} rank(s) x "
            f"{max(1, workers)} worker(s). Choose a multiple of {readers}, or leave lanes out."
        )
    batched = recipe.batched or Batched(1, even=recipe.even)
    may_differ = not recipe.even or any(isinstance(s, Batched) and not s.even for s in recipe.steps)
    if recipe.epoch_items is None and world_size > 1 and not may_differ:
        raise UsageError(
            f"{_why_uncounted(recipe)}, so the {world_size} ranks would take different numbers of "
            f"steps, and training would hang. {_to_count(recipe)}; or pass even=False if the "
            "ranks need not keep in step."
        )
    return Layout(
        world_size,
        recipe.lanes or readers,
        batched.size,
        batched.drop_last,
        batched.even,
        fixed_lanes=recipe.lanes is not None,
    )


def length_of(recipe: Recipe, rank: int, world_size: int, workers: int) -> int:
    """The steps that a rank takes in a whole epoch."""
    if recipe.epoch_items is None:
        raise UncountedError(f"{_why_uncounted(recipe)}, so it has no length. {_to_count(recipe)}.")
    schedule = Schedule(recipe.epoch_items, layout_of(recipe, world_size, workers))
    return len(schedule.batches_of(rank, 0))


def _why_uncounted(recipe: Recipe) -> str:
    cause = "select() or compose() may change the count" if recipe.filters else "it has no index"
    return f"This stream is uncounted ({cause})"


def _to_count(recipe: Recipe) -> str:
    if recipe.filters:
        return "Pass epoch_size=, or choose samples with subset() (see `wdsload index`)"
    return "Add an index with `wdsload index`, or pass epoch_size="


def items_per_pass(recipe: Recipe) -> int:
    """What one pass reads, before any filter."""
    return sum(source.population.samples * source.echo for source in recipe.sources)


def plan_of(recipe: Recipe, position: Position, total: int) -> LegPlan:
    """The plan for the `position.epoch`th `total` items of the recipe's endless line."""
    lines = [
        Passes(source.population, _order_of(recipe, source), derive(source.seed, recipe.seed, n))
        for n, source in enumerate(recipe.sources)
    ]
    weights = sum(source.weight for source in recipe.sources)
    shares = [max(1, round(source.weight / weights * _SHARES)) for source in recipe.sources]
    stride, layout = total, position.legs[0].layout
    # What drop_last leaves of a cut epoch begins the next, unless the world size must not matter.
    if recipe.epoch_size and layout.drop_last and not layout.fixed_lanes:
        stride -= total % (layout.world_size * layout.batch_size)
    line: Line = Shifted(Blend(lines, shares, recipe.seed), position.epoch * stride)
    return plan_epoch(line, total, _buffer_of(recipe), recipe.seed, position)


def is_resident(recipe: Recipe, source: Source) -> bool:
    """Whether an epoch goes round this source again, and it is small enough to stay in memory."""
    population = source.population
    share = source.weight / sum(other.weight for other in recipe.sources)
    if (recipe.epoch_size or 0) * share <= population.samples * source.echo:
        return False
    return population.samples == 1 or population.bytes <= (_buffer_bytes(source) or _RESIDENT_BYTES)


def _order_of(recipe: Recipe, source: Source) -> Order:
    if source.shuffle is None:
        return "stored"
    if is_resident(recipe, source):
        return "samples"
    return "blocks" if source.catalog.seekable and not source.catalog.shuffled else "shards"


def _buffer_bytes(source: Source) -> int:
    if source.shuffle is None:
        return 0
    return source.shuffle.amount * (
        source.population.mean_bytes if source.shuffle.in_samples else 1
    )


def _buffer_of(recipe: Recipe) -> Buffer | None:
    sources = recipe.sources
    shuffled = [source for source in sources if source.shuffle]
    if all(is_resident(recipe, source) and source.echo == 1 for source in shuffled):
        return None
    echo = max(source.echo for source in sources)
    mean_bytes = max(source.population.mean_bytes for source in sources)
    head_start = None
    if all(source.catalog.shuffled for source in sources):
        head_start = max(1, _HEAD_START_BYTES // mean_bytes) * echo

    first = sources[0].shuffle
    weigh: Callable[[Ints], Ints]
    if len(sources) == 1 and first and first.in_samples:
        capacity, mean_weight = first.amount * _SAMPLE_WEIGHT, _SAMPLE_WEIGHT
        weigh = partial(np.full_like, fill_value=_SAMPLE_WEIGHT)
    else:
        capacity, mean_weight = max(map(_buffer_bytes, sources)), mean_bytes
        weigh = partial(_bytes_of, [source.population for source in sources])
    return Buffer(capacity_with_echo(capacity, echo), weigh, mean_weight, head_start)


def _bytes_of(populations: list[Population], items: Ints) -> Ints:
    own_items, origins = np.divmod(items, len(populations))
    sizes = np.empty_like(items)
    for number, population in enumerate(populations):
        chosen = origins == number
        sizes[chosen] = population.bytes_of(own_items[chosen])
    return sizes
