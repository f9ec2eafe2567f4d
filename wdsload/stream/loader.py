"""Loader: the batches of one rank, epoch after epoch, from any saved position."""

import json
import logging
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property
from time import perf_counter
from typing import Any

import torch

from wdsload.arguments import whole_number
from wdsload.errors import UsageError, WdsloadError
from wdsload.plan.epoch import Position
from wdsload.stream import state as states
from wdsload.stream.dataset import Dataset
from wdsload.stream.description import describe_recipe
from wdsload.stream.read import reader_for
from wdsload.stream.read.base import Assignment
from wdsload.stream.recipe import Recipe
from wdsload.stream.run.cores import share_of_cores
from wdsload.stream.run.device import checked_device
from wdsload.stream.run.pipeline import Pipeline, with_last_marked
from wdsload.stream.run.ranks import place_of, warn_if_model_is_split
from wdsload.stream.selection.mix_state import can_change, describe_mix, resume_mix
from wdsload.stream.stats import Stats, add_seconds
from wdsload.threads import closed_at_exit


def _warn_of_late_change() -> None:
    logging.getLogger("wdsload").warning(
        "The epoch or state was set after the loop had begun, and does not change that loop. "
        "Lightning does this to a loader with no length, whose checkpoints then do not resume "
        "exactly: add an index with `wdsload index`, or pass epoch_size=."
    )


