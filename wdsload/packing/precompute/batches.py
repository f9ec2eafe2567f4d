"""The batches of one rank's shards, with the sample that each row stands for."""

import logging
import math
from collections.abc import Container, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

import numpy as np

from wdsload.errors import UsageError
from wdsload.plan.group_rules import ByBucket
from wdsload.plan.hashing import Ints
from wdsload.plan.planner import SPARES
from wdsload.stream import Dataset, Loader
from wdsload.stream.bad_samples import NoGoodSampleError
from wdsload.stream.batch.batch import Batch
from wdsload.stream.recipe import Recipe
from wdsload.stream.stages.base import Stage
from wdsload.stream.stages.collate import Batched
from wdsload.stream.stages.functions import GeneratorStage
from wdsload.stream.work.context import Context

_SHARD_SAMPLES = 10_000  # at most, since a kill loses a shard
_BATCH_SIZE = 64


class Row(NamedTuple):
    place: int  # among the samples of this rank's shards
    key: str


class Step(NamedTuple):
    batch: Any
    rows: list[Row | None]  # None for a repeat that stands in for a bad sample
    left_out: list[Row]  # samples that no batch will have


class Samples:
    """A dataset, cut into the result's shards: those of its source, or parts of large ones."""

    def __init__(self, dataset: Dataset, batch_size: int | None, device: Any, workers: int) -> None:
        _check(dataset)
        is_batched = any(isinstance(step, Batched) for step in dataset._recipe.all_steps)
        if batch_size is not None or not is_batched:
            dataset = dataset.batched(_BATCH_SIZE if batch_size is None else batch_size)
        recipe, self._device, self._workers = dataset._recipe, device, workers
        source = replace(recipe.leaves[0], shuffle=None)
        if source.view.kept is not None:  # subset() may list a sample twice
            is_first = np.diff(source.view.kept.numbers(), prepend=-1) > 0
            source = source if is_first.all() else source.narrowed(np.flatnonzero(is_first))
        recipe = replace(_keeping_last(recipe), rank=0, world_size=1, group=None, lanes=None)
        self._recipe = recipe.with_each_source(lambda _: source)
        self.view = source.view
        self.counts: list[int] = []
        for samples in np.diff(self.view.selection.starts).tolist():
            parts = math.ceil(samples / _SHARD_SAMPLES)
            self.counts += [(samples + part) // parts for part in range(parts)]
        self._starts = np.cumsum([0, *self.counts])

    def steps(self, shards: list[int]) -> Generator[Step, None, None]:
        positions = [np.arange(self._starts[n], self._starts[n + 1]) for n in shards]
        if not (self._recipe.inner or self._recipe.filters):
            yield from self._in_order(np.concatenate(positions))
            return
        first_place = 0
        for shard, own in zip(shards, positions, strict=True):
            yield from self._by_key(shard, own, first_place)
            first_place += len(own)

    def _in_order(self, positions: Ints) -> Iterator[Step]:
        """One Loader's workers would read far apart. So each has a Loader, of every nth batch."""
        assert self._recipe.batched
        size = self._recipe.batched.size
        batches = math.ceil(len(positions) / size)
        loaders = min(max(1, self._workers), batches)
        owners = np.arange(len(positions)) // size % loaders
        with ExitStack() as stack:
            loops = []
            for number in range(loaders):
                own = positions[owners == number]
                loader = self._loader(own, min(1, self._workers), _AsInWholeDataset(own))
                loop = _with_bad_rows(stack.enter_context(loader), self._recipe.leaves[0].skips)
                loops.append(chain([next(loop)], loop))  # workers fork before the writer starts
            keys = stack.enter_context(closing(self.view.narrowed(positions).keys()))
            planned = map(Row, range(len(positions)), keys)
            for number in range(batches):
                rows = list(islice(planned, size))
                batch, bad = next(loops[number % loaders])
                good = [None if n in bad else row for n, row in enumerate(rows)]
                _check_order(batch, good)
                yield Step(batch, good, [row for n, row in enumerate(rows) if n in bad])

    def _by_key(self, shard: int, positions: Ints, first_place: int) -> Iterator[Step]:
        """For batches by length or shape, and behind select(), where only keys tell the rows."""
        keys = enumerate(self.view.narrowed(positions).keys(), first_place)
        waiting = {key: Row(place, key) for place, key in keys}
        if len(waiting) < len(positions):
            raise UsageError("Some samples have the same key. Pack the dataset again first.")
        known = set(waiting)
        with self._loader(positions, self._workers) as loader, _unless_all_are_bad(loader):
            loader.set_epoch(shard)  # or all shards would have the same random draws
            for batch in loader:
                found = _keys_of(batch)
                if found is None or not known.issuperset(found):
                    raise UsageError(
                        "With select(), or batches by length or shape, precompute() tells the rows "
                        "by their `__key__`. Keep the batch a dict, with that field as it was."
                    )
                yield Step(batch, [waiting.pop(key, None) for key in found], [])
        yield Step(None, [], list(waiting.values()))

    def _loader(self, positions: Ints, workers: int, *first_stages: Stage) -> Loader:
        source = self._recipe.leaves[0].narrowed(positions)
        source = replace(source, stages=(*first_stages, *source.stages))
        dataset = Dataset._of(self._recipe.with_each_source(lambda _: source))
        return Loader(dataset, num_workers=workers, device=self._device)


class _AsInWholeDataset(Stage):
    """Gives each sample the random draws of its own position, whichever rank has it."""

    name = "precompute()"
    reads_fields = False
    only_rearranges = True

    def __init__(self, positions: Ints) -> None:
        self._positions = positions

    def __call__(self, batch: Batch, context: Context) -> Batch:
        return replace(batch, items=self._positions[list(batch.items)].tolist())


def _keeping_last(recipe: Recipe) -> Recipe:
    """Without drop_last, since every sample needs its result."""
    if recipe.inner:
        return recipe.with_inner(_keeping_last(recipe.inner))
    steps = (replace(s, drop_last=False) if isinstance(s, Batched) else s for s in recipe.steps)
    grouping = recipe.grouping
    if grouping and isinstance(grouping.rule, ByBucket):
        grouping = replace(grouping, rule=replace(grouping.rule, drop_last=False))
    return replace(recipe, steps=tuple(steps), grouping=grouping)


def _with_bad_rows(loader: Loader, skips: bool) -> Iterator[tuple[Any, Container[int]]]:
    """Each batch, and the rows in which a repeat stands in for a bad sample."""
    with _unless_all_are_bad(loader):
        for batch in loader:
            padding = loader.padding if skips else None
            yield batch, () if padding is None else set(np.flatnonzero(padding.tolist()))
        return
    yield from repeat((None, range(SPARES)))


@contextmanager
def _unless_all_are_bad(loader: Loader) -> Iterator[None]:
    """What is left to a rank may be a few bad samples, which must not hold up the result."""
    try:
        yield
    except NoGoodSampleError as error:
        if (loader.dataset.num_samples or 0) > SPARES:  # not all of them have been tried
            raise
        logging.getLogger("wdsload").warning("Skipped bad samples. %s", error)


def _keys_of(batch: Any) -> list[str] | None:
    keys = batch.get("__key__") if isinstance(batch, Mapping) else None
    return list(keys) if isinstance(keys, list | tuple) else None


def _check_order(batch: Any, rows: list[Row | None]) -> None:
    """A map() may give other keys, but a good row must not have the key of another."""
    planned = {row.key for row in rows if row}
    for key, row in zip(_keys_of(batch) or [], rows, strict=False):
        if row and key != row.key and key in planned:
            raise UsageError(
                "The rows of a batch have changed places, so samples would get each other's "
                "results. For precompute(), a collate_fn or a map() of batches must keep the order."
            )


def _check(dataset: Dataset) -> None:
    if not isinstance(dataset, Dataset):
        raise UsageError(f"precompute() needs a wdsload.Dataset, not a {type(dataset).__name__}.")
    recipe = dataset._recipe
    if verb := _changes_the_samples(recipe):
        raise UsageError(
            f"precompute() stores one result for each stored sample, so the dataset cannot have "
            f"{verb}. Use that after the results are joined."
        )
    view = recipe.leaves[0].view
    if not all(view.catalog.digests):
        raise UsageError("precompute() needs the dataset's index. Add one with `wdsload index`.")
    if not len(view.selection):
        raise UsageError("The dataset has no samples, so there is nothing to precompute.")


def _changes_the_samples(recipe: Recipe) -> str | None:
    source, samples = recipe.leaves[0], recipe.inner or recipe
    verbs = {
        "mix()": samples.mix,
        "weighted() or balanced()": source.weights,
        "echo()": source.echo > 1,
        "epoch_size": recipe.epoch_size or samples.epoch_size,
        "parts()": source.parts,
        "packed()": recipe.inner and not recipe.makes_batches,
        "compose()": any(isinstance(step, GeneratorStage) for step in recipe.steps),
    }
    return next((verb for verb, is_used in verbs.items() if is_used), None)
