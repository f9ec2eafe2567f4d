"""A loader's position as small JSON, with what it must be loaded against."""

import operator
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple
from typing import Any

from xxhash import xxh3_64_hexdigest

from wdsload.errors import UsageError
from wdsload.format import Catalog
from wdsload.plan import PLAN_VERSION
from wdsload.plan.epoch import Leg, Position
from wdsload.plan.schedule import Layout
from wdsload.stream.recipe import Recipe, Source

STATE_VERSION = 2  # adds optional keys; a state that has none of them is saved as version 1
CHANGED = "changed mix"

_OPTIONAL = (
    "join",
    "sample weights",
    "grouping",
)  # facts that are left out where they do not apply
_WORDS = {"subset": "the filter (where or subset)"}
_LONGEST_FACT = 80  # characters; a mix of many sources has its facts hashed


def facts_of(recipe: Recipe) -> dict[str, Any]:
    """All that fixes the order, apart from the layout."""
    each = [source_facts(source) for source in recipe.sources]
    names = [name for name in each[0] if name not in _OPTIONAL or any(f[name] for f in each)]
    facts = {name: _joined([facts[name] for facts in each]) for name in names}
    facts |= {"epoch_size": recipe.epoch_size, "counted": recipe.counted}
    facts |= {CHANGED: True} if recipe.sources[0].cursor else {}
    if len(each) > 1:
        weights = [round(source.weight, 9) for source in recipe.sources]
        return facts | {"mix seed": recipe.seed, "weights": _joined(weights)}
    return facts | ({"mix seed": recipe.seed} if recipe.seed != facts["seed"] else {})


def source_facts(source: Source) -> dict[str, Any]:
    catalog, view, shuffle = source.catalog, source.view, source.shuffle
    counted = catalog.counts is not None
    grouping = None
    if source.grouping and (groups := source.groups):  # the plan sees groups, and shuffles none
        counts = xxh3_64_hexdigest(groups.blocks.counts.astype("<i8").tobytes())
        order_of = f"shuffled in {groups.window_samples}" if shuffle else "in order"
        grouping, shuffle = f"{source.grouping.call}, {order_of} ({counts})", None
    joins = [f"{' '.join(join.fields)[:40]} ({join.digest})" for join in view.joins]
    return {
        "samples": source.spec.population.samples if counted else None,
        "shards": len(catalog.shards),
        "data": _data_fact(catalog, with_sizes=catalog.measure is None),
        "subset": None if view.kept is None else view.kept.digest,
        "seed": source.seed,
        "shuffle": shuffle and f"{shuffle.amount} {'samples' if shuffle.in_samples else 'bytes'}",
        "echo": source.echo,
        "grouping": grouping,
        "join": ", ".join(joins) or None,
        "sample weights": source.weights and source.weights.digest,
    }


def _data_fact(catalog: Catalog, with_sizes: bool) -> str:
    """Sizes that would take a request each are left out, so a state may have either form."""
    text = catalog.fingerprint.encode()
    if catalog.counts is not None:
        text += b"%d%d" % (catalog.shuffled, catalog.seekable)
        text += catalog.true_sizes().astype("<i8").tobytes() if with_sizes else b""
    return xxh3_64_hexdigest(text)


def _joined(values: list[Any]) -> Any:
    if len(values) == 1:
        return values[0]
    text = ", ".join(map(str, values))
    return text if len(text) <= _LONGEST_FACT else xxh3_64_hexdigest(text.encode())


def dump(facts: Mapping[str, Any], position: Position) -> dict[str, Any]:
    is_newer = position.anchor != (0, 0) or any(name in facts for name in (*_OPTIONAL, CHANGED))
    version = STATE_VERSION if is_newer else 1
    state = {"version": version, "plan": PLAN_VERSION, "dataset": dict(facts)}
    return state | dump_position(position)


def load(recipe: Recipe, state: Any) -> Position:
    facts, catalog = facts_of(recipe), recipe.sources[0].catalog
    with checked(state):
        position = load_position(state)
        if len(recipe.sources) == 1 and state["dataset"].get("data") != facts["data"]:
            other_form = _data_fact(catalog, with_sizes=catalog.measure is not None)
            facts |= {"data": other_form} if state["dataset"].get("data") == other_form else {}
        compare(state["dataset"], facts)
        return position


def dump_position(position: Position) -> dict[str, Any]:
    legs = [leg for leg in position.legs if leg.done]
    return {
        "epoch": position.epoch,
        "legs": [[*map(int, astuple(leg.layout)), leg.first, leg.done] for leg in legs],
        **({"start": list(position.anchor)} if position.anchor != (0, 0) else {}),
    }


def load_position(state: Mapping[str, Any]) -> Position:
    legs = tuple(_leg(*leg) for leg in state["legs"])
    since, start = state.get("start", (0, 0))
    position = Position(count(state["epoch"]), legs, (count(since), operator.index(start)))
    if since > position.epoch:
        raise ValueError("it starts after its epoch")
    return position


@contextmanager
def checked(state: Any) -> Iterator[None]:
    """Refuses a newer state, and words what goes wrong in reading a damaged one."""
    try:
        if state["version"] > STATE_VERSION or state["plan"] > PLAN_VERSION:
            raise UsageError("This state was saved by a newer wdsload. Upgrade to load it.")
        yield
    except UsageError:
        raise
    except (TypeError, LookupError, AttributeError, ValueError, zlib.error) as error:
        raise UsageError(
            f"This is no state of a wdsload.Loader, or a damaged one ({error!r}). Pass what "
            "loader.state_dict() returned."
        ) from None


def compare(
    saved: Mapping[str, Any], facts: Mapping[str, Any], place: str = "", remedy: str = ""
) -> None:
    # With a grouping, the fact that is stored as "samples" counts the groups.
    is_grouped = saved.get("grouping") or facts.get("grouping")
    words = _WORDS | ({"samples": "the number of batches or rows"} if is_grouped else {})
    differences = [
        f"{words.get(name, name)} was {saved.get(name)!r} and is now {facts.get(name)!r}"
        for name in {**saved, **facts}
        if saved.get(name) != facts.get(name)
    ]
    if differences:
        raise UsageError(
            f"This state was saved for another dataset{place}: {'; '.join(differences)}. Build the "
            "dataset as it was, or leave the state out and call set_epoch() to start an epoch "
            f"anew. {remedy}".rstrip()
        )


def _leg(*numbers: Any) -> Leg:
    ranks, lanes, size, drop_last, even, fixed_lanes, first, done = map(count, numbers)
    if not (ranks and lanes and size) or lanes % ranks or first > done or (done - first) % ranks:
        raise ValueError(f"impossible layout {numbers}")
    layout = Layout(ranks, lanes, size, bool(drop_last), bool(even), bool(fixed_lanes))
    return Leg(layout, first, done)


def count(value: Any) -> int:
    if not isinstance(value, int) or value < 0:
        raise ValueError(f"{value!r} is no count")
    return value
