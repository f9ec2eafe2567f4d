"""Turns a raw batch into what is delivered: runs the stages, replaces bad samples, and collates."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from wdsload.errors import WdsloadError
from wdsload.plan.hashing import derive
from wdsload.stream.bad_samples import BadSamples, Candidates, ExcludedError
from wdsload.stream.batch.batch import Batch, as_padding, merged
from wdsload.stream.batch.columns import Column, with_floats
from wdsload.stream.read.base import RawBatch
from wdsload.stream.recipe import Grouped, Recipe
from wdsload.stream.stages.base import DECODING
from wdsload.stream.stages.runner import Runner
from wdsload.stream.work.context import Executor, Tally


@dataclass
class BuiltBatch:
    """One batch, or a few steps of an unbatched stream, with what statistics need to know."""

    lane: int
    column: Column  # a row for each step
    samples: int = 0
    padded: list[int] = field(default_factory=list)  # the samples that are repeats
    skipped: list[WdsloadError] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    replayed: int = 0


class BatchBuilder:
    """Unless it `makes_floats`, a Normalize is left to the process or device that follows."""

    def __init__(self, recipe: Recipe, executor: Executor, makes_floats: bool) -> None:
        stacks = bool(recipe.batched and not recipe.batched.collate_fn)
        self._recipe, self._executor = recipe, replace(executor, stacks=stacks)
        self._makes_floats = makes_floats
        self._bad_samples = BadSamples(recipe)
        # Filters come after a source's own stages, so the reader has run those too.
        self._own_stages = [] if recipe.filters else [source.stages for source in recipe.sources]
        self._inner = [
            BatchBuilder(_seeded(source.inner, recipe, number), executor, makes_floats=False)
            for number, source in enumerate(recipe.sources)
            if recipe.makes_batches and isinstance(source, Grouped)
        ]

    def build(self, raw: RawBatch) -> BuiltBatch:
        recipe, tally, stages = self._recipe, Tally(), self._recipe.batch_stages
        built = BuiltBatch(raw.lane, Column([]), 0, [], raw.dropped, raw.seconds, raw.counts)
        built.replayed = raw.replayed
        maker = self
        if self._inner:
            maker, stages = self._inner[raw.source], (*self._own_stages[raw.source], *stages)
        runner = Runner(maker._executor, maker._recipe.seed, tally)
        if batch := maker._collated(raw, runner, built):
            runner.errors.clear()
            parts = runner.run(stages, [batch])
            if runner.errors:  # a whole batch has nothing to stand in for it
                raise runner.errors[0]
            built.column = parts[0].column
            if self._makes_floats and recipe.normalizes:
                tally.time(DECODING)
                built.column = with_floats(built.column, self._executor.empty)
                tally.time(None)
        tally.add_to(built.seconds, built.counts)
        built.skipped += tally.skipped
        return built

    def _collated(self, raw: RawBatch, runner: Runner, built: BuiltBatch) -> Batch | None:
        """The samples through their stages; as one row, if the recipe is batched."""
        parts = self._through_stages(runner, raw.records, raw.items)
        if raw.is_padding:
            parts, built.padded = [self._first_good(raw.spares(raw.lane), None, 0)], [0]
        elif runner.errors:
            parts += self._repeats(raw, runner.errors, built)
        if not parts:
            return None
        batch = merged(parts)
        built.samples = len(batch)
        if batched := self._recipe.batched:
            return batched.collate(batch, raw.items[0] if raw.items else 0, runner)
        return batch

    def _through_stages(
        self, runner: Runner, records: Sequence[Any], items: Sequence[int]
    ) -> list[Batch]:
        parts = runner.run_by_source(self._own_stages, runner.start(records, items))
        return runner.run(self._recipe.sample_stages, parts)

    def _repeats(
        self, raw: RawBatch, errors: dict[int, WdsloadError], built: BuiltBatch
    ) -> list[Batch]:
        """A good sample for the place of each bad one."""
        filtered, repeats = bool(self._recipe.filters), []
        built.padded = sorted(errors)
        for place in built.padded:
            if not isinstance(errors[place], ExcludedError):
                self._bad_samples.check(errors[place], None if filtered else raw.items[place])
                built.skipped.append(errors[place])
        good = [place for place in range(len(raw.records)) if place not in errors]
        if raw.is_matched and not good:  # one spare is within any budget, and of one size
            del built.padded[1:]
        for number, place in enumerate(built.padded):
            # Unbatched steps are grouped anyhow, so a neighbour would differ after a resume.
            # Behind a filter a neighbour is decoded, and running it again could change it in place.
            candidates: Candidates
            if good and self._recipe.batched and not filtered:
                rotated = good[number % len(good) :] + good[: number % len(good)]
                candidates = ((raw.records[n], raw.items[n]) for n in rotated)
            else:
                candidates = raw.spares(raw.items[place])
            repeats.append(self._first_good(candidates, errors[place], place))
        return repeats

    def _first_good(self, candidates: Candidates, why: WdsloadError | None, place: int) -> Batch:
        find = partial(self._bad_samples.first_good, candidates, self._repeat, why)
        # Behind a filter, finding a spare runs the user's functions.
        batch: Batch = self._executor.in_caller(find) if self._recipe.filters else find()
        batch.places = [place]
        return batch

    def _repeat(self, record: Any, item: int) -> Batch | WdsloadError:
        runner = Runner(self._executor, self._recipe.seed)
        parts = self._through_stages(runner, [as_padding(record)], [item])
        return parts[0] if parts else runner.errors[0]


def _seeded(inner: Recipe, outer: Recipe, number: int) -> Recipe:
    """The batched sources of a mix number their items alike, and must not draw alike."""
    return replace(inner, seed=derive(outer.seed, inner.seed, number) >> 1) if outer.mix else inner
