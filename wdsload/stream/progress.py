"""Where a Loader stands in its epochs, and the ways to ask for that and to change it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from wdsload.arguments import whole_number
from wdsload.errors import UncountedError, UsageError
from wdsload.plan.epoch import Position
from wdsload.plan.schedule import Layout
from wdsload.stream import state as states
from wdsload.stream.dataset import Dataset
from wdsload.stream.read import reader_for
from wdsload.stream.recipe import Recipe
from wdsload.stream.resume import identity_of, resume
from wdsload.stream.run.agreement import check_position, check_recipe, name_by_caller
from wdsload.stream.run.lightning import FitLoop
from wdsload.stream.run.loader_arguments import keys_to_exclude
from wdsload.stream.run.next_epoch import moves_on
from wdsload.stream.run.pipeline import Pipeline
from wdsload.stream.run.ranks import check_start, place_of


@dataclass
class Loop:
    start: Position
    rank: int
    length: int | None  # its steps, if that is known
    repeats: int  # how often it has started again
    steps: int = 0  # handed over so far
    following: Position | None = None  # the next epoch, once the last batch is handed over
    is_running: bool = True


class Progress:
    """The half of a `Loader` that knows positions. The other half runs the loops."""

    def __init__(self, dataset: Dataset, pipeline: Pipeline) -> None:
        self.dataset = dataset
        self._pipeline = pipeline
        self._given = self._recipe = pipeline.reader.recipe  # a loaded state may change the second
        self._epoch_before_append: int | None = None
        self._name = name_by_caller()
        self._dataset_epoch_set = dataset._epochs.times_set
        self._loaded: dict[str, Any] | None = None  # a state, until a loop has started from it
        self._loaded_position: Position | None = None
        self._chosen: Position | None = Position(dataset._epochs.epoch)  # for the next loop
        self._last: Loop | None = None
        self._shown: Position | Loop = self._chosen  # whichever of those two changed last
        self._compared: list[Position] = []
        self._told_length: int | None = None  # to Lightning

    def __len__(self) -> int:
        """The batches of an epoch on this rank. After a resume: those taken, plus those left."""
        position, place = self._now(), place_of(self._recipe)
        length = self._pipeline.reader.length(*place, self._pipeline.workers)
        if not position.steps:
            return length
        start, left = self._start(position)
        return start.steps + (left or 0)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next loop's `epoch`. A loaded position holds only for its own epoch."""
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
        if place.world_size > 1:  # otherwise the process group may be still to come
            states.check_rank(saved, *place)
        position = self._resume(saved)
        self._loaded, self._loaded_position = saved, position
        self._choose(position)
        if fit:
            self._tell_length(fit)

    def keys_at(self, step: int) -> list[Any]:
        """This rank's keys at that `step` of the current epoch, from 0. No sample is read.

        A batch of packed rows gives a list for each row. Keys that are excluded are listed too.
        """
        loop = self._running_loop()
        start, left = (loop.start, loop.length) if loop else self._start(self._now())
        step, rank = whole_number("step", step, 0), place_of(self._recipe).rank
        if left is not None and step >= start.steps + left:
            raise UsageError(f"There is no step {step:,}: the epoch has {start.steps + left:,}.")
        position = start.at_step(step)
        if position is None or rank >= position.legs[-1].layout.world_size:
            raise UsageError(
                f"Step {step:,} was taken before the mix or the ranks changed. Ask a loader that "
                "is built as it was then, with a state from that time."
            )
        keys = self._pipeline.reader.keys(position, rank)
        return keys if self._recipe.batched or isinstance(keys[0], str) else keys[0]

    def exclude(self, keys: str | Iterable[Any]) -> None:
        """The samples with these `keys` never come again. Call it alike on every rank.

        The position and the steps stay, so their batches get smaller. The state holds the keys.
        """
        excluded = self._recipe.excluded | keys_to_exclude(self._given, keys)
        self._chosen = self._now()  # also if the loop is left here
        self._change_recipe(replace(self._recipe, excluded=excluded))

    def skip(self, steps: int) -> None:
        """Moves on by so many `steps` without reading them, at most to the end of the epoch."""
        steps, loop = whole_number("steps", steps, 0), self._running_loop()
        len(self)  # an uncounted stream has none, and says why
        if loop:
            loop.steps = min(loop.steps + steps, loop.length or 0)
            if loop.steps == loop.length:
                loop.following = self._pipeline.reader.next_epoch(loop.start)
            self._chosen = self._position()  # also if the loop is left here
            return
        start, left = self._start(self._now())
        ended = steps >= (left or 0)
        position = self._pipeline.reader.next_epoch(start) if ended else start.after(steps)
        self._loaded_position = position
        self._choose(position)

    @cached_property
    def _identity(self) -> dict[str, Any]:
        return identity_of(self._recipe)

    def _layout(self) -> Layout:
        world_size = place_of(self._recipe).world_size
        return self._pipeline.reader.layout(world_size, self._pipeline.workers)

    def _start(self, position: Position) -> tuple[Position, int | None]:
        return self._pipeline.reader.start(position, self._layout(), place_of(self._recipe).rank)

    def _resume(self, saved: Mapping[str, Any]) -> Position:
        given = self._given
        if self._recipe.excluded:
            given = replace(given, excluded=self._recipe.excluded)
        recipe, position, is_cut_back = resume(
            given, saved, self._layout() if given.counted else None
        )
        if recipe is not self._recipe:
            self._change_recipe(recipe)
        self._epoch_before_append = position.epoch if is_cut_back else None
        return position

    def _with_appended(self, position: Position) -> Position:
        """Takes in the shards that a loaded state did not know, once its epoch is over."""
        if self._epoch_before_append in (None, position.epoch):
            return position
        return self._resume(states.unpacked(states.dump(self._identity, position, 0)))

    def _now(self) -> Position:
        self._follow_dataset()
        position = self._position()
        if not self._running_loop() and (grown := self._with_appended(position)) is not position:
            self._choose(grown)
        return self._position()

    def _running_loop(self) -> Loop | None:
        loop = self._shown
        return loop if isinstance(loop, Loop) and loop.is_running else None

    def _change_recipe(self, recipe: Recipe) -> None:
        if not self._running_loop():  # which starts again by itself, on the new one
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

    def _count_step(self, loop: Loop) -> None:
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

    def _enter(self) -> Loop | None:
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
        start, length = self._start(self._with_appended(position))
        self._chosen = self._loaded = self._loaded_position = None
        self._last = self._shown = Loop(start, place.rank, length, repeats)
        return self._last
