"""Joins a rule of the plan to the columns that it reads."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from xxhash import xxh3_64_hexdigest

from wdsload.columns.views import View
from wdsload.plan.group_rules import BestFit, Lengths
from wdsload.plan.groups import WINDOW_BYTES, BlockCounts, Groups, Rule, count_blocks, groups_for
from wdsload.plan.hashing import Ints
from wdsload.plan.planner import Shuffle
from wdsload.transforms.aspect_ratios import nearest_size


@dataclass(frozen=True)
class Grouping:
    call: str  # as the user wrote it; saved states and views hold this text
    rule: Rule
    columns: tuple[str, ...]  # the length; or the height and the width
    sizes: tuple[tuple[int, ...], ...] = ()  # of the buckets

    @property
    def makes_batches(self) -> bool:
        return not isinstance(self.rule, BestFit)

    def is_stored_in(self, view: View) -> bool:
        start = self._name(view)
        return any(name.startswith(start) for name in view.arrays)

    def groups(self, view: View, sample_bytes: int, shuffle: Shuffle | None, seed: int) -> Groups:
        memory = shuffle.amount if shuffle and not shuffle.in_samples else WINDOW_BYTES
        window, samples = max(1, memory // sample_bytes), len(view.selection)
        read = partial(self._values, view)
        if (stored := view.arrays.get(f"{self._name(view)}{window}")) is None:
            blocks = count_blocks(self.rule, read(0, samples), window)
        else:
            blocks = BlockCounts(samples, stored)
        return groups_for(self.rule, blocks, read, window, seed if shuffle else None)

    def to_store(self, view: View, groups: Groups) -> dict[str, Ints]:
        """What spares a saved view the reading of every length."""
        return {f"{self._name(view)}{groups.window_samples}": groups.blocks.counts}

    def _name(self, view: View) -> str:
        """Counts that were stored before a column changed go by another name."""
        revision = view.columns.revision
        return f"blocks-{xxh3_64_hexdigest((self.call + revision).encode())}-"

    def _values(self, view: View, start: int, stop: int) -> Lengths:
        values = [view.columns.read(name, start, stop).astype(np.float64) for name in self.columns]
        return nearest_size(values[0], values[1], self.sizes) if self.sizes else values[0]
