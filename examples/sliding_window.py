"""Sliding-window validation: a model sees overlapping tiles, and whole volumes are scored.

    python -m examples.sliding_window

A tile's `__key__` names its volume, and its `__span__` says where it lies there. Without shuffle(),
a volume's tiles come one after another, so only one volume is in memory. That holds for one rank:
for several, give each its own volumes with subset(), and Dataset(..., rank=0, world_size=1).
"""

import tempfile
from itertools import groupby

import numpy as np
import torch

import wdsload

TILE, STEP = (16, 16, 16), (12, 12, 12)


def made_up_scans(count):
    rng = np.random.default_rng(0)
    for number in range(count):
        image = rng.random(rng.integers(20, 48, 3), np.float32)
        yield {"__key__": f"scan{number}", "image.npy": image, "mask.npy": image > 0.9}


def make_loader(data):
    tiles = wdsload.Dataset(data).parts(["image.npy", "mask.npy"], TILE, step=STEP)
    return wdsload.Loader(tiles.decode(), batch_size=8)


@torch.no_grad()
def scored_tiles(model, loader):
    for batch in loader:
        volumes = [key.rpartition("#")[0] for key in batch["__key__"]]
        scores = model(batch["image.npy"])
        yield from zip(volumes, batch["__span__"], scores, batch["mask.npy"], strict=True)


def whole_volumes(model, loader):
    """Each volume's key, scores and mask. Where tiles overlap, their scores are averaged."""
    for key, tiles in groupby(scored_tiles(model, loader), lambda tile: tile[0]):
        _, spans, scores, masks = zip(*tiles, strict=True)
        shape = np.array(spans)[:, :, 1].max(0).tolist()  # a span is a start and an end an axis
        total, count = torch.zeros(2, *shape, dtype=torch.float64)
        mask = torch.zeros(shape, dtype=torch.bool)
        for span, tile_scores, tile_mask in zip(spans, scores, masks, strict=True):
            box = tuple(slice(start, end) for start, end in span)
            total[box] += tile_scores
            count[box] += 1
            mask[box] = tile_mask
        yield key, (total / count).float(), mask


def model(tiles):
    """Stands in for a network. It finds a little too much."""
    return tiles - 0.88


def main():
    with tempfile.TemporaryDirectory() as data:
        wdsload.pack(made_up_scans(3), data)
        for key, scores, mask in whole_volumes(model, make_loader(data)):
            found = scores > 0
            dice = 2 * (found & mask).sum() / (found.sum() + mask.sum())
            print(f"{key} {tuple(mask.shape)}: Dice {dice:.3f}")


if __name__ == "__main__":
    main()
