"""The part of a loader's state that lets a mix change: a position for each source.

Each source is known by its facts, and has a cursor. A change in mid-epoch also keeps a description
of that epoch, from which its undelivered samples are found again. It is dropped at the first later
change that finds them all delivered.
"""

import base64
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from wdsload.plan.cursors import SourceCursor
from wdsload.plan.epoch import Leg, Position
from wdsload.plan.lines import Population
from wdsload.plan.planner import Planner, Shuffle, SourceSpec
from wdsload.plan.remix import OldEpoch
from wdsload.plan.schedule import Layout
from wdsload.stream import state as states
from wdsload.stream.recipe import Recipe, Source

MOST_SHARDS = 1024  # of a source whose shards' sizes a state holds, in case it leaves the mix

_MAY_CHANGE = ("weights", "epoch_size", "mix seed", states.CHANGED)  # the seed is checked apart


def can_change(recipe: Recipe) -> bool:
    return recipe.mix is not None and recipe.counted


def describe_mix(recipe: Recipe) -> dict[str, Any]:
    """It does not depend on the position, so it stays the same until the mix changes."""
    assert recipe.mix
    planner, mix = recipe.planner, recipe.mix
    active = [_record(s, c) for s, c in zip(recipe.sources, planner.cursors, strict=True)]
    old: dict[OldEpoch, dict[str, Any]] = {}

    def described(cursor: SourceCursor) -> list[int]:
        if not isinstance(epoch := cursor.broken, OldEpoch):
            return [cursor.number, cursor.offset]
        if epoch not in old:  # those that it refers to come before it
            old[epoch] = blend(epoch.planner) | states.dump_position(epoch.position)
        return [cursor.number, cursor.offset, [*old].index(epoch), cursor.pending, cursor.end]

    def blend(planner: Planner) -> dict[str, Any]:
        cursors = list(map(described, planner.cursors))
        return {
            "epoch_size": planner.epoch_size,
            "shares": planner.whole_shares,
            "cursors": cursors,
        }

    return blend(planner) | {
        "seed": recipe.seed,
        "resting": [described(cursor) for cursor, _ in mix.resting],
        "sources": sorted([*active, *(record for _, record in mix.resting)], key=lambda r: r["id"]),
        "old": list(old.values()),
    }


def resume_mix(recipe: Recipe, state: Any, layout: Layout) -> tuple[Recipe, Position]:
    """The recipe with each source at its saved place, and the position in it."""
    assert recipe.mix
    sources = tuple(replace(source, cursor=None) for source in recipe.sources)
    recipe = replace(recipe, sources=sources, mix=replace(recipe.mix, resting=()))
    with states.checked():
        if (saved := state.get("mix")) is None:  # a version 1 state loads into the same mix only
            recipe = states.sized_as_saved(recipe, state)
            return recipe, states.load(recipe, state)
        recipe = _sized_as_saved(recipe, saved["sources"])
        facts, own = states.facts_of(recipe), states.source_facts(sources[0])
        names = {*facts, *state["dataset"]} - {*own, *_MAY_CHANGE}
        states.compare(
            {name: state["dataset"].get(name) for name in names} | {"mix seed": saved["seed"]},
            {name: facts.get(name) for name in names} | {"mix seed": recipe.seed},
        )
        return _resumed(recipe, saved, states.load_position(state), layout)


