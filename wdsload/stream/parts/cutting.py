"""Parts: which parts a source's samples have, and how a stored sample becomes one of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64

from wdsload.codecs.encode import encode_field
from wdsload.codecs.parts import Part, Span
from wdsload.columns.arrow import Values
from wdsload.format import Record
from wdsload.format.classes import SPANS_FIELD
from wdsload.plan.hashing import Ints
from wdsload.plan.lines import BLOCK_BYTES, FEWEST_BLOCKS, Population
from wdsload.plan.parts import Grid, Listed

NANOSECONDS = 10**9  # the unit of a cut in time


@dataclass(frozen=True, eq=False)
class Parts:
    """A part's *position* is its place among those kept, and its *number* that in its sample.

    Samples are known by their positions in the view.
    """

    call: str
    fields: tuple[str, ...]  # that are cut
    cuts: Grid | Listed
    axes: tuple[int, ...] = (0,)
    in_seconds: bool = False
    # More fields: a value for each listed span, or for each sample of a grid.
    values: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    are_stored: bool = False  # the spans came with the samples, so their values are given encoded
    kept: Ints | None = None  # among all the parts
    joined: Mapping[str, Values] = field(default_factory=dict)  # more fields, by position

    @cached_property
    def _ends(self) -> Ints:
        return np.cumsum(self.cuts.counts)

    @property
    def count(self) -> int:
        return int(self._ends[-1:].sum()) if self.kept is None else len(self.kept)

    @cached_property
    def digest(self) -> str:
        digest = xxh3_64(self.cuts.counts.astype("<i8").tobytes())
        if isinstance(self.cuts, Listed):
            digest.update(np.stack([self.cuts.starts, self.cuts.stops]).astype("<i8").tobytes())
        if self.kept is not None:
            digest.update(self.kept.astype("<i8").tobytes())
        return digest.hexdigest()

    def locate(self, positions: Ints) -> tuple[Ints, Ints]:
        """The sample of each part, and its number there."""
        among_all = positions if self.kept is None else self.kept[positions]
        samples = np.searchsorted(self._ends, among_all, side="right")
        return samples, among_all - (self._ends[samples] - self.cuts.counts[samples])

    def narrowed(self, positions: Ints) -> "Parts":
        kept = positions if self.kept is None else self.kept[positions]
        joined = {name: values[positions] for name, values in self.joined.items()}
        return replace(self, kept=kept, joined=joined)

    def of_first(self, samples: int) -> "Parts":
        cuts = self.cuts.of_first(samples)
        kept = None if self.kept is None else self.kept[self.kept < cuts.counts.sum()]
        return replace(self, cuts=cuts, kept=kept)

    def fields_after(self, stored: list[str]) -> list[str]:
        return [*(name for name in stored if name != SPANS_FIELD), *self.values, *self.joined]

    def population(self, sample_bytes: Ints, echo: int) -> Population:
        """Its "shards" are blocks of whole samples, so that no order reads a sample twice."""
        ends = self._ends if self.kept is None else np.searchsorted(self.kept, self._ends)
        are_used = np.diff(ends, prepend=0) > 0
        used, size = max(1, int(are_used.sum())), max(1, int(sample_bytes[are_used].sum()))
        length = max(1, min(BLOCK_BYTES * used // size, used // FEWEST_BLOCKS))
        starts = np.concatenate([[0], ends[are_used][:-1][length - 1 :: length], [self.count]])
        part_bytes = np.full(len(starts) - 1, -(-size // max(1, self.count)))
        return Population(starts, part_bytes, echo, parts=max(1, -(-self.count // used)))

    def cut(self, records: Sequence[Any], positions: Ints) -> list[Any]:
        """The parts at these positions, from the records of their samples. Errors stay."""
        samples, numbers = self.locate(positions)
        spans = np.stack(self.cuts.spans(samples, numbers))
        starts, stops = spans / NANOSECONDS if self.in_seconds else spans
        rows = self.cuts.rows(samples, numbers) if isinstance(self.cuts, Listed) else samples
        parts = list(records)
        each = zip(numbers.tolist(), starts.tolist(), stops.tolist(), rows.tolist(), strict=True)
        for place, (number, start, stop, row) in enumerate(each):
            if type(record := parts[place]) is Record:
                span = Span(tuple(start), tuple(stop), self.axes, self.in_seconds)
                sample = self._part(record.value(), number, span, row)
                sample.update((name, own[positions[place]]) for name, own in self.joined.items())
                parts[place] = Record.of(sample, record.notes)
        return parts

    def _part(self, sample: dict[str, Any], number: int, span: Span, row: int) -> dict[str, Any]:
        together = tuple((name, sample[name]) for name in self.fields if sample.get(name))
        sample.update((name, Part(data, span, together)) for name, data in together)
        for name, values in self.values.items():
            if not self.are_stored:
                sample[name] = values[row]
            elif values[row] is not None:
                sample[name] = encode_field(name, values[row])
        sample.pop(SPANS_FIELD, None)
        pairs = tuple(zip(span.starts, span.stops, strict=True))
        sample["__key__"] = f"{sample['__key__']}#{number}"
        sample["__span__"] = pairs if len(pairs) > 1 else pairs[0]
        return sample
