"""One crop of seven aligned 4K frames, which are mosaics of the photos."""

import io
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

import wdsload
from examples import aligned_4k_frames as example
from tools.bench import data
from tools.bench.harness import Row, Setup, at_least, compare, interleave, rate_of
from tools.photos import jpegs_in, photo
from wdsload.stream.work.cores import share_of_cores

_COPIES = 24  # of each scene in the shards, which make an epoch long enough to time


class Scenes(Dataset[Any]):
    """Opens and crops with Pillow. It calls no `convert`, which would copy each frame."""

    def __init__(self, folders: list[Path], crop: int) -> None:
        self.folders = folders
        flips = v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()
        self.augment = v2.Compose([v2.RandomCrop(crop), *flips, v2.PILToTensor()])

    def __len__(self) -> int:
        return len(self.folders)

    def __getitem__(self, index: int) -> Any:
        return self.augment([Image.open(self.folders[index] / name) for name in example.FRAMES])


def write_mosaic(photos: list[Image.Image], size: tuple[int, int], path: Path) -> None:
    """Random photos side by side, at their own sizes."""
    rng, mosaic, top = random.Random(f"{path.parent.name}/{path.name}"), Image.new("RGB", size), 0
    while top < mosaic.height:
        left, heights = 0, []
        while left < mosaic.width:
            tile = rng.choice(photos)
            mosaic.paste(tile, (left, top))
            left += tile.width
            heights.append(tile.height)
        top += min(heights)  # the next row covers the rest, and leaves no gap
    mosaic.save(path, quality=90)


def run(setup: Setup) -> list[Row]:
    count, shrink = setup.sized((4, 1), (1, 10))

    def make(folder: Path) -> None:
        files = (
            jpegs_in(setup.images) if setup.images else [io.BytesIO(photo(0, n)) for n in range(30)]
        )
        photos = [Image.open(file).convert("RGB") for file in files[:200]]
        for scene in range(count):
            (folder / f"scene{scene}").mkdir()
            for name in example.FRAMES:
                write_mosaic(
                    photos, (3840 // shrink, 2160 // shrink), folder / f"scene{scene}" / name
                )

    folder = setup.cached(data.photo_name(setup, "mosaics"), make)
    shards = setup.cached(
        f"{folder.name}-shards", lambda dest: wdsload.pack(f"{folder}/{{key}}/{{field}}.jpg", dest)
    )
    crop, workers = 512 // shrink, share_of_cores()
    scenes = Scenes(sorted(folder.iterdir()) * workers, crop)
    ours = example.make_loader([shards] * _COPIES, crop, ())
    plain = DataLoader(scenes, 2, shuffle=True, num_workers=workers, persistent_workers=True)
    turns = {"ours": rate_of(lambda: _count(ours)), "plain": rate_of(lambda: _count(plain))}
    rates = interleave(turns, setup.rounds)
    name = "Seven 4K frames, 512 px crop, against a plain Dataset"
    return [compare(name, rates["ours"], rates["plain"], "samples/s", at_least(20))]


def _count(loader: Iterable[Any]) -> int:
    return sum(len(batch[0]) for batch in loader)
