"""Loader: the batches of one rank, epoch after epoch, from any saved position."""

import logging
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import Any, Never

import torch

from wdsload.arguments import whole_number
from wdsload.errors import UncountedError, UnknownArgumentError, UsageError, WdsloadError
from wdsload.plan.epoch import Position
from wdsload.stream import state as states
from wdsload.stream.dataset import Dataset
from wdsload.stream.description import describe_recipe
from wdsload.stream.read import reader_for
from wdsload.stream.read.base import Assignment
from wdsload.stream.recipe import Recipe
from wdsload.stream.run.agreement import check_position, check_recipe, name_by_caller
from wdsload.stream.run.device import checked_device
from wdsload.stream.run.lightning import FitLoop
from wdsload.stream.run.next_epoch import moves_on
from wdsload.stream.run.pipeline import Pipeline, with_last_marked
from wdsload.stream.run.ranks import check_start, place_of
from wdsload.stream.selection.mix_state import can_change, describe_mix, resume_mix
from wdsload.stream.stats import Stats, add_seconds
from wdsload.stream.work.cores import share_of_cores
from wdsload.threads import closed_at_exit

_IN_PLACE_OF = {
    "shuffle": "Call dataset.shuffle() instead.",
    "sampler": "Ranks are split by themselves; see dataset.shuffle(), subset() and weighted().",
    "batch_sampler": "See dataset.batched(), bucketed() and packed().",
    "pin_memory": 'Pass device="cuda", which pins memory and copies ahead.',
    "persistent_workers": "Leave it out: workers always stay until close().",
    "prefetch_factor": "Leave it out: the loader works ahead by itself.",
    "worker_init_fn": "Leave it out: random generators are seeded for you.",
    "generator": "Pass Dataset(..., seed=) instead.",
    "timeout": 'Pass Dataset(..., storage_options={"timeout": seconds}) instead.',
    "multiprocessing_context": "Call multiprocessing.set_start_method() instead.",
    "in_order": "Leave it out: batches always come in order.",
}


@dataclass
class _Loop:
    start: Position
    rank: int
    length: int | None  # its steps, if that is known
    repeats: int  # how often it has started again
    steps: int = 0  # handed over so far
    following: Position | None = None  # the next epoch, once the last batch is handed over


