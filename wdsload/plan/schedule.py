"""How many batches an epoch has, how large each is, and which part of the line each lane reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wdsload.plan.hashing import Ints


@dataclass(frozen=True)
class Layout:
    world_size: int
    lanes: int  # a multiple of world_size
    batch_size: int
    drop_last: bool = False
    even: bool = True
    fixed_lanes: bool = False  # the batches before the tail must not depend on world_size


class Schedule:
    """Batch `g` comes from lane `g % lanes` and goes to rank `(g - first) % world_size`.

    The body is whole rounds of full batches, one from each lane. The rest is the tail, dealt over
    the fewest equal steps. `first` is above 0 when fixed lanes move to another world size.
    """

    def __init__(self, total: int, layout: Layout, first: int = 0) -> None:
        self.total = total
        self.layout = layout
        self.first = first
        self._rounds = max(0, total // (layout.lanes * layout.batch_size) - 1)
        self.body = self._rounds * layout.lanes
        self._tail = _deal_tail(total - self.body * layout.batch_size, self.body - first, layout)
        self.batches = self.body + len(self._tail)

    def batches_of(self, rank: int, done: int) -> range:
        """The batches that are left for `rank` once all before `done` have been delivered."""
        return range(done + rank, self.batches, self.layout.world_size)

    def size(self, batch: int) -> int:
        """The new samples in a batch. A batch with none is one repeat, marked as padding."""
        return self.layout.batch_size if batch < self.body else int(self._tail[batch - self.body])

    def emitted(self, done: int) -> Ints:
        """How many samples each lane has given to the batches before `done`."""
        lanes = self.layout.lanes
        rounds = (min(done, self.body) + lanes - 1 - np.arange(lanes, dtype=np.int64)) // lanes
        tail = self._tail[: max(0, done - self.body)]
        by_round = np.concatenate([tail, np.zeros(-len(tail) % lanes, np.int64)])
        emitted: Ints = rounds * self.layout.batch_size + by_round.reshape(-1, lanes).sum(axis=0)
        return emitted

    def stretches(self, done: int, cuts: Sequence[int] = ()) -> tuple[Ints, Ints, Ints]:
        """Start, length and samples emitted of each stretch; lane `n` reads every `lanes`th from n.

        A lane is one stretch, and one more for each of `cuts`. At a cut, the lanes together have
        delivered just that much of the line, and their buffers are empty.

        Fixed lanes are cut between body and tail, because the length of the tail depends on the
        world size, and must not move the body or mix into it.
        """
        inner = {cut for cut in cuts if 0 < cut < self.total}
        if self.layout.fixed_lanes and self.layout.lanes > 1:
            inner.add(self.body * self.layout.batch_size)
        ends = np.stack([*map(self._among_first, sorted(inner)), self.emitted(self.batches)])
        lengths = np.diff(ends, axis=0, prepend=0)
        emitted = np.clip(self.emitted(done) - (ends - lengths), 0, lengths).ravel()
        return np.cumsum(lengths) - lengths.ravel(), lengths.ravel(), emitted

    def _among_first(self, samples: int) -> Ints:
        """How many of the epoch's first samples each lane gives."""
        batch, rest = divmod(samples, self.layout.batch_size)
        if batch >= self.body:
            rest = samples - self.body * self.layout.batch_size
            whole = int(np.searchsorted(np.cumsum(self._tail), rest, side="right"))
            batch, rest = self.body + whole, rest - int(self._tail[:whole].sum())
        counts = self.emitted(batch)
        if batch < self.batches:
            counts[batch % self.layout.lanes] += rest
        return counts


def _deal_tail(samples: int, batches_before: int, layout: Layout) -> Ints:
    ranks, full = layout.world_size, layout.batch_size
    if layout.drop_last:
        count = samples // full
        return np.full(count - (batches_before + count) % ranks, full, np.int64)
    count = -(-samples // full)
    count += -(batches_before + count) % ranks
    if samples < count:
        padding = count - samples if layout.even else 0
        return np.repeat(np.array([1, 0], np.int64), [samples, padding])
    sizes = np.full(count, full, np.int64)
    # The last step comes short. If it cannot give each rank a sample, the last two share.
    for short in (min(count, ranks), min(count, 2 * ranks)):
        rest = samples - (count - short) * full
        if rest >= short > 0:
            sizes[-short:] = rest // short + (np.arange(short) < rest % short)
            break
    return sizes
