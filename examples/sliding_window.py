"""Sliding-window validation: a model sees overlapping tiles, and whole volumes are scored.

    python -m examples.sliding_window

A tile's `__key__` names its volume, and its `__span__` has its start and end along each axis.
Without shuffle(), few volumes are unfinished at a time. Several ranks would share a volume's tiles,
so give each its own volumes: `Dataset(data, rank=0, world_size=1).subset(...)`, before parts().
"""

import tempfile
from collections import Counter, defaultdict

import numpy as np
import torch

import wdsload

TILE, STEP = (16, 16, 16), (12, 12, 12)


def made_up_scans(count):
    rng = np.random.default_rng(0)
    for number in range(count):
        image = rng.random(rng.integers(20, 48, 3), np.float32)
        yield {"__key__": f"scan{number}", "image.npy": image, "mask.npy": image > 0.9}


def make_loader(data, num_workers=0):
    tiles = wdsload.Dataset(data).parts(["image.npy", "mask.npy"], TILE, step=STEP)
    return wdsload.Loader(tiles.decode(), batch_size=8, num_workers=num_workers)


def volume_of(key):
    return key.rpartition("#")[0]


@torch.no_grad()
def whole_volumes(model, loader):
    """Each volume's key, scores and mask, as soon as all its tiles have come."""
    counts = Counter(map(volume_of, loader.dataset.columns["key"]))
    tiles = defaultdict(list)
    for batch in loader:
        values = batch["__span__"].tolist(), model(batch["image.npy"]), batch["mask.npy"]
        for key, *tile in zip(map(volume_of, batch["__key__"]), *values, strict=True):
            tiles[key].append(tile)
            if len(tiles[key]) == counts[key]:
                yield key, *stitched(tiles.pop(key))


def stitched(tiles):
    """Where tiles overlap, their scores are averaged."""
    shape = np.max([span for span, _, _ in tiles], axis=(0, 2)).tolist()
    total, count = torch.zeros(2, *shape, dtype=torch.float64)
    mask = torch.zeros(shape, dtype=torch.bool)
    for span, tile_scores, tile_mask in tiles:
        box = tuple(slice(start, end) for start, end in span)
        total[box] += tile_scores
        count[box] += 1
        mask[box] = tile_mask
    return (total / count).float(), mask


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
