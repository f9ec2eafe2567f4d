"""Runs plans without any data."""

import numpy as np

from wdsload.plan.epoch import continue_on
from wdsload.plan.lines import Population
from wdsload.plan.planner import Planner, Shuffle, SourceSpec


def population(counts, sample_bytes=1000, echo=1):
    starts = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
    return Population(starts, np.broadcast_to(np.int64(sample_bytes), len(counts)), echo)


def source(people, order="shards", capacity=None, seed=0, weight=1.0):
    """A source whose passes the planner will put in this order."""
    shuffle = None if order == "stored" else Shuffle(capacity or 1, in_samples=False)
    return SourceSpec(people, seed, shuffle, True, shuffled=order != "blocks", weight=weight)


def planned(people, order="shards", capacity=None, seed=0, epoch_size=None):
    return Epochs(Planner((source(people, order, capacity, seed),), seed, epoch_size))


class Epochs:
    def __init__(self, planner):
        self.planner = planner
        self.total = planner.epoch_size or planner.items_per_pass

    def plan(self, layout, position):
        position, _ = continue_on(layout, position, self.total)
        return position, self.planner.plan(position)

    def batches(self, layout, position):
        """The position on this layout, and each rank's batches from there. Padding is []."""
        position, plan = self.plan(layout, position)
        leaving = []
        for lane in range(layout.lanes):
            items = [item for _, items in plan.departures(lane) for item in items.tolist()]
            arriving = [item for _, items in plan.arrivals(lane) for item in items.tolist()]
            assert sorted(items) == sorted(arriving)
            leaving.append(iter(items))
        ranks = [
            [
                [next(leaving[batch % layout.lanes]) for _ in range(plan.schedule.size(batch))]
                for batch in plan.schedule.batches_of(rank, position.legs[-1].done)
            ]
            for rank in range(layout.world_size)
        ]
        assert all(next(lane, None) is None for lane in leaving)
        return position, ranks


def flat(ranks):
    return [item for batches in ranks for batch in batches for item in batch]


def in_global_order(ranks):
    return [batch for step in zip(*ranks, strict=True) for batch in step]
