"""64^3 patches from pickled 3D volumes and their masks.

Unpickling reads 30 MB to use 1 MB. Packed as .npy, a volume is cropped where it lies, and one
read gives many patches. Run: `python examples/volume_patches.py`
"""

import pickle
import tempfile
from pathlib import Path

import numpy as np

import wdsload
from wdsload import transforms as T

SHAPE = (160, 192, 192)


def make_volumes(folder: Path, count: int, shape: tuple[int, ...] = SHAPE) -> None:
    folder.mkdir(parents=True)
    for number in range(count):
        image = np.random.default_rng(number).random(shape, np.float32)
        case = {"image": image, "mask": (image > 0.9).astype(np.uint8)}
        (folder / f"case{number}.pkl").write_bytes(pickle.dumps(case, protocol=5))


def pack(volumes: Path, shards: Path) -> None:
    wdsload.pack(volumes, shards, allow_pickle=True)  # gives the fields image.npy and mask.npy


def streamed(shards: Path, size: int = 64) -> wdsload.Loader:
    """Tiles that cover each volume. The shuffle buffer spreads them over several batches."""
    dataset = (
        wdsload.Dataset(shards)
        .parts(["image.npy", "mask.npy"], (size, size, size))
        .shuffle()
        .decode()
        .to_tuple("image.npy", "mask.npy")
    )
    return wdsload.Loader(dataset, batch_size=4)


def around_the_foreground(shards: Path, size: int = 64) -> wdsload.Loader:
    """16 patches a volume, at new places in each epoch. A third are centred on the mask."""
    crop = T.RandomForegroundCrop((size, size, size), p=1 / 3)
    flips = [T.RandomHorizontalFlip(axis=axis) for axis in (-3, -2, -1)]
    dataset = wdsload.Dataset(shards).shuffle().echo(16)
    dataset = dataset.transform("image.npy", crop, *flips, masks="mask.npy")
    return wdsload.Loader(dataset.to_tuple("image.npy", "mask.npy"), batch_size=4)


def mapped(shards: Path, size: int = 64) -> wdsload.MapDataset:
    """For a local SSD and torch's DataLoader. A volume is checked once, then memory-mapped."""
    return (
        wdsload.MapDataset(shards)
        .transform("image.npy", T.RandomCrop((size, size, size)), masks="mask.npy")
        .to_tuple("image.npy", "mask.npy")
    )


def main(count: int = 8, shape: tuple[int, ...] = SHAPE, size: int = 64) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        volumes, shards = Path(scratch, "volumes"), Path(scratch, "shards")
        make_volumes(volumes, count, shape)
        pack(volumes, shards)
        with streamed(shards, size) as loader:
            patches = sum(len(images) for images, _masks in loader)
        print(f"{patches} patches from {count} volumes, each read once")
        with around_the_foreground(shards, size) as loader:
            share = np.mean([bool(mask.any()) for _images, masks in loader for mask in masks])
        print(f"With a preference for the foreground, {share:.0%} of the patches hold some")
        print(f"One patch by position: {mapped(shards, size)[0][0].shape}")


if __name__ == "__main__":
    main()