class Loader:
    """An iterable of batches. Each loop is one epoch, and the next loop is the next epoch.

    dataset      A `Dataset`. Its shuffle(), transform() and other steps say what is loaded.
    batch_size   Samples in a batch. Leave it out for single samples, or if the dataset is batched.
    drop_last    Gives full batches only.
    even         Gives every rank as many steps. Turn it off only if ranks need not keep in step.
    collate_fn   Makes a batch of a list of samples, in place of the stacking that is built in.
    num_workers  Runs all stages in this many processes, which share this rank's cores.
    threads      Runs all stages on this many threads, your functions too; 0 runs them in the
                 caller. By default, wdsload's stages run on this rank's share of the cores, and
                 your functions in the caller, one at a time, with the random generators seeded.
    device       Copies each batch there, one step ahead.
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
        **of_dataloader: Never,
    ) -> None:
        for name in of_dataloader:
            advice = _IN_PLACE_OF.get(name, "help(wdsload.Loader) lists its arguments.")
            raise UnknownArgumentError(f"Loader takes no {name}=. {advice}")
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
        self._functions_on_threads = bool(threads)
        if threads is None:
            threads = share_of_cores() // max(1, workers)
            threads = 0 if workers and threads < 2 else threads
        threads = whole_number("threads", threads, 0)

        self.dataset = dataset
        self._recipe = recipe
        self._threads = threads
        device = None if device is None else checked_device(device)
        self._pipeline = Pipeline(reader_for(recipe), workers, device)
        self._stats = Stats(threads, workers, recipe, self._functions_on_threads)
        self._loops: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()
        self._name = name_by_caller()
        self._dataset_epoch_set = dataset._epochs.times_set
        self._loaded: dict[str, Any] | None = None  # a state, until a loop has started from it
        self._loaded_position: Position | None = None
        self._chosen: Position | None = Position(dataset._epochs.epoch)  # for the next loop
        self._last: _Loop | None = None
        self._shown: Position | _Loop = self._chosen  # whichever of those two changed last
        self._compared: list[Position] = []
        self._told_length: int | None = None  # to Lightning
        self._masks: deque[tuple[int, list[int]]] = deque(maxlen=2)  # sizes and padded rows

    def __len__(self) -> int:
        """The batches of an epoch on this rank. After a resume: those taken, plus those left."""
        self._follow_dataset()
        (rank, world_size), reader = place_of(self._recipe), self._pipeline.reader
        length, position = reader.length(rank, world_size, self._pipeline.workers), self._position()
        if not position.steps:
            return length
        start, left = reader.start(
            position, reader.layout(world_size, self._pipeline.workers), rank
        )
        return start.steps + (left or 0)

    def __bool__(self) -> bool:
        return True  # or Python would ask for the length

    def __repr__(self) -> str:
        workers, device = self._pipeline.workers, self._pipeline.device
        runs = [f"{workers} workers"] * bool(workers) + [f"{self._threads} threads"]
        runs += [f"to {device}"] * bool(device)
        length = ""
        with suppress(WdsloadError):
            length = f" of {len(self):,}"
        now = self._position()
        position = f"position: epoch {now.epoch}, step {now.steps:,}{length}"
        return describe_recipe("Loader", self._recipe, f"runs: {', '.join(runs)}", position)

    def __iter__(self) -> Iterator[Any]:
        loop = closed_at_exit(self._loop())
        self._loops.add(loop)
        return loop

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next loop. A loaded position holds only for its own epoch."""
        epoch, fit = whole_number("epoch", epoch, 0), FitLoop.running(self)
        fetched_early = fit and self._last and 0 < fit.batches_ahead == self._last.steps
        if fetched_early and self._last:
            if self._last.start.epoch == epoch:
                return
            self._loaded_position = self._last.start
        loaded = self._loaded_position
        self._choose(
            loaded if loaded and loaded.epoch == epoch else self._position().at_epoch(epoch)
        )
        if fit and fetched_early:
            fit.fetch_anew()
        elif fit:
            self._tell_length(fit)

    @property
    def sampler(self) -> "Loader":
        """Lightning, and loops written for DistributedSampler, call `sampler.set_epoch`."""
        return self

    @property
    def batch_sampler(self) -> None:
        """As in a DataLoader whose dataset makes the batches. timm's training loop asks for it."""

    @property
    def padding(self) -> torch.Tensor | None:
        """For each sample of the last batch, whether it is a repeat. None before the first."""
        if not self._masks:
            return None
        size, padded = self._masks[0 if self._batches_ahead() else -1]
        mask = torch.zeros(size, dtype=torch.bool, device="cpu")
        mask[padded] = True
        return mask.to(self._pipeline.device)

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed over so far, as small JSON."""
        self._follow_dataset()
        position = self._position(self._batches_ahead())
        return states.dump(self._identity, position, place_of(self._recipe).rank)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next loop goes on from `state`, on this layout or any other."""
        saved, place, fit = states.unpacked(state), place_of(self._recipe), FitLoop.running(self)
        if fit:
            self._tell_length(fit)
        if can_change(self._recipe):
            layout = self._pipeline.reader.layout(place.world_size, self._pipeline.workers)
            recipe, position = resume_mix(self._recipe, saved, layout)
        else:
            recipe = states.sized_as_saved(self._recipe, saved)
            position = states.load(recipe, saved)
        if place.world_size > 1:  # otherwise the process group may be still to come
            states.check_rank(saved, *place)
        if recipe is not self._recipe:
            self._change_recipe(recipe)
        self._loaded, self._loaded_position = saved, position
        self._choose(position)
        if fit:
            self._tell_length(fit)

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
    def _identity(self) -> dict[str, Any]:
        mix = {"mix": describe_mix(self._recipe)} if can_change(self._recipe) else {}
        return states.identity_of(self._recipe) | mix

    def _change_recipe(self, recipe: Recipe) -> None:
        self._pipeline.close()
        self._recipe = recipe
        self._pipeline = Pipeline(reader_for(recipe), self._pipeline.workers, self._pipeline.device)
        vars(self).pop("_identity", None)

    def _choose(self, position: Position) -> None:
        self._chosen = self._shown = position
        self._dataset_epoch_set = self.dataset._epochs.times_set

    def _follow_dataset(self) -> None:
        if self._dataset_epoch_set != self.dataset._epochs.times_set:
            self._dataset_epoch_set = self.dataset._epochs.times_set
            self.set_epoch(self.dataset._epochs.epoch)

    def _position(self, batches_ahead: int = 0) -> Position:
        loop = self._shown
        if isinstance(loop, Position):
            return loop
        if loop.following and not batches_ahead:
            return loop.following
        return loop.start.after(loop.steps - batches_ahead)

    def _batches_ahead(self) -> int:
        fit = None if self._recipe.counted else FitLoop.running(self)
        return fit.batches_ahead if fit else 0

    def _tell_length(self, fit: FitLoop) -> None:
        with suppress(UncountedError):
            length = len(self)
            if self._told_length not in (None, length):
                fit.follow_length(self._told_length or 0, length)
            self._told_length = length

    def _loop(self) -> Generator[Any, None, None]:
        asked = perf_counter()
        if (loop := self._enter()) is None:
            return
        stats, batched, reader = self._stats, self._recipe.batched, self._pipeline.reader
        stats.begin_loop(loop.length)
        built = self._pipeline.run(self._assignment(loop.start, loop.rank), stats.note_skipped)
        with closing(with_last_marked(built, loop.length)) as batches:
            for batch, is_last in batches:
                stats.samples += batch.samples
                add_seconds(stats.work, batch.seconds)
                stats.paths.update(batch.counts)
                values = batch.column.values()
                for row, value in enumerate(values, 1):
                    if batched:
                        self._masks.append((batch.samples, batch.padded))
                    else:
                        self._masks.append((1, [0] if row - 1 in batch.padded else []))
                    self._count_step(loop)
                    if is_last and row == len(values):
                        loop.following = reader.next_epoch(loop.start)
                    handed = perf_counter()
                    stats.note_wait(handed - asked, is_first=loop.steps == 1)
                    yield value
                    asked = perf_counter()
                    stats.training += asked - handed
        if not loop.steps:
            loop.following = reader.next_epoch(loop.start)
            if not loop.start.legs[0].done:
                logging.getLogger("wdsload").warning(
                    "Rank %d had no batch in epoch %d: there are too few samples%s.",
                    loop.rank,
                    loop.start.epoch,
                    " for drop_last to keep any" if batched and batched.drop_last else "",
                )

    def _count_step(self, loop: "_Loop") -> None:
        if loop.steps and self._loaded is not None:
            raise UsageError(
                "load_state_dict() was called after this loop had begun, and cannot change it. "
                "Load the state first, and then start the loop."
            )
        if self._chosen and self._chosen.epoch == loop.start.epoch:  # it meant this loop
            self._chosen = None
        loop.steps += 1
        self._shown = loop
        # One batch may be one rank's look at the data, so ranks compare from the second.
        if loop.steps == 2 and self._compared[-1:] != [loop.start]:
            self._compared.append(loop.start)
            check_position(self._recipe, f"{self._name}/{len(self._compared)}", loop.start)

    def _enter(self) -> "_Loop | None":
        """None for an epoch that the loaded state has finished."""
        self._follow_dataset()
        place, reader, last = place_of(self._recipe), self._pipeline.reader, self._last
        check_start(self._recipe, place)
        check_recipe(self._recipe, self._name)
        position, loaded, repeats = self._chosen, self._loaded_position, 0
        if position is None:
            assert last
            ended, ranks = last.following is not None, place.world_size
            if moves_on(self._recipe, ranks, ended=ended, repeats=last.repeats, is_loader=True):
                position = last.following or reader.next_epoch(last.start)
            else:
                position, repeats = last.start, last.repeats + 1
        elif loaded and loaded.epoch == position.epoch + 1 and not loaded.steps:
            self._choose(loaded)
            return None
        elif self._loaded and position is loaded:
            states.check_rank(self._loaded, *place)
        layout = reader.layout(place.world_size, self._pipeline.workers)
        start, length = reader.start(position, layout, place.rank)
        self._chosen = self._loaded = self._loaded_position = None
        self._last = self._shown = _Loop(start, place.rank, length, repeats)
        return self._last

    def _assignment(self, start: Position, rank: int) -> Assignment:
        workers = bool(self._pipeline.workers)
        return Assignment(
            start,
            rank,
            threads=self._threads,
            in_caller=not (workers or self._threads),
            single_steps=workers,  # they take turns step by step
            functions_on_threads=self._functions_on_threads,
        )
