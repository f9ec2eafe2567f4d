"""Runs examples/ddp.py, and holds it at a given step for the test to kill."""

import sys
import threading
import weakref
from unittest.mock import patch

import torch.distributed as dist

from examples import ddp
from tests.stream.distributed.jobs import reporting


def main(data, out, stop=None, first_launch=False):
    report = {}
    options = ["--data", data, "--epochs", "2", "--batch-size", "4", "--save-every", "2"]

    def wait_to_be_killed(steps):
        if str(len(steps)) == stop:
            reporting.write(report | {"steps": steps})
            threading.Event().wait()

    # One process group serves all runs.
    dist.init_process_group("gloo")
    with patch.object(dist, "init_process_group"), patch.object(dist, "destroy_process_group"):
        if first_launch:
            ddp.main([])
            ddp.main(["--out", "ones", "--batch-size", "1", "--epochs", "1"])
            report["whole"] = reporting.steps_of(ddp.main, [*options, "--out", "whole"])
        with reporting.training_steps(wait_to_be_killed) as steps:
            ddp.main([*options, "--out", out])
    reporting.write(report | {"steps": steps})
    group = weakref.ref(dist.group.WORLD)
    dist.destroy_process_group()
    assert group() is None, "the group's threads live on, and can abort the process as it ends"


if __name__ == "__main__":
    main(*sys.argv[1:])
