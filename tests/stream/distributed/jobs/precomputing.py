"""precompute() with a process group: into each rank's second shard, or to its end."""

import json
import sys
import time
from pathlib import Path

import torch.distributed as dist

from tests.precompute.data import Model
from tests.stream.distributed.jobs import reporting
from wdsload import Dataset, precompute


def wait_to_be_killed(dataset, dest, *more):
    """Each further call starts inside the one before, so that one kill hits them all."""
    model = Model()

    def function(batch):
        if len(model.seen) == 35:
            if more:
                wait_to_be_killed(dataset, *more)
            reporting.write({})
            Path(f"waiting-{dist.get_rank()}").touch()
            time.sleep(600)
        return model(batch)

    precompute(dataset, function, dest, 5)


def error_when_rank_1_fails(dataset):
    try:
        precompute(dataset, (lambda _: 1 / 0) if dist.get_rank() else Model(), "failed")
    except Exception as error:
        return "RuntimeError" if isinstance(error, RuntimeError) else type(error).__name__


def main(action, source, options, *dests):
    dist.init_process_group("gloo")
    options, report = json.loads(options), {}
    dataset = Dataset(source).decode()
    if action == "wait":
        wait_to_be_killed(Dataset(source, storage_options=options).decode(), *dests)
    for dest in dests:
        precompute(dataset, model := Model(), dest, 8, storage_options=options)
        report[dest] = model.seen
        report["samples on return"] = Dataset(dest, storage_options=options).num_samples
    report["after an error"] = error_when_rank_1_fails(dataset)
    reporting.write(report)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
