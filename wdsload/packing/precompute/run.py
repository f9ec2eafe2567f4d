"""precompute(): one rank's loop over its share."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager
from typing import Any

import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from wdsload.arguments import whole_number
from wdsload.packing.destination import destination_url
from wdsload.packing.precompute.batches import Samples, Step
from wdsload.packing.precompute.ranks import Ranks
from wdsload.packing.precompute.result import Result
from wdsload.packing.precompute.values import copied_values
from wdsload.packing.precompute.writer import ResultWriter
from wdsload.storage import Storage
from wdsload.stream import Dataset
from wdsload.stream.stages.functions import check_callable
from wdsload.threads import Pool

Function = Callable[[Any], Mapping[str, Any]]

# The function may be ahead of the writer by some batches. A kill loses them, so they are at most
# this many, and at most this share of a shard.
_MOST_BATCHES_AHEAD = 16
_MOST_SHARE_AHEAD = 1 / 4


def precompute(
    dataset: Dataset,
    function: Function,
    dest: str | os.PathLike[str],
    batch_size: int | None = None,
    *,
    device: torch.device | str | int | None = None,
    num_workers: int = 0,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Runs a function over each sample once, and stores the results as a dataset to `join`.

    Every rank calls it, and returns when its share is done; with a process group, when all are.
    After a kill, the same call on any number of ranks does only what is left.

    dataset          An indexed `Dataset`, with any filters, joins and stages.
    function         Takes a batch, under `torch.inference_mode()`, and returns a dict with one
                     value for each row. A name with an extension, such as "latent.npy", is a
                     field. Numbers and text are columns too, and need no extension.
    dest             A new folder or bucket prefix.
    batch_size       Samples in a batch. Leave it out if the dataset is batched or bucketed.
    device           Copies each batch there, one step ahead.
    num_workers      Runs the dataset's stages in this many processes.
    storage_options  For `dest`, if it needs others than the dataset's.
    """
    check_callable("precompute()", function)
    samples = Samples(dataset, batch_size, device, whole_number("num_workers", num_workers, 0))
    storage = samples.view.storage if storage_options is None else Storage(storage_options)
    with closing(Ranks(dataset._recipe)) as ranks:
        result = Result(storage, destination_url(dest), samples.view, samples.counts)
        shards = ranks.own(result.begin())
        if shards:
            with (
                closing(samples.steps(shards)) as steps,
                closing(ResultWriter(result, shards)) as writer,
                _progress_bar(sum(samples.counts[shard] for shard in shards)) as advance,
            ):
                _run(function, steps, writer, max(samples.counts), advance)
        result.commit_if_complete()
        ranks.wait()


def _run(
    function: Function,
    steps: Iterator[Step],
    writer: ResultWriter,
    shard_samples: int,
    advance: Callable[[int], None],
) -> None:
    writes: deque[Future[None]] = deque()
    with Pool(1, "precompute") as pool:
        try:
            step = next(steps, None)
            while step:
                rows, left_out, values = step.rows, step.left_out, {}
                if any(rows):
                    with torch.inference_mode():
                        values = copied_values(function(step.batch), len(rows))
                try:  # first the next batch, which would otherwise wait for the writer's GIL
                    step = next(steps, None)
                finally:
                    writes.append(pool.submit(writer.add, rows, values, left_out))
                advance(sum(map(bool, rows)) + len(left_out))
                batches = shard_samples * _MOST_SHARE_AHEAD / max(1, len(rows))
                ahead = max(1, min(int(batches), _MOST_BATCHES_AHEAD))
                while len(writes) > ahead:
                    writes.popleft().result()
        except BaseException:
            wait(writes)  # they may complete a shard
            raise
        for write in writes:
            write.result()


@contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[int], None]]:
    """Of this rank's share. Ranks that share a terminal leave it to the first."""
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter) or os.environ.get("LOCAL_RANK", "0") != "0":
        yield lambda samples: None
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task("precompute", total=total)
        yield lambda samples: bar.advance(task, samples)
