"""Which of the training processes this one is."""

import os
import sys
from typing import NamedTuple

import torch.distributed

from wdsload.errors import UsageError
from wdsload.stream.recipe import Recipe


class Place(NamedTuple):
    rank: int
    world_size: int


def place_of(recipe: Recipe) -> Place:
    """From the arguments, then torch.distributed, then the launcher's environment."""
    if recipe.rank is not None and recipe.world_size is not None:
        return Place(recipe.rank, recipe.world_size)
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Place(torch.distributed.get_rank(), torch.distributed.get_world_size())
    env = os.environ
    if "WORLD_SIZE" in env:
        # Lightning's launcher sets no RANK; on the first node, the local rank is the same.
        local = "RANK" not in env and env.get("NODE_RANK", "0") == "0" and "LOCAL_RANK" in env
        return _from_environment("LOCAL_RANK" if local else "RANK", "WORLD_SIZE")
    # A batch script has SLURM_NTASKS too, though it is one process until srun starts a step.
    if "SLURM_PROCID" in env and ("SLURM_STEP_ID" in env or "SLURM_JOB_ID" not in env):
        for size in ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"):
            if size in env:
                return _from_environment("SLURM_PROCID", size)
    if "OMPI_COMM_WORLD_SIZE" in env:
        return _from_environment("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
    return Place(0, 1)


def _from_environment(rank_name: str, size_name: str) -> Place:
    rank, size = os.environ.get(rank_name, ""), os.environ[size_name]
    if size == "1":
        return Place(0, 1)
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise UsageError(
            f"The environment has {size_name}={size!r} and {rank_name}={rank!r}, which do not "
            "make a rank. Set both, call torch.distributed.init_process_group() first, or pass "
            "Dataset(..., rank=, world_size=)."
        )
    return Place(int(rank), int(size))


def accelerate_is_running() -> bool:
    state = sys.modules.get("accelerate.state")
    return bool(state and getattr(state.PartialState, "_shared_state", None))
