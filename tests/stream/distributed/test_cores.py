"""How many threads a Loader takes, on a machine of 112 cores that is only pretended."""

import os

import pytest

from wdsload.stream.work import cores

EIGHT = {"LOCAL_WORLD_SIZE": "8"}


@pytest.mark.parametrize(
    ("environment", "bound_to", "quota", "cpuset", "threads"),
    [
        ({}, 112, 112, "", 32),
        (EIGHT, 112, 112, "0-111", 14),
        (EIGHT, 14, 112, "", 14),  # each rank has cores of its own
        (EIGHT, 56, 112, "", 14),  # four ranks share a NUMA node
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, 112, 112, "", 14),
        (EIGHT | {"SLURM_CPUS_ON_NODE": "16"}, 16, 112, "", 2),  # the whole job has only these
        (EIGHT, 16, 112, "0-14,56\n", 2),  # and so has the container
        (EIGHT, 112, 24, "", 3),
        ({"SLURM_CPUS_PER_TASK": "6"}, 48, 112, "", 6),
    ],
)
def test_share_of_cores(monkeypatch, tmp_path, environment, bound_to, quota, cpuset, threads):
    for name in [n for n in os.environ if n.startswith(("SLURM_", "OMPI_", "LOCAL_WORLD"))]:
        monkeypatch.delenv(name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "cpuset").write_text(cpuset, encoding="ascii")
    monkeypatch.setattr(cores, "_CPUSET", tmp_path / "cpuset")
    monkeypatch.setattr(cores, "usable_cores", lambda: min(bound_to, quota))
    monkeypatch.setattr(os, "cpu_count", lambda: 112)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(bound_to)), raising=False)
    assert cores.share_of_cores() == threads
