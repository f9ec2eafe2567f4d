"""Which shards are this process's, and the wait for the other ranks."""

import os
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from wdsload.errors import UsageError
from wdsload.stream.recipe import Recipe
from wdsload.stream.run.ranks import Place, check_start, place_of

# One rank may end hours after another, and NCCL gives up after ten minutes.
_LONGEST_WAIT = timedelta(days=20)


class Ranks:
    def __init__(self, recipe: Recipe) -> None:
        self._place = place_of(recipe)
        self._task = _slurm_array_task() if recipe.rank is None else Place(0, 1)
        self._group: Any = None
        if dist.is_available() and dist.is_initialized():
            check_start(recipe, self._place)
            is_whole_group = self._place == (dist.get_rank(), dist.get_world_size())
            if recipe.group is not None and not is_whole_group:
                raise UsageError(
                    "precompute() gives each process other samples, so the model cannot be split "
                    "over several. Give each rank a whole model, and leave out group=."
                )
            if is_whole_group and self._place.world_size > 1:
                self._group = dist.new_group(backend="gloo", timeout=_LONGEST_WAIT)

    def own(self, unfinished: list[int]) -> list[int]:
        (task, tasks), (rank, ranks) = self._task, self._place
        of_task = [shard for shard in unfinished if shard % tasks == task]
        if self._group is None:
            # Ranks start at different times, so a share must not depend on what is finished.
            return [shard for shard in of_task if shard // tasks % ranks == rank]
        agreed = [of_task]
        dist.broadcast_object_list(agreed, src=0, group=self._group)
        return agreed[0][rank::ranks]

    def wait(self) -> None:
        if self._group is not None:
            dist.barrier(self._group)

    def close(self) -> None:
        """After an error, this ends the wait of the other ranks with one of their own."""
        if self._group is not None:
            dist.destroy_process_group(self._group)
            self._group = None


def _slurm_array_task() -> Place:
    if "SLURM_ARRAY_TASK_ID" not in os.environ:
        return Place(0, 1)
    own = int(os.environ["SLURM_ARRAY_TASK_ID"])
    first, step, count = (
        int(os.environ.get(f"SLURM_ARRAY_TASK_{name}", default))
        for name, default in (("MIN", 0), ("STEP", 1), ("COUNT", 0))
    )
    numbers = range(first, first + step * count, step)
    last = int(os.environ.get("SLURM_ARRAY_TASK_MAX", max(numbers, default=0)))
    if own not in numbers or last != numbers[-1]:
        raise UsageError(
            "The tasks of this Slurm array are not one range, so it is not clear which share is "
            "whose. Submit a range such as --array=0-7, or pass Dataset(..., rank=, world_size=)."
        )
    return Place(numbers.index(own), count)
