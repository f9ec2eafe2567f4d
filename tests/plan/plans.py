"""Runs plans without any data."""

import numpy as np

from wdsload.plan.buffer import Buffer, capacity_with_echo
from wdsload.plan.epoch import continue_on, plan_epoch
from wdsload.plan.lines import Passes, Population, Shifted


def population(counts, sample_bytes=1000, echo=1):
    starts = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
    return Population(starts, np.broadcast_to(np.int64(sample_bytes), len(counts)), echo)


class Planner:
    def __init__(self, people, order="shards", capacity=None, seed=0, epoch_size=None):
        self.line = Passes(people, order, seed)
        self.total = epoch_size or people.samples * people.echo
        self.seed = seed
        self.buffer = None
        if capacity:
            capacity = capacity_with_echo(capacity, people.echo)
            head_start = 3 if order == "shards" else None
            self.buffer = Buffer(capacity, people.bytes_of, people.mean_bytes, head_start)

    def plan(self, layout, position):
        position, _ = continue_on(layout, position, self.total)
        line = Shifted(self.line, position.epoch * self.total)
        return position, plan_epoch(line, self.total, self.buffer, self.seed, position)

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
