"""One loop over a Dataset with no Loader: by itself, or in a worker of torch's DataLoader."""

import warnings
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch.utils.data import get_worker_info

from wdsload.errors import UsageError
from wdsload.plan.epoch import Position
from wdsload.stream import state as states
from wdsload.stream.read.base import Assignment
from wdsload.stream.run.epoch_counter import EpochCounter
from wdsload.stream.run.pipeline import Pipeline
from wdsload.stream.run.ranks import Place, warn_if_model_is_split
from wdsload.threads import closed_at_exit


class DatasetIterator(Iterator[Any]):
    """It has the `state_dict` methods that torchdata's StatefulDataLoader looks for."""

    def __init__(
        self, pipeline: Pipeline, epochs: EpochCounter, place: Place, accelerated: bool
    ) -> None:
        if accelerated and place.world_size > 1:
            raise UsageError(
                "Accelerate and the Hugging Face Trainer split a DataLoader across ranks, and "
                "this Dataset is split already, so samples would be lost. Use wdsload.Loader, "
                "which they leave alone, or wdsload.MapDataset."
            )
        self._pipeline = pipeline
        self._epochs = epochs
        self._place = place
        self._worker = worker = get_worker_info()
        self._workers = worker.num_workers if worker else 1
        # A worker joins its loop at once, in case it is stopped before it yields anything.
        self._loop = epochs.begin_loop() if worker else None
        self._loaded: Position | None = None
        self._values: Generator[Any, None, None] | None = None
        self._steps = 0

    def __next__(self) -> Any:
        if self._values is None:
            self._values = closed_at_exit(_values_of(self._pipeline, self._part))
        value = next(self._values)
        self._steps += 1
        return value

    def close(self) -> None:
        if self._values:
            self._values.close()

    def state_dict(self) -> dict[str, Any]:
        """Each worker has a state of its own, as if all the others had come as far."""
        return states.dump(self._facts, self._part.position.after(self._steps * self._workers))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        position = states.load(self._pipeline.reader.recipe, state)
        layout = self._pipeline.reader.layout(self._place.world_size, self._workers)
        if self._values or any(leg.layout != layout for leg in position.legs):
            raise UsageError(
                "A DataLoader's state loads only before its loop starts, and with the ranks, "
                "workers and batch size that saved it. wdsload.Loader resumes with any."
            )
        self._loaded = position
        self._epochs.call_loop(self._loop_number(), position.epoch)
        vars(self).pop("_part", None)

    @cached_property
    def _facts(self) -> dict[str, Any]:
        return states.facts_of(self._pipeline.reader.recipe)

    @cached_property
    def _part(self) -> Assignment:
        reader, (rank, world_size) = self._pipeline.reader, self._place
        layout = reader.layout(world_size, self._workers)
        position, _ = reader.start(self._loaded or Position(self._epoch()), layout, rank)
        part = Assignment(position, rank)
        if self._worker:
            return replace(part, worker=self._worker.id, workers=self._workers, seeding="own")
        warn_if_model_is_split(reader.recipe)
        return part

    def _loop_number(self) -> int:
        if self._loop is None:
            self._loop = self._epochs.begin_loop()
        return self._loop

    def _epoch(self) -> int:
        loop, recipe = self._loop_number(), self._pipeline.reader.recipe
        if self._place.world_size == 1:
            return self._epochs.epoch_of(loop)
        # One rank may loop more often than another, so they cannot count for themselves.
        varies = recipe.epoch_size or any(source.shuffle for source in recipe.sources)
        if loop and varies and not getattr(self._worker, "id", 0):
            warnings.warn(
                f"Epoch {self._epochs.epoch} is being repeated, in the same order. On several "
                "ranks, call dataset.set_epoch(n) before each epoch, or use wdsload.Loader.",
                stacklevel=5,
            )
        return self._epochs.epoch


def _values_of(pipeline: Pipeline, part: Assignment) -> Generator[Any, None, None]:
    with closing(pipeline.run(part)) as batches:
        for batch in batches:
            yield from batch.values
