"""Runs examples unbroken, killed and resumed, and writes down what each rank trains on.

    python -m tests.examples.killed_runs FOLDER

The ranks are forked, so that all the runs share one import of torch.
"""

import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import torch
import torch._dynamo  # an optimizer would import it in each rank
import torch.distributed as dist
from xxhash import xxh3_64_hexdigest

from examples import diffusion, speech, train_loop

SAVED_STEPS, KILLED_AFTER = 4, 6


def samples_of(batch):
    """Each key, with a digest of its picture as it was cropped and flipped, or of its sound."""
    if "jpg" in batch:
        values = batch["jpg"]
    else:
        values = [row[:, :n] for row, n in zip(batch["flac"], batch["flac.lengths"], strict=True)]
    digests = [xxh3_64_hexdigest(value.numpy().tobytes()) for value in values]
    return list(zip(batch["__key__"], digests, strict=True))


def run_rank(example, out, stage, rank, ranks):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (out / f"{stage}.store").as_uri(), rank=rank, world_size=ranks)
    train, steps = train_loop.train, []

    def watched(net, loader, loss_of, *arguments, **options):
        def noting_loss_of(model, batch):
            if stage == "killed" and len(steps) == KILLED_AFTER:
                os.kill(os.getpid(), signal.SIGKILL)
            loss = loss_of(model, batch)
            pairs = zip(samples_of(batch), loader.padding, strict=True)
            samples = [sample for sample, is_repeat in pairs if not is_repeat]
            steps.append({"samples": samples, "loss": loss.item()})
            (out / f"{stage}-{rank}.json").write_text(json.dumps(steps), "utf-8")
            return loss

        return train(net, loader, noting_loss_of, *arguments, **options)

    train_loop.train = watched
    example.main(["--out", str(out), "--epochs", "2", "--save-every", str(SAVED_STEPS)])


def run(example, out, stage, ranks):
    out.mkdir(parents=True, exist_ok=True)
    fork = multiprocessing.get_context("fork")
    processes = [
        fork.Process(target=run_rank, args=(example, out, stage, rank, ranks))
        for rank in range(ranks)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    codes = {process.exitcode for process in processes}
    assert -signal.SIGKILL in codes if stage == "killed" else codes == {0}, (stage, codes)


if __name__ == "__main__":
    for name, example in {"diffusion": diffusion, "speech": speech}.items():
        run(example, Path(sys.argv[1], name, "unbroken"), "unbroken", 1)
        run(example, Path(sys.argv[1], name, "broken"), "killed", 2)
        run(example, Path(sys.argv[1], name, "broken"), "resumed", 3)
