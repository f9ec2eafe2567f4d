"""Joins a rule of the plan to the values that it goes by."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from xxhash import xxh3_64_hexdigest

from wdsload.plan.group_rules import BestFit, Lengths, Rule
from wdsload.plan.groups import WINDOW_BYTES
from wdsload.plan.hashing import Ints, derive
from wdsload.plan.line_groups import LineGroups
from wdsload.plan.planner import Planner, Shuffle
from wdsload.plan.stored_groups import BlockCounts, StoredGroups, count_blocks
from wdsload.stream.source import Source


@dataclass(frozen=True)
class Grouping:
    call: str  # as the user wrote it; saved states and views hold this text
    rule: Rule
    released_until: int = 0  # see `Groups`; it comes from a loaded state

    @property
    def makes_batches(self) -> bool:
        return not isinstance(self.rule, BestFit)

    def is_stored_in(self, source: Source) -> bool:
        start = self._name(source)
        return not source.parts and any(name.startswith(start) for name in source.view.arrays)

    def of_stored(self, source: Source) -> StoredGroups:
        assert source.measure
        window = max(1, _memory([source.shuffle]) // source.population.mean_bytes)
        read = partial(source.measure.read, source.columns)
        stored = source.view.arrays.get(f"{self._name(source)}{window}")
        if stored is None or source.parts or source.measure.values is not None:
            blocks = count_blocks(self.rule, read(0, source.count), window)
        else:
            blocks = BlockCounts(source.count, stored)
        seed = source.seed if source.shuffle else None
        return StoredGroups(self.rule, blocks, read, window, seed, self.released_until)

    def of_line(self, planner: Planner, leaves: Sequence[Source], are_measured: bool) -> LineGroups:
        values = np.concatenate(list(map(_all_values, leaves))) if are_measured else None
        shuffles = [source.shuffle for source in leaves]
        seed = derive(planner.seed, *(source.seed for source in leaves)) if any(shuffles) else None
        return LineGroups(self.rule, planner, values, _memory(shuffles), seed)

    def to_store(self, source: Source, groups: StoredGroups) -> dict[str, Ints]:
        """What spares a saved view the reading of every length."""
        return {f"{self._name(source)}{groups.window_samples}": groups.blocks.counts}

    def _name(self, source: Source) -> str:
        """Counts that were stored before a column changed go by another name."""
        revision = source.view.columns.revision
        return f"blocks-{xxh3_64_hexdigest((self.call + revision).encode())}-"


def _all_values(source: Source) -> Lengths:
    assert source.measure
    return source.measure.read(source.columns, 0, source.count)


def _memory(shuffles: Sequence[Shuffle | None]) -> int:
    sizes = (each.amount for each in shuffles if each and not each.in_samples)
    return max(sizes, default=WINDOW_BYTES)
