"""A loader's position as small JSON, with what it must be loaded against.

torch.distributed.checkpoint loads only the keys that a fresh state has. So a dataset's states all
have the same keys, and whatever comes and goes is JSON text, under "plan".
"""

import json
import operator
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple
from itertools import repeat
from typing import Any

from xxhash import xxh3_64_hexdigest

from wdsload.errors import UsageError
from wdsload.format import Catalog
from wdsload.plan import PLAN_VERSION
from wdsload.plan.epoch import Leg, Position
from wdsload.plan.schedule import Layout
from wdsload.plan.stored_groups import StoredGroups
from wdsload.stream.recipe import Grouped, Recipe
from wdsload.stream.source import Source

STATE_VERSION = 3
CHANGED = "changed mix"
RELEASED_ORDER = "plan 1 until"

_OPTIONAL = ("join", "sample weights", "grouping", "parts")  # left out where they do not apply
_CHANGING = (*_OPTIONAL, CHANGED, "mix seed")
_NEWER = "This state was saved by a newer wdsload. Upgrade to load it."
_WORDS = {"subset": "the filter (where or subset)"}
_LONGEST_FACT = 80  # characters; a mix of many sources has its facts hashed


def facts_of(recipe: Recipe) -> dict[str, Any]:
    """All that fixes the order, apart from the layout."""
    each = [source_facts(source) for source in recipe.sources]
    names = [name for name in each[0] if name not in _OPTIONAL or any(f[name] for f in each)]
    facts = {name: _joined([facts[name] for facts in each]) for name in names}
    epoch_size = recipe.epoch_size or (recipe.inner and recipe.inner.epoch_size)
    facts |= {"epoch_size": epoch_size, "counted": recipe.counted}
    facts |= {CHANGED: True} if recipe.sources[0].cursor else {}
    if len(each) > 1:
        return facts | {"mix seed": recipe.seed, "weights": _weights_fact(recipe)}
    return facts | ({"mix seed": recipe.seed} if recipe.seed != facts["seed"] else {})


def source_facts(source: Source | Grouped) -> dict[str, Any]:
    if isinstance(source, Grouped):  # the plan sees groups, and shuffles none
        inner, each = source.inner, list(map(source_facts, source.inner.sources))
        facts = {name: _joined([facts[name] for facts in each]) for name in each[0]}
        facts |= {name: None for name in _OPTIONAL if not any(facts[name] for facts in each)}
        return facts | {
            "samples": inner.groups.total,
            "shuffle": None,
            "grouping": groups_fact(inner),
        }
    catalog, view, shuffle, parts = source.catalog, source.view, source.shuffle, source.parts
    joins = [f"{' '.join(join.fields)[:40]} ({join.digest})" for join in view.joins]
    return {
        "samples": None if catalog.counts is None else source.count,
        "shards": len(catalog.shards),
        "data": data_fact(catalog, with_sizes=catalog.measure is None),
        "subset": None if view.kept is None else view.kept.digest,
        "seed": source.seed,
        "shuffle": shuffle and f"{shuffle.amount} {'samples' if shuffle.in_samples else 'bytes'}",
        "echo": source.echo,
        "grouping": None,
        "join": ", ".join(joins) or None,
        "sample weights": source.weights and source.weights.digest,
        "parts": parts and f"{parts.call} ({parts.digest})",
    }


def groups_fact(recipe: Recipe) -> str:
    assert recipe.grouping
    groups = recipe.groups
    order = "in order" if groups.seed is None else f"shuffled in {groups.window_samples}"
    digest = groups.digest
    if not isinstance(groups, StoredGroups):
        each = [
            (facts["shuffle"], facts["grouping"]) for facts in map(source_facts, recipe.sources)
        ]
        line = groups.samples, groups.total, groups.seed, digest, recipe.planner.phases, each
        digest = xxh3_64_hexdigest(repr(line).encode())
    return f"{recipe.grouping.call}, {order} ({digest})"


def _weights_fact(recipe: Recipe) -> Any:
    schedule = recipe.mix.schedule if recipe.mix else ()
    return _joined([*schedule] or [round(source.weight, 9) for source in recipe.sources])


def data_fact(catalog: Catalog, with_sizes: bool) -> str:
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


def identity_of(recipe: Recipe) -> dict[str, Any]:
    """The part of a state that does not depend on the position."""
    facts, is_mix = facts_of(recipe), bool((recipe.inner or recipe).mix)
    shown = {n: v for n, v in facts.items() if not (is_mix and n in (*_OPTIONAL, CHANGED))}
    if is_mix:
        shown = {"weights": None, "mix seed": None} | shown
    identity: dict[str, Any] = {
        "dataset": shown,
        "more facts": {name: fact for name, fact in facts.items() if name in _CHANGING},
        "growth": [source.growth for source in recipe.leaves],
    }
    groupings = (s.inner.grouping for s in recipe.sources if isinstance(s, Grouped))
    if until := max((each.released_until for each in groupings if each), default=0):
        identity[RELEASED_ORDER] = until
    return identity | ({"excluded": sorted(recipe.excluded)} if recipe.excluded else {})


