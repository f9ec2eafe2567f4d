"""Which of the training processes this one is."""

import gc
import os
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import torch.distributed

from wdsload.arguments import whole_number
from wdsload.errors import UsageError
from wdsload.processes import IS_PACKING
from wdsload.stream.recipe import Recipe

# The names that torchtitan, Lightning and Accelerate give to the dimensions of a DeviceMesh.
_OTHER_SAMPLES = re.compile(r"dp(_replicate|_shard)?|data(_parallel)?|ddp|fsdp|replicate|shard")
_SAME_SAMPLES = re.compile(r"[tcsp]p|(tensor|context|sequence|pipeline|model)(_parallel)?")
_MPI_VARIABLES = (("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE"))
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # such as salloc's interactive shell
_REMEDY = (
    "call torch.distributed.init_process_group() first, or pass Dataset(..., rank=, world_size=)."
)
_SHELLS = ("bash", "zsh", "sh", "dash", "fish", "tcsh", "csh", "ksh")


class Place(NamedTuple):
    rank: int
    world_size: int


def stated_place(rank: Any, world_size: Any, group: Any) -> tuple[int | None, ...]:
    """A Dataset's rank and world size, checked, and the first global rank of its `group`."""
    if group is not None:
        if rank is not None or world_size is not None:
            raise UsageError("Pass either group, or rank and world_size.")
        if hasattr(group, "mesh_dim_names"):
            return *_place_in_mesh(group), int(group.mesh.min())
        return *_place_in_group(group), min(torch.distributed.get_process_group_ranks(group))
    if rank is None and world_size is None:
        return None, None, None
    if rank is None or world_size is None:
        raise UsageError("Pass both rank and world_size, or neither.")
    rank = whole_number("rank", rank, 0)
    return rank, whole_number(f"world_size, with rank={rank},", world_size, rank + 1), None


def place_of(recipe: Recipe) -> Place:
    """From the arguments, then torch.distributed, then the launcher's environment."""
    if recipe.rank is not None and recipe.world_size is not None:
        return Place(recipe.rank, recipe.world_size)
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Place(torch.distributed.get_rank(), torch.distributed.get_world_size())
    return _from_launchers()


def check_start(recipe: Recipe, place: Place) -> None:
    """For the start of a loop, by when a trainer has made its DeviceMesh."""
    if recipe.rank is not None or place.world_size == 1:
        return
    if IS_PACKING.get():
        raise UsageError(
            f"pack() would get only the share of rank {place.rank} of {place.world_size}. To pack "
            "all the samples, pass Dataset(..., rank=0, world_size=1); to pack a share, pass its "
            "rank and world_size."
        )
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return
    from torch.distributed.device_mesh import DeviceMesh

    for mesh in gc.get_referrers(DeviceMesh):  # torch keeps no list of its meshes
        if type(mesh) is DeviceMesh and getattr(mesh, "mesh_dim_names", None):
            for name, size in zip(mesh.mesh_dim_names or (), mesh.shape, strict=True):
                if size > 1 and _SAME_SAMPLES.fullmatch(name.lower()):
                    raise UsageError(
                        f"The model is split over the mesh dimension {name!r}, whose ranks need "
                        "the same batches, but each rank would get different ones. Pass the "
                        "DeviceMesh, or the data-parallel process group, as Dataset(..., group=)."
                    )


def _from_launchers() -> Place:
    """Launchers nest: srun starts mpirun's daemons, and either may start torchrun."""
    env = os.environ
    mpi = next((names for names in _MPI_VARIABLES if names[1] in env), None)
    if "WORLD_SIZE" not in env:
        outer = mpi or _slurm_variables()
        return _from_environment(*outer) if outer else Place(0, 1)
    # Lightning's launcher sets no RANK; on the first node, the local rank is the same.
    local = "RANK" not in env and env.get("NODE_RANK", "0") == "0" and "LOCAL_RANK" in env
    place = _from_environment("LOCAL_RANK" if local else "RANK", "WORLD_SIZE")
    if "TORCHELASTIC_RUN_ID" not in env and (outer := mpi or _slurm_variables()):
        other = _from_environment(*outer)
        if other != place and other.world_size >= place.world_size:
            raise UsageError(
                f"RANK and WORLD_SIZE say that this is rank {place.rank} of {place.world_size}, "
                f"but {' and '.join(outer)} say {other.rank} of {other.world_size}. Unset the "
                f"wrong pair, {_REMEDY}"
            )
    return place


def _slurm_variables() -> tuple[str, str] | None:
    """Those of the rank and the size, if srun started this process as one of its tasks."""
    env = os.environ
    size = "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in env else "SLURM_NTASKS"
    # A batch script has SLURM_NTASKS too, though it is one process until srun starts a step.
    step = env.get("SLURM_STEP_ID", "" if "SLURM_JOB_ID" in env else "0")
    if not (step.isdecimal() and int(step) < _FIRST_SPECIAL_STEP):
        return None
    if "SLURM_PROCID" not in env or size not in env or _in_slurm_shell(env[size]):
        return None
    return "SLURM_PROCID", size


def _place_in_group(group: Any) -> Place:
    if not (torch.distributed.is_available() and isinstance(group, torch.distributed.ProcessGroup)):
        raise UsageError(
            "group must be a DeviceMesh, or a process group that this rank belongs to, not "
            f"{group!r}."
        )
    return Place(torch.distributed.get_rank(group), torch.distributed.get_world_size(group))


def _place_in_mesh(mesh: Any) -> Place:
    """Ranks get different samples along the data-parallel dimensions, and the same along others."""
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        raise UsageError("This rank is not in the DeviceMesh that was passed as group.")
    rank, world_size = 0, 1
    names = mesh.mesh_dim_names or [""] * mesh.ndim
    for name, index, size in zip(names, coordinate, mesh.shape, strict=True):
        if size == 1 or _SAME_SAMPLES.fullmatch(name.lower()):
            continue
        if mesh.ndim > 1 and not _OTHER_SAMPLES.fullmatch(name.lower()):
            raise UsageError(
                f"It is not clear whether the mesh dimension {name!r} is data-parallel. Pass only "
                'the data-parallel part, as in group=mesh["dp"].'
            )
        rank, world_size = rank * size + index, world_size * size
    return Place(rank, world_size)


def _in_slurm_shell(tasks: str) -> bool:
    """`srun -n8 --pty bash` sets the variables of eight tasks, but only one has a shell to use."""
    task = Path("/proc", os.environ.get("SLURM_TASK_PID", "unknown"))
    try:
        program = (task / "comm").read_text("utf-8", "replace").strip()
        return program in _SHELLS and os.readlink(task / "fd" / "0").startswith("/dev/pts/")
    except OSError:  # as in a container
        if "SLURM_PTY_PORT" in os.environ and os.environ["SLURM_PROCID"] == "0" and tasks != "1":
            raise UsageError(
                f"It is not clear whether this is an interactive Slurm shell, or one of {tasks} "
                f"tasks. For a shell, pass rank=0 and world_size=1. Otherwise {_REMEDY}"
            ) from None
        return False


def _from_environment(rank_name: str, size_name: str) -> Place:
    rank, size = os.environ.get(rank_name, ""), os.environ[size_name]
    if size == "1":
        return Place(0, 1)
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise UsageError(
            f"The environment has {size_name}={size!r} and {rank_name}={rank!r}, which do not "
            f"make a rank. Set both, {_REMEDY}"
        )
    return Place(int(rank), int(size))


def accelerate_is_running() -> bool:
    state = sys.modules.get("accelerate.state")
    return bool(state and getattr(state.PartialState, "_shared_state", None))
