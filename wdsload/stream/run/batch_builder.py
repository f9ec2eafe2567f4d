"""Turns a raw batch into what is delivered: runs the stages, replaces bad samples, and collates."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from wdsload.errors import WdsloadError
from wdsload.stream.bad_samples import BadSamples, Candidates
from wdsload.stream.batch.batch import Batch, as_padding, merged
from wdsload.stream.batch.columns import Column, with_floats
from wdsload.stream.read.base import RawBatch
from wdsload.stream.recipe import Recipe
from wdsload.stream.stages.base import DECODING
from wdsload.stream.stages.runner import Runner
from wdsload.stream.work.context import Executor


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
        self._recipe, self._executor = recipe, executor
        self._makes_floats = makes_floats
        self._bad_samples = BadSamples(recipe)
        # Filters come after a source's own stages, so the reader has run those too.
        self._own_stages = [] if recipe.filters else [source.stages for source in recipe.sources]

    def build(self, raw: RawBatch) -> BuiltBatch:
        recipe, runner = self._recipe, Runner(self._executor, self._recipe.seed)
        built = BuiltBatch(raw.lane, Column([]), 0, [], raw.dropped, raw.seconds, raw.counts)
        built.replayed = raw.replayed
        parts = self._through_stages(runner, raw.records, raw.items)
        if raw.is_padding:
            parts, built.padded = [self._first_good(raw.spares(raw.lane), None, 0)], [0]
        elif runner.errors:
            parts += self._repeats(raw, runner.errors, built)
        if parts:
            batch = merged(parts)
            built.samples = len(batch)
            if recipe.batched:
                batch = recipe.batched.collate(batch, raw.items[0] if raw.items else 0, runner)
                runner.errors.clear()
                parts = runner.run(recipe.batch_stages, [batch])
                if runner.errors:  # a whole batch has nothing to stand in for it
                    raise runner.errors[0]
                batch = parts[0]
            built.column = batch.column
            if self._makes_floats and recipe.normalizes:
                runner.tally.time(DECODING)
                built.column = with_floats(built.column, self._executor.empty)
                runner.tally.time(None)
        runner.tally.add_to(built.seconds, built.counts)
        built.skipped += runner.tally.skipped
        return built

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
