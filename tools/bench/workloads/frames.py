"""D: one crop of seven aligned 4K frames, which are mosaics of the photos."""

import io
import random
from pathlib import Path
from typing import Any

from PIL import Image
from torchvision.transforms import v2

import wdsload
from examples import aligned_4k_frames as example
from tools.bench import data
from tools.bench.harness import Row, Setup, at_least, compare, interleave
from tools.bench.workloads.measuring import plain_loader, speed_of
from tools.photos import jpegs_in, photo
from wdsload.stream.work.cores import share_of_cores

_COPIES = 8  # of each scene in the shards, which make an epoch long enough to time


class Scenes:
    """Opens and crops with Pillow. It calls no `convert`, which would copy each frame."""

    def __init__(self, folders: list[Path], crop: int, shorter_sides: tuple[int, ...]) -> None:
        self.folders = folders
        resize = [v2.RandomShortestSize(list(shorter_sides))] if shorter_sides else []
        flips = v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()
        # torch resizes uint8 faster than Pillow does, but a plain crop is best taken first.
        to_tensor = v2.PILToTensor()
        steps = [to_tensor, *resize, v2.RandomCrop(crop)] if resize else [v2.RandomCrop(crop)]
        self.augment = v2.Compose([*steps, *flips, to_tensor, v2.ToPureTensor()])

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
    packings = {"untouched": {}, "no entry points": {"entry_points": False}}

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
    scenes = sorted(folder.iterdir()) * share_of_cores()
    crop, sides = 512 // shrink, tuple(side // shrink for side in example.SHORTER_SIDES)

    def ours(packing: str, shorter_sides: tuple[int, ...] = (), epochs: int = 1) -> Any:
        options: dict[str, Any] = packings[packing]
        shards = setup.cached(
            f"{folder.name}-{packing.replace(' ', '-')}",
            lambda dest: wdsload.pack(f"{folder}/{{key}}/{{field}}.jpg", dest, **options),
        )
        return speed_of(example.make_loader([shards] * _COPIES, crop, shorter_sides), epochs)

    contenders = {
        name: ours(name, epochs=1 if name == "no entry points" else 3) for name in packings
    }
    contenders |= {
        "plain": speed_of(plain_loader(Scenes(scenes, crop, ()), 2)),
        "resized": ours("untouched", sides),
        "plain resized": speed_of(plain_loader(Scenes(scenes, crop, sides), 2)),
    }
    rates = interleave(contenders, setup.rounds)
    return [
        compare(f"D. Seven 4K frames, {what}", rates[a], rates[b], "samples/s", target)
        for what, a, b, target in (
            ("512 px crop", "untouched", "plain", at_least(20)),
            ("512 px crop, no entry points", "no entry points", "plain", at_least(3.5)),
            ("resized to about 1080", "resized", "plain resized", at_least(12)),
        )
    ]
