"""A small language model on packed rows, with checkpoints.

    python -m examples.language_model
    torchrun --nproc-per-node 2 -m examples.language_model

Its documents are the docstrings of some of Python's own modules, and its tokens are bytes. Kill it
at any point and run it again, on any number of ranks: it goes on from its last checkpoint.
"""

import argparse
import importlib
import inspect
import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn  # if imported later, it keeps gloo running, which can abort the exit
from filelock import FileLock
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

import wdsload

LENGTH, WIDTH = 256, 48
MODULES = ("argparse", "calendar", "decimal", "heapq", "inspect", "logging", "os", "random")


def make_data(folder):
    def documents():
        for module in map(importlib.import_module, MODULES):
            for name, member in inspect.getmembers(module, callable):
                if text := inspect.getdoc(member):
                    tokens = np.frombuffer(text.encode(), np.uint8)
                    yield {"__key__": f"{module.__name__}/{name}", "npy": tokens}

    with FileLock(f"{folder}.lock"):  # the first rank to come does the work
        if not (folder / "shardindex.json").exists():
            wdsload.pack(documents(), folder, overwrite=True)
    return folder


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 2 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, tokens, position_ids):
        # A token sees the earlier tokens of its own document, and no others.
        document = (position_ids == 0).cumsum(1)
        visible = (document[:, :, None] == document[:, None, :]).tril()
        return self.head(self.layer(self.tokens(tokens) + self.positions(position_ids), ~visible))


def loss_of(model, batch):
    tokens, position_ids = batch["npy"], batch["position_ids"]
    scores = model(tokens, position_ids)[:, :-1]
    # Position 0 is the start of a document, or padding. Neither can be predicted.
    targets = tokens[:, 1:].masked_fill(position_ids[:, 1:] == 0, -100)
    return F.cross_entropy(scores.flatten(0, 1), targets.flatten())


def train(args):
    documents = wdsload.Dataset(args.data or make_data(args.out / "data")).shuffle()
    loader = wdsload.Loader(documents.packed("npy", LENGTH, too_long="cut"), args.batch_size)

    torch.manual_seed(0)
    net = Model()
    optimizer = torch.optim.AdamW(net.parameters(), lr=3e-3)
    parts = {"net": net, "optimizer": optimizer, "loader": loader}
    checkpoint = args.out / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
    model = DistributedDataParallel(net) if dist.is_initialized() else net
    is_first_rank = not dist.is_initialized() or dist.get_rank() == 0

    for epoch in range(loader.state_dict()["epoch"], args.epochs):
        losses = []
        for step, batch in enumerate(loader, 1):
            optimizer.zero_grad()
            loss = loss_of(model, batch)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            epoch_is_over = loader.state_dict()["epoch"] > epoch
            if is_first_rank and (step % args.save_every == 0 or epoch_is_over):
                partial = checkpoint.with_suffix(".partial")
                torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
                partial.replace(checkpoint)
        if is_first_rank:
            print(f"epoch {epoch}: loss {np.mean(losses):.2f} in {len(losses)} steps", flush=True)


def main(argv=None):
    parser = argparse.ArgumentParser("language_model")
    parser.add_argument("--data", help="a packed dataset with tokens below 256 in the field npy")
    parser.add_argument("--out", type=Path, default=Path("runs/language_model"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=4, help="rows on each rank")
    parser.add_argument("--save-every", type=int, default=10, help="steps")
    args = parser.parse_args(argv)
    args.out.mkdir(parents=True, exist_ok=True)
    if "WORLD_SIZE" in os.environ:
        dist.init_process_group("gloo")
    train(args)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
