"""One loop over a Dataset with no Loader: by itself, or in a worker of torch's DataLoader."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch.utils.data import get_worker_info

from wdsload.errors import UsageError
from wdsload.plan.epoch import Position
from wdsload.stream import state as states
from wdsload.stream.read import reader_for
from wdsload.stream.read.base import Assignment
from wdsload.stream.resume import resume
from wdsload.stream.run.agreement import check_recipe
from wdsload.stream.run.epoch_counter import EpochCounter
from wdsload.stream.run.next_epoch import moves_on
from wdsload.stream.run.pipeline import Pipeline
from wdsload.stream.run.ranks import Place, check_start
from wdsload.threads import closed_at_exit


class DatasetIterator(Iterator[Any]):
    """It has the `state_dict` methods that torchdata's StatefulDataLoader looks for."""

    def __init__(
        self, pipeline: Pipeline, epochs: EpochCounter, name: str, place: Place, accelerated: bool
    ) -> None:
        if accelerated and place.world_size > 1:
            raise UsageError(
                "Accelerate and the Hugging Face Trainer split a DataLoader across ranks, and "
                "this Dataset is split already, so samples would be lost. Use wdsload.Loader, "
                "which they leave alone, or wdsload.MapDataset."
            )
        self._pipeline = pipeline
        self._epochs = epochs
        self._name = name
        self._place = place
        self._worker = worker = get_worker_info()
        self._workers = worker.num_workers if worker else 1
        # A worker joins its loop at once, in case it is stopped before it yields anything.
        self._loop = epochs.begin_loop() if worker else None
        self._loaded: Position | None = None
        self._values: Generator[Any, None, None] | None = None
        self._steps = 0
        self._was_closed = False

    def __next__(self) -> Any:
        if self._values is None:
            self._values = closed_at_exit(_values_of(self._pipeline, self._part))
        try:
            value = next(self._values)
        except StopIteration:
            if not (self._was_closed or (self._worker and self._worker.id)):
                self._epochs.note_end(self._loop_number())
            raise
        self._steps += 1
        return value

    def close(self) -> None:
        self._was_closed = True
        if self._values:
            self._values.close()

    def state_dict(self) -> dict[str, Any]:
        """Each worker has a state of its own, as if all the others had come as far."""
        position = self._part.position.after(self._steps * self._workers)
        return states.dump(self._identity, position, self._place.rank)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        saved = states.unpacked(state)
        recipe, position, _ = resume(self._pipeline.reader.recipe, saved, None)
        states.check_rank(saved, *self._place)
        if recipe is not self._pipeline.reader.recipe:
            self._pipeline = Pipeline(reader_for(recipe))
            vars(self).pop("_identity", None)
        layout = self._pipeline.reader.layout(self._place.world_size, self._workers)
        if self._values or any(leg.layout != layout for leg in position.legs):
            raise UsageError(
                "A DataLoader's state loads only before its loop starts, and with the ranks, "
                "workers and batch size that saved it. wdsload.Loader resumes with any."
            )
        self._loaded = position
        self._epochs.call_loop(self._loop_number() if self._place[1] == 1 else 0, position.epoch)
        vars(self).pop("_part", None)

    @cached_property
    def _identity(self) -> dict[str, Any]:
        return states.identity_of(self._pipeline.reader.recipe)

    @cached_property
    def _part(self) -> Assignment:
        reader, (rank, world_size) = self._pipeline.reader, self._place
        check_start(reader.recipe, self._place)
        check_recipe(reader.recipe, self._name)
        layout = reader.layout(world_size, self._workers)
        position, _ = reader.start(self._loaded or Position(self._epoch()), layout, rank)
        part = Assignment(position, rank)
        if self._worker:
            return replace(part, worker=self._worker.id, workers=self._workers)
        return part

    def _loop_number(self) -> int:
        if self._loop is None:
            self._loop = self._epochs.begin_loop()
        return self._loop

    def _epoch(self) -> int:
        loop, recipe = self._loop_number(), self._pipeline.reader.recipe
        ended, world_size = self._epochs.has_ended(loop - 1), self._place.world_size
        if not loop or moves_on(recipe, world_size, ended=ended, repeats=loop - 1, is_loader=False):
            return self._epochs.epoch_of(loop)
        return self._epochs.epoch_of(0)


def _values_of(pipeline: Pipeline, part: Assignment) -> Generator[Any, None, None]:
    with closing(pipeline.run(part)) as batches:
        for batch in batches:
            yield from batch.column.values()
