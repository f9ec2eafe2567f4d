"""Slurm's shells, and meshes. torch's fake process group lets one process be any rank."""

import gc
import os
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

from tests.stream.distributed.samples import VAL
from wdsload import Dataset, Loader
from wdsload.errors import UsageError

STEP = {"SLURM_JOB_ID": "9", "SLURM_STEP_ID": "0", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"}


def keys(data, **options):
    return [sample["__key__"] for sample in Dataset(data / "val", **options)]


MPI = {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"SLURM_JOB_NAME": "bash"}, (0, 8)),
        ({"SLURM_STEP_ID": "4294967290"}, (0, 1)),  # salloc's shell
        ({"SLURM_PTY_PORT": "4000", "SLURM_PROCID": "2"}, (2, 8)),
        ({"SLURM_PTY_PORT": "4000"}, "interactive Slurm shell"),
        (MPI, (3, 4)),
        ({"PMI_RANK": "1", "PMI_SIZE": "2"}, (1, 2)),
        ({"RANK": "9", "WORLD_SIZE": "16"}, (9, 16)),
        ({"RANK": "1", "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "x"}, (1, 2)),
        ({"RANK": "0", "WORLD_SIZE": "1"}, "rank 0 of 1, but SLURM_PROCID"),
        ({"RANK": "0", "WORLD_SIZE": "4", **MPI}, "but OMPI_COMM_WORLD_RANK.* say 3 of 4"),
    ],
)
def test_launchers_that_nest_or_contradict_each_other(data, monkeypatch, more, expected):
    for name, value in (STEP | more).items():
        monkeypatch.setenv(name, value)
    if isinstance(expected, str):
        with pytest.raises(UsageError, match=expected):
            keys(data)
    else:
        assert keys(data) == keys(data, rank=expected[0], world_size=expected[1])


@pytest.mark.skipif(sys.platform != "linux", reason="Slurm runs on Linux")
@pytest.mark.parametrize("terminal", [True, False])
def test_tasks_that_were_started_from_a_slurm_shell_still_share_the_data(
    data, monkeypatch, caplog, terminal
):
    ours, theirs = reversed(os.pipe()) if not terminal else os.openpty()
    with subprocess.Popen(["sh", "-c", "echo; read line"], stdin=theirs, stdout=-1) as task:
        task.stdout.readline()
        inherited = {"SLURM_JOB_NAME": "bash", "SLURM_PTY_PORT": "4000"}
        for name, value in (STEP | inherited | {"SLURM_TASK_PID": str(task.pid)}).items():
            monkeypatch.setenv(name, value)
        try:
            count = len(keys(data))
        finally:
            os.write(ours, b"\n")
    os.close(ours)
    os.close(theirs)
    assert count == (VAL if terminal else -(-VAL // 8))
    assert not caplog.text


@pytest.fixture
def rank_5_of_8():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=5, world_size=8, store=FakeStore())
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize(
    ("shape", "names", "rank", "world_size"),
    [
        ((4, 2), ("data_parallel", "tensor_parallel"), 2, 4),  # Lightning's
        ((2, 2, 2), ("dp_replicate", "dp_shard", "tp"), 2, 4),  # Accelerate's
        ((2, 2, 2), ("pp", "dp", "cp"), 0, 2),
        ((8,), ("tp",), 0, 1),
        ((8,), None, 5, 8),
    ],
)
def test_a_mesh_gives_the_data_parallel_rank(
    data, rank_5_of_8, caplog, shape, names, rank, world_size
):
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
    assert keys(data, group=mesh) == keys(data, rank=rank, world_size=world_size)
    assert not caplog.text


def test_a_part_of_a_mesh_or_its_group(data, rank_5_of_8):
    mesh = init_device_mesh("cpu", (4, 2), mesh_dim_names=("rows", "columns"))
    expected = keys(data, rank=2, world_size=4)
    assert keys(data, group=mesh["rows"]) == keys(data, group=mesh.get_group("rows")) == expected
    with pytest.raises(UsageError, match="whether the mesh dimension 'rows' is data-parallel"):
        keys(data, group=mesh)
    with pytest.raises(UsageError, match="that this rank belongs to"):
        keys(data, group=dist.new_group([0, 1]))
    with pytest.raises(UsageError, match="either group"):
        keys(data, group=mesh["rows"], rank=0, world_size=1)


@pytest.mark.parametrize(
    ("shape", "names", "refused"),
    [
        ((4, 2), ("data_parallel", "tensor_parallel"), 1),
        ((1, 8), ("data_parallel", "tensor_parallel"), 1),
        ((8,), ("tp",), 1),  # as Accelerate makes it
        ((8, 1), ("data_parallel", "tensor_parallel"), 0),
        ((4, 2), ("replicate", "shard"), 0),
    ],
)
def test_a_split_model_without_group_is_refused(data, rank_5_of_8, shape, names, refused):
    gc.collect()  # the meshes of other tests
    loader = Loader(Dataset(data / "val"), threads=0)
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)  # a trainer makes it later
    with pytest.raises(UsageError, match="group=") if refused else nullcontext():
        assert [sample["__key__"] for sample in loader] == keys(data, rank=5, world_size=8)
    del mesh
