"""The device mesh example with tensor parallelism, then resumed in the same way and with FSDP."""

import sys

import torch
import torch.distributed as dist

from examples import with_device_mesh
from tests.stream.distributed.jobs import reporting
from wdsload import Dataset, precompute


def steps(*options):
    args = with_device_mesh.parse(["--data", sys.argv[1], "--epochs", "1", *options])
    return reporting.steps_of(with_device_mesh.train, args, torch.device("cpu"))


def main():
    dist.init_process_group("gloo")
    resume = "--resume", "first/epoch-0-step-5", "--save-every", "100"
    mesh = dist.init_device_mesh("cpu", (2,), mesh_dim_names=("tp",))
    split = Dataset(f"{sys.argv[1]}/train", group=mesh)
    report = {
        "whole": steps("--tp", "2", "--out", "first"),
        "same mesh": steps("--tp", "2", *resume),
        "other mesh": steps(*resume),
        "precompute": reporting.error_of(lambda: precompute(split, dict, "result")),
    }
    reporting.write(report)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
