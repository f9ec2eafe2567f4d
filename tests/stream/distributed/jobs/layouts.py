"""Trains a DDP model through every kind of loader, all in one launch."""

import multiprocessing
import os
import sys
import warnings
from contextlib import nullcontext

import torch
import torch.distributed as dist
import torch.distributed.nn  # if imported later, it keeps gloo running, which can abort the exit
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from tests.stream.distributed.jobs import reporting
from wdsload import Dataset, Loader, mix
from wdsload import transforms as T

BATCH = 4


def numbers(name, **options):
    return Dataset(f"{sys.argv[1]}/{name}", **options).shuffle(16).decode(only="cls")


def is_even(sample):
    return sample["cls"] % 2 == 0


def noted(batch):
    real = batch["cls"][~batch["__padding__"]].tolist()
    return {"samples": real, "padding": len(batch["cls"]) - len(real)}


def train(loader, epochs=2, join=False):
    """Each backward pass waits for the other ranks, so unequal steps would hang."""
    model = DistributedDataParallel(torch.nn.Linear(1, 1))
    steps = []
    for epoch in range(epochs):
        if isinstance(loader, DataLoader):
            loader.dataset.set_epoch(epoch)
        with model.join() if join else nullcontext():
            for batch in loader:
                model(batch["cls"].float()[:, None]).mean().backward()
                steps.append(noted(batch))
                if isinstance(loader, Loader):
                    assert loader.padding.tolist() == batch["__padding__"].tolist()
                    steps[-1]["state"] = loader.state_dict()
    if isinstance(loader, Loader):
        loader.close()
    return steps


def counted(name):
    dataset = numbers(name)
    # Each spawned worker imports torch again.
    spawned = 2 if name == "train" and dist.get_world_size() == 2 else 1
    loaders = {
        "threads": Loader(dataset, BATCH, threads=2),
        "caller": Loader(dataset, BATCH, threads=0),
        "workers": Loader(dataset, BATCH, num_workers=2),
        "lanes": Loader(numbers(name, lanes=6), BATCH),
        "ones": Loader(dataset, 1),
        "drop_last": Loader(dataset, BATCH, drop_last=True),
        "stock": DataLoader(numbers(name), BATCH),
        "stock spawn": DataLoader(
            numbers(name),
            BATCH,
            num_workers=spawned,
            multiprocessing_context="spawn",
            persistent_workers=True,
        ),
    }
    if "fork" in multiprocessing.get_all_start_methods():
        forked = {"num_workers": 2, "multiprocessing_context": "fork"}
        loaders["stock fork"] = DataLoader(numbers(name), BATCH, **forked)
        loaders["stock fork, batched"] = DataLoader(dataset.batched(BATCH), None, **forked)
    for kind in list(loaders):
        loader = loaders.pop(kind)
        yield f"{name}: {kind}", train(loader)
        yield f"{name}: {kind}: length", len(loader)


def uncounted(name, make):
    yield f"{name}: error", reporting.error_of(lambda: next(iter(Loader(make(), BATCH))))
    yield f"{name}: bare error", reporting.error_of(lambda: next(iter(make())))
    for workers in (0, 2):
        sized = Loader(make(epoch_size=48), BATCH, num_workers=workers)
        yield f"{name}: epoch_size, {workers}", train(sized)
        uneven = Loader(make(), BATCH, even=False, num_workers=workers)
        yield f"{name}: join, {workers}", train(uneven, epochs=1, join=True)

    whole = Loader(make(epoch_size=48), BATCH)
    batches = iter(whole)
    next(batches)
    shared = [whole.state_dict()]
    dist.broadcast_object_list(shared)
    resumed = Loader(make(epoch_size=48), BATCH)
    resumed.load_state_dict(shared[0])
    yield f"{name}: rest", [*map(noted, batches), *map(noted, whole)]
    yield f"{name}: resumed", [*map(noted, resumed), *map(noted, resumed)]


def tensor_parallel():
    """Ranks 0 and 1 are one copy of the model, and rank 2, if there is one, another."""
    place = {"rank": dist.get_rank() // 2, "world_size": (dist.get_world_size() + 1) // 2}
    dataset = numbers("train", **place).transform("jpg", T.RandomResizedCrop(8))
    loader = Loader(dataset, BATCH, threads=dist.get_rank())
    return [noted(batch) | {"pixels": reporting.digest(batch["jpg"])} for batch in loader]


def loops_of_a_bare_dataset():
    dataset = numbers("train")
    first = [sample["cls"] for sample in dataset]
    error = reporting.error_of(lambda: next(iter(dataset)))
    dataset.set_epoch(1)
    return {"first": first, "error": error, "next": [sample["cls"] for sample in dataset]}


def main():
    warnings.filterwarnings("ignore", "This DataLoader will create")
    report = {"environment only": [noted(batch) for batch in Loader(numbers("train"), BATCH)]}
    early = Loader(numbers("train"), BATCH)
    dist.init_process_group("gloo")
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        del os.environ[name]  # from here on only torch.distributed knows, as under mp.spawn

    report["made early"] = train(early)
    for name in ("single", "train"):
        report.update(counted(name))
        report.update(uncounted(f"bare-{name}", lambda n=name, **o: numbers(f"bare-{n}", **o)))
    report.update(uncounted("select", lambda **o: numbers("train", **o).select(is_even)))
    blend = mix([numbers("train"), numbers("val")], [3, 1], epoch_size=50)
    report["mix"] = train(Loader(blend, BATCH))
    report["tensor parallel"] = tensor_parallel()
    report["loops"] = loops_of_a_bare_dataset()
    reporting.write(report)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
