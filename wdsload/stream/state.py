"""A loader's position as small JSON, with what it must be loaded against."""

from collections.abc import Mapping
from dataclasses import astuple
from typing import Any

from xxhash import xxh3_64_hexdigest

from wdsload.errors import UsageError
from wdsload.plan import PLAN_VERSION
from wdsload.plan.epoch import Leg, Position
from wdsload.plan.schedule import Layout
from wdsload.stream.recipe import Recipe, Source

STATE_VERSION = 2  # adds optional keys; a state that has none of them is saved as version 1
_LONGEST_FACT = 80  # characters; a mix of many sources has its facts hashed


def facts_of(recipe: Recipe) -> dict[str, Any]:
    """All that fixes the order, apart from the layout."""
    each = [_source_facts(source) for source in recipe.sources]
    facts = {name: _joined([facts[name] for facts in each]) for name in each[0]}
    facts |= {"epoch_size": recipe.epoch_size, "counted": recipe.counted}
    if len(each) > 1:
        weights = [round(source.weight, 9) for source in recipe.sources]
        return facts | {"mix seed": recipe.seed, "weights": _joined(weights)}
    return facts | ({"mix seed": recipe.seed} if recipe.seed != facts["seed"] else {})


def _source_facts(source: Source) -> dict[str, Any]:
    catalog, subset, shuffle = source.catalog, source.subset, source.shuffle
    counted = catalog.counts is not None
    order = b"%d%d" % (catalog.shuffled, catalog.seekable) + catalog.sizes.astype("<i8").tobytes()
    return {
        "samples": source.population.samples if counted else None,
        "shards": len(catalog.shards),
        "data": xxh3_64_hexdigest(catalog.fingerprint.encode() + (order if counted else b"")),
        "subset": None if subset is None else xxh3_64_hexdigest(subset.astype("<i8").tobytes()),
        "seed": source.seed,
        "shuffle": shuffle and f"{shuffle.amount} {'samples' if shuffle.in_samples else 'bytes'}",
        "echo": source.echo,
    }


def _joined(values: list[Any]) -> Any:
    if len(values) == 1:
        return values[0]
    text = ", ".join(map(str, values))
    return text if len(text) <= _LONGEST_FACT else xxh3_64_hexdigest(text.encode())


def dump(facts: Mapping[str, Any], position: Position) -> dict[str, Any]:
    legs = [leg for leg in position.legs if leg.done]
    newer = {"start": list(position.anchor)} if position.anchor != (0, 0) else {}
    return {
        "version": STATE_VERSION if newer else 1,
        "plan": PLAN_VERSION,
        "dataset": dict(facts),
        "epoch": position.epoch,
        "legs": [[*map(int, astuple(leg.layout)), leg.first, leg.done] for leg in legs],
        **newer,
    }


def load(facts: Mapping[str, Any], state: Any) -> Position:
    try:
        if state["version"] > STATE_VERSION or state["plan"] > PLAN_VERSION:
            raise UsageError("This state was saved by a newer wdsload. Upgrade to load it.")
        saved = state["dataset"]
        differences = [
            f"{name} was {saved.get(name)!r} and is now {facts.get(name)!r}"
            for name in {**saved, **facts}
            if saved.get(name) != facts.get(name)
        ]
        legs = tuple(_leg(*leg) for leg in state["legs"])
        since, start = map(_count, state.get("start", (0, 0)))
        position = Position(_count(state["epoch"]), legs, (since, start))
        if since > position.epoch:
            raise ValueError("it starts after its epoch")
    except UsageError:
        raise
    except (TypeError, KeyError, IndexError, AttributeError, ValueError) as error:
        raise UsageError(
            f"This is no state of a wdsload.Loader, or a damaged one ({error!r}). Pass what "
            "loader.state_dict() returned."
        ) from None
    if differences:
        raise UsageError(
            f"This state was saved for another dataset: {'; '.join(differences)}. Build the "
            "dataset as it was, or leave the state out and call set_epoch() to start an epoch anew."
        )
    return position


def _leg(*numbers: Any) -> Leg:
    ranks, lanes, size, drop_last, even, fixed_lanes, first, done = map(_count, numbers)
    if not (ranks and lanes and size) or lanes % ranks or first > done or (done - first) % ranks:
        raise ValueError(f"impossible layout {numbers}")
    layout = Layout(ranks, lanes, size, bool(drop_last), bool(even), bool(fixed_lanes))
    return Leg(layout, first, done)


def _count(value: Any) -> int:
    if not isinstance(value, int) or value < 0:
        raise ValueError(f"{value!r} is no count")
    return value