class Loader:
    """An iterable of batches. Each loop is one epoch, and the next loop is the next epoch.

    By default this rank's share of the cores decode as threads. `num_workers` uses processes
    instead, and `threads=0` runs everything in the caller.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int | None = None,
        *,
        drop_last: bool = False,
        even: bool = True,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        threads: int | None = None,
        device: torch.device | str | int | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise UsageError(
                f"Loader needs a wdsload.Dataset, not a {type(dataset).__name__}. A MapDataset "
                "goes into torch's DataLoader."
            )
        if batch_size is not None:
            recipe = dataset.batched(
                batch_size, drop_last=drop_last, even=even, collate_fn=collate_fn
            )._recipe
        elif drop_last or collate_fn or (dataset._recipe.batched and not even):
            raise UsageError(
                "drop_last, even and collate_fn go with batch_size. If the dataset is batched "
                "already, pass them to batched()."
            )
        else:
            recipe = replace(dataset._recipe, even=bool(even))
        workers = whole_number("num_workers", num_workers, 0)
        if threads is None:
            threads = 0 if workers else share_of_cores()
        threads = whole_number("threads", threads, 0)

        self.dataset = dataset
        self._recipe = recipe
        self._threads = threads
        device = None if device is None else checked_device(device)
        self._pipeline = Pipeline(reader_for(recipe), workers, device)
        self._stats = Stats(threads, workers, recipe)
        self._loops: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()
        self._dataset_epoch_set = dataset._epochs.times_set
        self._position = Position(dataset._epochs.epoch)  # where the last loop was entered...
        self._steps = 0  # ...and how many batches it has handed over
        self._loaded: Position | None = None
        self._last_batch: tuple[int, list[int]] | None = None  # its size and padded rows

    def __len__(self) -> int:
        """The batches of a whole epoch on this rank."""
        return self._pipeline.reader.length(*place_of(self._recipe), self._pipeline.workers)

    def __bool__(self) -> bool:
        return True  # or Python would ask for the length

    def __repr__(self) -> str:
        workers, device = self._pipeline.workers, self._pipeline.device
        runs = [f"{workers} workers"] * bool(workers) + [f"{self._threads} threads"]
        runs += [f"to {device}"] * bool(device)
        length = ""
        with suppress(WdsloadError):
            length = f" of {len(self):,}"
        done = sum(leg.done // leg.layout.world_size for leg in self._position.legs) + self._steps
        position = f"position: epoch {self._position.epoch}, step {done:,}{length}"
        return describe_recipe("Loader", self._recipe, f"runs: {', '.join(runs)}", position)

    def __iter__(self) -> Iterator[Any]:
        loop = closed_at_exit(self._loop())
        self._loops.add(loop)
        return loop

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next loop. A loaded position holds only for its own epoch."""
        epoch = whole_number("epoch", epoch, 0)
        loaded = self._loaded
        self._move_to(
            loaded if loaded and loaded.epoch == epoch else self._position.at_epoch(epoch)
        )

    @property
    def sampler(self) -> "Loader":
        """Lightning, and loops written for DistributedSampler, call `sampler.set_epoch`."""
        return self

    @property
    def padding(self) -> torch.Tensor | None:
        """For each sample of the last batch, whether it is a repeat. None before the first."""
        if self._last_batch is None:
            return None
        size, padded = self._last_batch
        mask = torch.zeros(size, dtype=torch.bool, device="cpu")
        mask[padded] = True
        return mask.to(self._pipeline.device)

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed over so far: small JSON, the same on every rank."""
        self._follow_dataset()
        position = self._position.after(self._steps) if self._steps else self._position
        state = states.dump(self._facts, position)
        return state | {"mix": json.loads(self._mix_json)} if can_change(self._recipe) else state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next loop goes on from `state`, on this layout or any other."""
        if can_change(self._recipe):
            layout = self._pipeline.reader.layout(place_of(self._recipe)[1], self._pipeline.workers)
            recipe, self._loaded = resume_mix(self._recipe, state, layout)
            if recipe.sources[0].cursor or self._recipe.sources[0].cursor:
                self._change_recipe(recipe)
        else:
            self._loaded = states.load(self._recipe, state)
        self._move_to(self._loaded)

    def stats(self) -> dict[str, Any]:
        """Where the time of all loops so far went, and a verdict."""
        return self._stats.report()

    def close(self) -> None:
        """Ends any loop, and stops all threads and workers. A later loop starts them again."""
        for loop in list(self._loops):
            loop.close()
        self._pipeline.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loops": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _loops=weakref.WeakSet())

    @cached_property
    def _facts(self) -> dict[str, Any]:
        return states.facts_of(self._recipe)

    @cached_property
    def _mix_json(self) -> str:
        return json.dumps(describe_mix(self._recipe))

    def _change_recipe(self, recipe: Recipe) -> None:
        self._pipeline.close()
        self._recipe = recipe
        self._pipeline = Pipeline(reader_for(recipe), self._pipeline.workers, self._pipeline.device)
        for name in ("_facts", "_mix_json"):
            vars(self).pop(name, None)

    def _move_to(self, position: Position) -> None:
        self._position, self._steps = position, 0
        self._dataset_epoch_set = self.dataset._epochs.times_set

    def _follow_dataset(self) -> None:
        if self._dataset_epoch_set != self.dataset._epochs.times_set:
            self.set_epoch(self.dataset._epochs.epoch)

    def _loop(self) -> Generator[Any, None, None]:
        asked = perf_counter()
        rank, world_size = place_of(self._recipe)
        warn_if_model_is_split(self._recipe)
        start, steps = self._enter(rank, world_size)
        stats, batched, reader = self._stats, self._recipe.batched, self._pipeline.reader
        stats.begin_loop(steps)
        step = 0
        built = self._pipeline.run(self._assignment(start, rank), stats.note_skipped)
        with closing(with_last_marked(built, steps)) as batches:
            for batch, is_last in batches:
                stats.samples += batch.samples
                add_seconds(stats.work, batch.seconds)
                stats.paths.update(batch.counts)
                for row, value in enumerate(batch.values, 1):
                    if batched:
                        self._last_batch = batch.samples, batch.padded
                    else:
                        self._last_batch = 1, [0] if row - 1 in batch.padded else []
                    step += 1
                    self._position, self._steps = start, step
                    if is_last and row == len(batch.values):
                        self._position, self._steps = reader.next_epoch(start), 0
                    handed = perf_counter()
                    stats.note_wait(handed - asked, is_first=step == 1)
                    goes_on = self._position is start
                    yield value
                    if goes_on and not self._steps:
                        _warn_of_late_change()
                    asked = perf_counter()
                    stats.training += asked - handed
        if not step:
            self._move_to(reader.next_epoch(start))
            if not start.legs[0].done:
                logging.getLogger("wdsload").warning(
                    "Rank %d had no batch in epoch %d: there are too few samples%s.",
                    rank,
                    start.epoch,
                    " for drop_last to keep any" if batched and batched.drop_last else "",
                )

    def _enter(self, rank: int, world_size: int) -> tuple[Position, int | None]:
        """Where this loop starts, and how many steps it has if that is known."""
        self._follow_dataset()
        reader, epoch, loaded = self._pipeline.reader, self._position.epoch, self._loaded
        position = loaded if loaded and loaded.epoch == epoch else self._position.at_epoch(epoch)
        layout = reader.layout(world_size, self._pipeline.workers)
        start, steps = reader.start(position, layout, rank)
        if loaded and loaded.epoch == epoch + 1 and not loaded.legs:
            logging.getLogger("wdsload").warning(
                "The loaded state is past the end of epoch %d, and set_epoch() runs that epoch "
                'again. To go on, start from state["epoch"].',
                epoch,
            )
        self._loaded = None
        self._move_to(start)
        return start, steps

    def _assignment(self, start: Position, rank: int) -> Assignment:
        if self._pipeline.workers:  # they take turns step by step
            return Assignment(start, rank, threads=self._threads, single_steps=True, seeding="own")
        if self._threads:
            return Assignment(start, rank, threads=self._threads)
        seeded = self._recipe.has_user_code  # step by step, too
        return Assignment(start, rank, in_caller=True, single_steps=seeded, seeding="borrow")
