"""Overfits a model on one sample, to check that it can learn at all.

A DataLoader over one sample starts its workers for a batch of one. Here threads start at once,
the sample is read once, and the batches are full. Run: `python examples/overfit_one_tensor.py`
"""

import tempfile
from pathlib import Path

import torch

import wdsload

SHAPE = (3, 32, 32)


def make_tensors(folder: Path, count: int = 16) -> None:
    folder.mkdir(parents=True)
    generator = torch.Generator().manual_seed(0)
    for number in range(count):
        torch.save(torch.rand(SHAPE, generator=generator), folder / f"tensor{number}.pt")


def pack(tensors: Path, shards: Path) -> None:
    wdsload.pack(tensors, shards, to_npy=True)


def make_loader(shards: Path, steps: int, batch_size: int = 8) -> wdsload.Loader:
    dataset = (
        wdsload.Dataset(shards, epoch_size=steps * batch_size)
        .subset(indices=[0])
        .decode()
        .to_tuple("npy")
    )
    return wdsload.Loader(dataset, batch_size)


def main(steps: int = 200) -> list[float]:
    torch.manual_seed(0)
    model = torch.nn.Conv2d(3, 3, 1)  # it has to learn to change nothing
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    losses = []
    with tempfile.TemporaryDirectory() as scratch:
        tensors, shards = Path(scratch, "tensors"), Path(scratch, "shards")
        make_tensors(tensors)
        pack(tensors, shards)
        with make_loader(shards, steps) as loader:
            for (batch,) in loader:
                loss = (model(batch) - batch).square().mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
    print(f"The loss fell from {losses[0]:.2g} to {losses[-1]:.2g} in {len(losses)} steps")
    return losses


if __name__ == "__main__":
    main()
