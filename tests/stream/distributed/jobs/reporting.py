"""How a job tells its test what happened on each rank."""

import json
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist

import wdsload


def write(report):
    partial = Path(f"rank-{dist.get_rank()}.partial")
    partial.write_text(json.dumps(report), "utf-8")
    partial.replace(partial.with_suffix(".json"))


def digest(tensor):
    return sha256(tensor.detach().contiguous().numpy().tobytes()).hexdigest()[:16]


def error_of(function):
    try:
        function()
    except wdsload.WdsloadError as error:
        return str(error)
    return None


@contextmanager
def training_steps(before_step=None):
    """Watches an example's loss function. The scores depend on all weights and all pixels."""
    steps, cross_entropy = [], torch.nn.functional.cross_entropy

    def watched(scores, labels):
        if torch.is_grad_enabled():
            if before_step:
                before_step(steps)
            steps.append({"samples": labels.tolist(), "scores": digest(scores)})
        return cross_entropy(scores, labels)

    with patch("torch.nn.functional.cross_entropy", watched):
        yield steps


def steps_of(function, *args, **kwargs):
    with training_steps() as steps:
        function(*args, **kwargs)
    dist.barrier()  # the next run may read this one's checkpoints
    return steps
