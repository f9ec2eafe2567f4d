"""A training loop with checkpoints, for any number of ranks. Several examples share it.

Kill a run at any point and start it again, on as many ranks or not: it goes on from its last
checkpoint, with the samples that it had not trained on.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn  # if imported later, it keeps gloo running, which can abort the exit
from filelock import FileLock
from torch.nn.parallel import DistributedDataParallel

import wdsload


def parser(name):
    parser = argparse.ArgumentParser(name)
    parser.add_argument("--out", type=Path, default=Path("runs", name), help="for checkpoints")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--save-every", type=int, default=5, help="steps")
    return parser


def pack_once(samples, folder):
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):  # the first rank to come does the work
        if not (folder / "shardindex.json").exists():
            wdsload.pack(samples, folder, overwrite=True)
    return folder


def train(net, loader, loss_of, args, lr):
    """Returns the mean loss of each epoch that it ran, on this rank."""
    if "WORLD_SIZE" in os.environ:  # torchrun sets it
        dist.init_process_group("gloo")
    optimizer = torch.optim.AdamW(net.parameters(), lr=lr)
    saved = {"net": net, "optimizer": optimizer, "loader": loader}
    checkpoint = args.out / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            saved[name].load_state_dict(state)
    model = DistributedDataParallel(net) if dist.is_initialized() else net
    is_first_rank = not dist.is_initialized() or dist.get_rank() == 0

    means = []
    for epoch in range(loader.state_dict()["epoch"], args.epochs):
        losses = []
        for step, batch in enumerate(loader, 1):
            optimizer.zero_grad()
            loss = loss_of(model, batch)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            if is_first_rank and step % args.save_every == 0:
                save(saved, checkpoint)  # the loader's state, too, is the same on every rank
        means.append(np.mean(losses))
        if is_first_rank:
            save(saved, checkpoint)
            print(f"epoch {epoch}: loss {means[-1]:.3f} in {len(losses)} steps", flush=True)
    if dist.is_initialized():
        dist.destroy_process_group()
    return means


def save(saved, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    torch.save({name: each.state_dict() for name, each in saved.items()}, partial)
    partial.replace(path)