def dump(identity: Mapping[str, Any], position: Position, rank: int) -> dict[str, Any]:
    plan = {"version": PLAN_VERSION, **identity, **dump_position(position)}
    if any(leg.done and _is_own(leg.layout) for leg in position.legs[-1:]):
        plan["rank"] = rank
    shown = {name: plan.pop(name) for name in ("epoch", "legs", "dataset")}
    shown["dataset"] = dict(shown["dataset"])
    return {"version": STATE_VERSION, **shown, "plan": json.dumps(plan)}


def unpacked(state: Any) -> dict[str, Any]:
    """A state of any version, with all its parts side by side."""
    with checked():
        if state["version"] > STATE_VERSION:
            raise UsageError(_NEWER)
        if state["version"] < 3:
            saved = {**state, "dataset": dict(state["dataset"])}
            if state["version"] == 2 and not {"start", *_OPTIONAL, CHANGED} & {
                *state,
                *state["dataset"],
            }:
                raise ValueError("some of its keys were dropped")
        else:
            plan = json.loads(state["plan"])
            saved = {**state, **plan, "plan": plan["version"]}
            saved["dataset"] = {**state["dataset"], **plan["more facts"]}
        if saved["plan"] > PLAN_VERSION:
            raise UsageError(_NEWER)
        return saved


def sized_as_saved(recipe: Recipe, saved: Mapping[str, Any]) -> Recipe:
    """The order depends on the size that was assumed for a sample, so that must stay."""
    with checked():
        pairs = zip(recipe.leaves, saved.get("growth", repeat(1)), strict=False)
        sized = {source: source.with_growth(count(growth) or 1) for source, growth in pairs}
    return recipe.with_each_source(lambda source: sized.get(source, source))


def check_rank(saved: Mapping[str, Any], rank: int, world_size: int) -> None:
    if "rank" in saved and (saved["rank"], saved["legs"][-1][0]) != (rank, world_size):
        raise UsageError(
            f"This state was saved in mid-epoch by rank {saved['rank']} of {saved['legs'][-1][0]}, "
            f"with even=False, so it says nothing of how far the other ranks had come. This is "
            f"rank {rank} of {world_size}. Let each rank save and load its own state, or save "
            "between epochs, or leave even=False out."
        )


def _is_own(layout: Layout) -> bool:
    """Whether each rank goes at its own pace."""
    return layout.world_size > 1 and not layout.even


def load(recipe: Recipe, state: Any) -> Position:
    facts, catalog = facts_of(recipe), recipe.leaves[0].catalog
    with checked():
        position = load_position(state)
        if len(recipe.leaves) == 1 and state["dataset"].get("data") != facts["data"]:
            other_form = data_fact(catalog, with_sizes=catalog.measure is not None)
            facts |= {"data": other_form} if state["dataset"].get("data") == other_form else {}
        compare(state["dataset"], facts)
        return position


def dump_position(position: Position) -> dict[str, Any]:
    legs = [leg for leg in position.legs if leg.done]
    return {
        "epoch": position.epoch,
        "legs": [[*map(int, astuple(leg.layout)), leg.first, leg.done] for leg in legs],
        **({"start": list(position.anchor)} if position.anchor != (0, 0) else {}),
        **({"earlier steps": position.earlier_steps} if position.earlier_steps else {}),
        **({"changes": position.changes} if position.changes else {}),
    }


def load_position(state: Mapping[str, Any]) -> Position:
    legs = tuple(_leg(*leg) for leg in state["legs"])
    since, start = state.get("start", (0, 0))
    anchor, earlier = (count(since), operator.index(start)), count(state.get("earlier steps", 0))
    position = Position(
        count(state["epoch"]), legs, anchor, earlier, count(state.get("changes", 0))
    )
    if since > position.epoch:
        raise ValueError("it starts after its epoch")
    return position


@contextmanager
def checked() -> Iterator[None]:
    """Words what goes wrong in reading a damaged state."""
    try:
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
    if found := differences(saved, facts, "was {} and is now {}"):
        raise UsageError(
            f"This state was saved for another dataset{place}: {found}. Build the dataset as it "
            f"was, or leave the state out and call set_epoch() to start an epoch anew. "
            f"{remedy}".rstrip()
        )


def differences(first: Mapping[str, Any], second: Mapping[str, Any], wording: str) -> str:
    # With a grouping, the fact that is stored as "samples" counts the groups.
    is_grouped = first.get("grouping") or second.get("grouping")
    words = _WORDS | ({"samples": "the number of batches or rows"} if is_grouped else {})
    return "; ".join(
        f"{words.get(name, name)} {wording.format(repr(first.get(name)), repr(second.get(name)))}"
        for name in {**first, **second}
        if first.get(name) != second.get(name)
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
