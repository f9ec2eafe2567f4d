"""One worker's plan for 5 billion samples in 500,000 shards, on 1,024 ranks of 8 workers."""

import tracemalloc
from dataclasses import replace
from time import perf_counter
from typing import Any

from tools.bench import data
from tools.bench.harness import Row, Setup, at_most
from tools.bench.usage import MB
from wdsload import Dataset
from wdsload.plan.epoch import Position
from wdsload.stream import state as states
from wdsload.stream.read import reader_for
from wdsload.stream.read.blocks import blocks_of
from wdsload.stream.recipe import Recipe

_RANKS, _WORKERS, _BATCH = 1024, 8, 256
# The world size of each leg, and the share of its steps that it took. The last one is timed.
_HISTORIES = {
    "fresh": [(_RANKS, 0.0)],
    "resumed at 90%": [(_RANKS, 0.9)],
    "resumed from 768 ranks": [(768, 0.5), (_RANKS, 0.0)],
    "resumed after two changes": [(512, 0.3), (768, 0.5), (_RANKS, 0.5)],
}


def run(setup: Setup) -> list[Row]:
    shards, rows = setup.sized(500_000, 5000), []
    for name, shuffled in (("", True), (", class-sorted", False)):
        index = data.synthetic_index(setup, shards * 10_000, shards, shuffled)
        began = perf_counter()
        recipe = Dataset(index).shuffle().batched(_BATCH)._recipe
        rows.append(
            Row(f"Loading an index of {shards:,} shards{name}", [perf_counter() - began], "s")
        )
        for case, history in _HISTORIES.items():
            state = _state_after(recipe, history)
            seconds = [_seconds_to_plan(recipe, state) for _ in range(setup.rounds)]
            tracemalloc.start()
            _seconds_to_plan(recipe, state)
            peak = tracemalloc.get_traced_memory()[1] / MB
            tracemalloc.stop()
            rows.append(Row(f"Plan{name}, {case}: time", seconds, "s", at_most(2)))
            rows.append(Row(f"Plan{name}, {case}: memory", [peak], "MB", at_most(300)))
    return rows


def _state_after(recipe: Recipe, history: list[tuple[int, float]]) -> dict[str, Any]:
    position, reader = Position(0), reader_for(recipe)
    for ranks, share in history:
        if share:
            position, steps = reader.start(position, reader.layout(ranks, _WORKERS), 0)
            position = position.after(int(share * (steps or 0)))
    return states.dump(states.identity_of(recipe), position, 0)


def _seconds_to_plan(recipe: Recipe, state: dict[str, Any]) -> float:
    """From the saved state to a lane's first byte range and first batch, with nothing cached."""
    view = recipe.sources[0].view
    source = replace(recipe.sources[0], view=replace(view, catalog=replace(view.catalog)))
    recipe = replace(recipe, sources=(source,))
    began = perf_counter()
    reader = reader_for(recipe)
    layout = reader.layout(_RANKS, _WORKERS)
    position, _ = reader.start(states.load(recipe, state), layout, 0)
    plan, lane = recipe.planner.plan(position), layout.lanes // 2
    next(blocks_of(source, plan.arrivals(lane)))
    departures, planned = plan.departures(lane), 0
    while planned < _BATCH:
        planned += len(next(departures)[1])
    return perf_counter() - began
