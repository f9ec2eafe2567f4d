"""Ranks that agree or do not, and a state that goes through torch.distributed.checkpoint."""

import sys
from itertools import islice

import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from tests.stream.distributed.jobs import reporting
from wdsload import Dataset, Loader


def loader(size=4, name="train", **options):
    return Loader(Dataset(f"{sys.argv[1]}/{name}", **options).shuffle().decode(), size, threads=0)


def steps(batches):
    return [{"samples": batch["cls"].tolist()} for batch in batches]


def in_epoch(epoch):
    batches = loader()
    batches.set_epoch(epoch)
    return list(batches)


def with_a_look_on_rank_0():
    train, val = loader(), loader(name="val", seed=3)
    if dist.get_rank() == 0:
        next(iter(train))
        list(loader(name="val", rank=0, world_size=1))
    list(val)
    return steps(train) + steps(train)


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    report = {
        "seed": reporting.error_of(lambda: list(loader(seed=rank))),
        "data": reporting.error_of(lambda: list(loader(name=["train", "val"][rank]))),
        "epoch": reporting.error_of(lambda: in_epoch(rank)),
        "look": with_a_look_on_rank_0(),
    }
    first, second = loader(4), loader(8)
    report["before"] = steps(islice(first, 3))
    dcp.save({"loader": first}, checkpoint_id="checkpoint")
    dcp.load({"loader": second}, checkpoint_id="checkpoint")
    report["length"], report["after"] = len(second), steps(second)
    reporting.write(report)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