def _sized_as_saved(recipe: Recipe, records: list[Any]) -> Recipe:
    def identity(facts: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(facts.get(name) for name in ("data", "subset", "sample weights"))

    growths = {identity(record["facts"]): record.get("growth", 1) for record in records}

    def sized(source: Source) -> Source:
        return source.with_growth(growths.get(identity(_facts(source)), source.growth))

    return recipe.with_each_source(sized)


def _resumed(
    recipe: Recipe, saved: Mapping[str, Any], position: Position, layout: Layout
) -> tuple[Recipe, Position]:
    assert recipe.mix
    records = {record["id"]: record for record in saved["sources"]}
    listed = list(recipe.sources)
    for place, source in recipe.mix.unused:
        listed.insert(place, source)
    numbers = _matched(listed, records, {cursor[0] for cursor in saved["cursors"]})
    present = {n: source for n, source in zip(numbers, listed, strict=True) if n in records}
    old: list[OldEpoch] = []

    def cursor_of(number: int, offset: int, epoch: int | None = None, *rest: int) -> SourceCursor:
        broken = None if epoch is None else old[epoch]
        return SourceCursor(number, records[number]["order"], states.count(offset), broken, *rest)

    def epoch_of(blend: Mapping[str, Any], position: Position) -> OldEpoch:
        specs, unknown = [], []
        for described, share in zip(blend["cursors"], blend["shares"], strict=True):
            cursor = cursor_of(*described)
            record, source = records[cursor.number], present.get(cursor.number)
            spec = source.spec if source else _stand_in(record)
            if not source and record["shards"] is None:
                unknown.append(f"its source of {record['facts']['samples']:,} samples")
            specs.append(replace(spec, weight=1.0, cursor=cursor, whole_share=states.count(share)))
        planner = Planner(tuple(specs), recipe.seed, states.count(blend["epoch_size"]))
        return OldEpoch(planner, position, tuple(unknown))

    for blend in saved["old"]:
        old.append(epoch_of(blend, states.load_position(blend)))
    last = epoch_of(saved, replace(position, legs=position.legs or (Leg(layout),)))
    cursors = {
        c.number: c for c in (*last.planner.cursors, *(cursor_of(*c) for c in saved["resting"]))
    }

    active = [n for n, source in zip(numbers, listed, strict=True) if source.weight]
    before = (
        [cursor.number for cursor in last.planner.cursors],
        saved["shares"],
        saved["epoch_size"],
    )
    if before != (active, recipe.planner.whole_shares, recipe.epoch_size):
        cursors |= last.cursors()
        # The epoch goes on to its new size. If it is past that already, it starts anew.
        done = last.delivered if last.delivered < (recipe.epoch_size or 0) else 0
        position = Position(
            position.epoch, (), (position.epoch, -done), position.steps if done else 0
        )

    sources = tuple(
        replace(source, cursor=cursors.pop(number, None) or replace(fresh, number=number))
        for source, number, fresh in zip(
            recipe.sources, active, recipe.planner.cursors, strict=True
        )
    )
    if [source.cursor for source in sources] == recipe.planner.cursors and not cursors:
        return recipe, position
    resting = tuple((cursor, records[number]) for number, cursor in cursors.items())
    return replace(recipe, sources=sources, mix=replace(recipe.mix, resting=resting)), position


def _matched(listed: list[Source], records: Mapping[int, Any], active: set[int]) -> list[int]:
    """Each source's number: the one that it had, or a new one."""
    waiting = defaultdict(list)
    for number, record in records.items():
        waiting[_hashable(record["facts"])].append(number)
    facts = [_facts(source) for source in listed]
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


def _facts(source: Source) -> dict[str, Any]:
    return {name: fact for name, fact in states.source_facts(source).items() if fact is not None}


def _hashable(facts: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(sorted(facts.items()))


def _record(source: Source, cursor: SourceCursor) -> dict[str, Any]:
    spec, population = source.spec, source.spec.population
    counts = np.diff(population.starts)
    table = np.stack([counts, population.sample_bytes])[:, counts > 0]
    shards: int | str | None = None
    if (table[1] == population.mean_bytes).all():
        shards = population.mean_bytes
    elif table.shape[1] <= MOST_SHARDS:
        planes = np.ascontiguousarray(table, "<i8").view(np.uint8).reshape(-1, 8).T
        shards = base64.b64encode(zlib.compress(planes.tobytes())).decode()
    return {
        "id": cursor.number,
        "facts": _facts(source),
        "order": cursor.order,
        "shuffled": spec.shuffled,
        "shards": shards,
        **({"growth": source.growth} if source.growth > 1 else {}),
    }


def _stand_in(record: Mapping[str, Any]) -> SourceSpec:
    """For a source that has left the mix: all that the others' order depended on."""
    facts, shards = record["facts"], record["shards"]
    if isinstance(shards, str):
        planes = np.frombuffer(zlib.decompress(base64.b64decode(shards)), np.uint8).reshape(8, -1)
        counts, sample_bytes = np.ascontiguousarray(planes.T).view("<i8").reshape(2, -1)
    else:
        counts, sample_bytes = np.array([[facts["samples"]], [shards or 1]], np.int64)
    population = Population(np.cumsum(np.insert(counts, 0, 0)), sample_bytes, facts["echo"])
    amount, _, unit = facts.get("shuffle", "").partition(" ")
    shuffle = Shuffle(int(amount), unit == "samples") if amount else None
    return SourceSpec(population, facts["seed"], shuffle, True, record["shuffled"])
