"""The part of a loader's state that lets a mix change: a position for each source.

Each source is known by its facts, and has a cursor. After a change in mid-epoch, a cursor starts
with what that epoch had not delivered. The state lists those gaps if they are few, and otherwise
describes the epoch, from which they are found again. Either goes once they are delivered.
"""

import base64
import operator
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from wdsload.plan.cursors import ListedGaps, Runs, SourceCursor
from wdsload.plan.epoch import Position
from wdsload.plan.hashing import Ints
from wdsload.plan.lines import Phases, Population
from wdsload.plan.planner import Planner, Shuffle, SourceSpec
from wdsload.plan.remix import OldEpoch
from wdsload.stream import state as states
from wdsload.stream.recipe import Grouped, Recipe
from wdsload.stream.source import Source

MOST_SHARDS = 1024  # of a source whose shards' sizes a state holds, in case it leaves the mix


def changeable_mix(recipe: Recipe) -> Recipe | None:
    """The mix whose items, or whose groups, the recipe delivers."""
    mix = recipe.inner or recipe
    return mix if mix.mix and recipe.counted else None


def describe_mix(recipe: Recipe) -> dict[str, Any]:
    """It does not depend on the position, so it stays the same until the mix changes."""
    assert recipe.mix
    planner, mix = recipe.planner, recipe.mix
    active = [_record(s, c) for s, c in zip(recipe.sources, planner.cursors, strict=True)]
    old: dict[OldEpoch, dict[str, Any]] = {}

    def described(cursor: SourceCursor) -> list[Any]:
        if isinstance(broken := cursor.broken, ListedGaps):
            edges = np.stack([broken.runs.starts, broken.runs.stops], axis=1).ravel()
            gaps: Any = [described(broken.cursor), _as_text(np.diff(edges, prepend=0))]
        elif isinstance(broken, OldEpoch):
            if broken not in old:  # those that it refers to come before it
                old[broken] = blend(broken.planner) | states.dump_position(broken.position)
            gaps = [*old].index(broken)
        else:
            return [cursor.number, cursor.offset]
        return [cursor.number, cursor.offset, gaps, cursor.pending, cursor.end]

    def blend(planner: Planner) -> dict[str, Any]:
        (_, shares), *later = planner.phases
        cursors = list(map(described, planner.cursors))
        found = {"epoch_size": planner.epoch_size, "shares": shares, "cursors": cursors}
        return found | ({"later shares": later} if later else {})

    return blend(planner) | {
        "seed": recipe.seed,
        "delivered": mix.delivered,
        "grouping": recipe.grouping and recipe.grouping.call,
        "resting": [described(cursor) for cursor, _ in mix.inactive],
        "sources": sorted(
            [*active, *(record for _, record in mix.inactive)], key=lambda r: r["id"]
        ),
        "old": list(old.values()),
    }


class SavedMix:
    """Reads what `describe_mix` wrote. `present` has the sources that remain, by number."""

    def __init__(self, saved: Mapping[str, Any], present: Mapping[int, Source | Grouped]) -> None:
        self._saved = saved
        self._present = present
        self._records = {record["id"]: record for record in saved["sources"]}
        self._old: list[OldEpoch] = []
        for blend in saved["old"]:
            self._old.append(self._epoch(blend, states.load_position(blend)))

    def last_epoch(self, position: Position) -> OldEpoch:
        return self._epoch(self._saved, position)

    def inactive_cursors(self) -> list[SourceCursor]:
        return [self._cursor(*cursor) for cursor in self._saved["resting"]]

    def _cursor(self, number: int, offset: int, gaps: Any = None, *rest: int) -> SourceCursor:
        broken: ListedGaps | OldEpoch | None = None
        if isinstance(gaps, list):
            starts, stops = np.cumsum(_from_text(gaps[1])).reshape(-1, 2).T
            broken = ListedGaps(self._cursor(*gaps[0]), Runs(starts, stops))
        elif gaps is not None:
            broken = self._old[gaps]
        order = self._records[number]["order"]
        return SourceCursor(number, order, operator.index(offset), broken, *rest)

    def _epoch(self, blend: Mapping[str, Any], position: Position) -> OldEpoch:
        specs, unknown = [], []
        for described in blend["cursors"]:
            cursor = self._cursor(*described)
            record, source = self._records[cursor.number], self._present.get(cursor.number)
            spec = source.spec if source else _stand_in(record)
            if not source and record["shards"] is None:
                unknown.append(f"its source of {record['facts']['samples']:,} samples")
            specs.append(replace(spec, weight=1.0, cursor=cursor))
        phases = _phases(blend)
        if any(len(shares) != len(specs) for _, shares in phases):
            raise ValueError("its shares are not those of its sources")
        planner = Planner(
            tuple(specs), self._saved["seed"], states.count(blend["epoch_size"]), phases
        )
        return OldEpoch(planner, position, tuple(unknown))


def known_facts(source: Source | Grouped) -> dict[str, Any]:
    return {name: fact for name, fact in states.source_facts(source).items() if fact is not None}


def _phases(blend: Mapping[str, Any]) -> Phases:
    phases = (0, blend["shares"]), *blend.get("later shares", ())
    return tuple((states.count(n), tuple(map(states.count, shares))) for n, shares in phases)


def _record(source: Source | Grouped, cursor: SourceCursor) -> dict[str, Any]:
    spec, population = source.spec, source.spec.population
    counts = np.diff(population.starts)
    table = np.stack([counts, population.sample_bytes])[:, counts > 0]
    shards: int | str | None = None
    if (table[1] == population.mean_bytes).all():
        shards = population.mean_bytes
    elif table.shape[1] <= MOST_SHARDS:
        shards = _as_text(table.ravel())
    growth = (source.inner.leaves[0] if isinstance(source, Grouped) else source).growth
    return {
        "id": cursor.number,
        "facts": known_facts(source),
        "order": cursor.order,
        "shuffled": spec.shuffled,
        "shards": shards,
        **({"growth": growth} if growth > 1 else {}),
        **({"parts": population.parts} if population.parts > 1 else {}),
    }


def _stand_in(record: Mapping[str, Any]) -> SourceSpec:
    """For a source that has left the mix: all that the others' order depended on."""
    facts, shards = record["facts"], record["shards"]
    if isinstance(shards, str):
        counts, sample_bytes = _from_text(shards).reshape(2, -1)
    else:
        counts, sample_bytes = np.array([[facts["samples"]], [shards or 1]], np.int64)
    starts, echo = np.cumsum(np.insert(counts, 0, 0)), 1 if "grouping" in facts else facts["echo"]
    population = Population(starts, sample_bytes, echo, parts=record.get("parts", 1))
    amount, _, unit = facts.get("shuffle", "").partition(" ")
    shuffle = Shuffle(int(amount), unit == "samples") if amount else None
    return SourceSpec(population, 0, shuffle, seekable=True, shuffled=record["shuffled"])


def _as_text(numbers: Ints) -> str:
    """A byte plane at a time, since the high bytes are mostly 0."""
    planes = np.ascontiguousarray(numbers, "<i8").view(np.uint8).reshape(-1, 8).T
    return base64.b64encode(zlib.compress(planes.tobytes())).decode()


def _from_text(text: str) -> Ints:
    planes = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8).reshape(8, -1)
    return np.ascontiguousarray(planes.T).view("<i8").ravel()
