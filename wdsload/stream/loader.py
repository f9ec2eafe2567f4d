"""Loader: the batches of one rank, epoch after epoch, from any saved position."""

import logging
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property
from time import perf_counter
from typing import Any, Never

import torch

from wdsload.arguments import whole_number
from wdsload.errors import UsageError, WdsloadError
from wdsload.stream.dataset import Dataset
from wdsload.stream.description import describe_recipe
from wdsload.stream.progress import Loop, Progress
from wdsload.stream.read import reader_for
from wdsload.stream.read.base import Assignment
from wdsload.stream.run.device import checked_device
from wdsload.stream.run.loader_arguments import refuse_arguments
from wdsload.stream.run.pipeline import Pipeline, with_last_marked
from wdsload.stream.stats import Stats, add_seconds
from wdsload.stream.work.cores import share_of_cores
from wdsload.threads import closed_at_exit


class Loader(Progress):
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
        refuse_arguments(of_dataloader)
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

        self._threads = threads
        device = None if device is None else checked_device(device)
        super().__init__(dataset, Pipeline(reader_for(recipe), workers, device))
        self._stats = Stats(threads, workers, recipe, self._functions_on_threads)
        self._loops: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()
        self._masks: deque[tuple[int, list[int]]] = deque(maxlen=2)  # sizes and padded rows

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

    @cached_property
    def num_batches(self) -> int:
        """The batches of an epoch on this rank, under open_clip's name."""
        return len(self)

    @cached_property
    def num_samples(self) -> int | None:
        """The samples of an epoch over all ranks, under open_clip's name."""
        return (self._recipe.inner or self._recipe).epoch_size or self.dataset.num_samples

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

    def _loop(self) -> Generator[Any, None, None]:
        if (loop := self._enter()) is None:
            return
        self._stats.begin_loop(loop.length)
        try:
            while not loop.following and (yield from self._steps(loop)):
                pass
        finally:
            loop.is_running = False
        if not loop.steps:
            loop.following = self._pipeline.reader.next_epoch(loop.start)
            if not loop.start.legs[0].done:
                batched = self._recipe.batched
                logging.getLogger("wdsload").warning(
                    "Rank %d had no batch in epoch %d: there are too few samples%s.",
                    loop.rank,
                    loop.start.epoch,
                    " for drop_last to keep any" if batched and batched.drop_last else "",
                )

    def _steps(self, loop: Loop) -> Generator[Any, None, bool]:
        """Returns true if it stops because skip() or exclude() has changed what comes next."""
        asked, stats, pipeline, excluded = (
            perf_counter(),
            self._stats,
            self._pipeline,
            self._recipe.excluded,
        )
        built = pipeline.run(self._assignment(loop), stats.note_skipped)
        left = None if loop.length is None else loop.length - loop.steps
        with closing(with_last_marked(built, left)) as batches:
            for batch, is_last in batches:
                stats.samples += batch.samples
                add_seconds(stats.work, batch.seconds)
                stats.paths.update(batch.counts)
                values = batch.column.values()
                for row, value in enumerate(values, 1):
                    if self._recipe.batched:
                        self._masks.append((batch.samples, batch.padded))
                    else:
                        self._masks.append((1, [0] if row - 1 in batch.padded else []))
                    self._count_step(loop)
                    if is_last and row == len(values):
                        loop.following = pipeline.reader.next_epoch(loop.start)
                    handed, steps = perf_counter(), loop.steps
                    stats.note_wait(handed - asked, is_first=steps == 1)
                    yield value
                    asked = perf_counter()
                    stats.training += asked - handed
                    if loop.steps != steps or self._recipe.excluded is not excluded:
                        return True
        return False

    def _assignment(self, loop: Loop) -> Assignment:
        workers = bool(self._pipeline.workers)
        return Assignment(
            loop.start.after(loop.steps),
            loop.rank,
            threads=self._threads,
            in_caller=not (workers or self._threads),
            single_steps=workers,  # they take turns step by step
            functions_on_threads=self._functions_on_threads,
        )
