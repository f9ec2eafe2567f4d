"""D: one crop of seven aligned 4K frames."""

import shutil
from pathlib import Path
from typing import Any

from PIL import Image
from torchvision.transforms import v2

from examples import aligned_4k_frames as example
from tools.bench.harness import Row, Setup, at_least, compare, interleave, skipped
from tools.bench.workloads.measuring import plain_loader, speed_of
from wdsload.stream.run.cores import share_of_cores

_COPIES = 8  # of each scene in the shards, which make an epoch long enough to time


class Scenes:
    def __init__(
        self, folders: list[Path], crop: int, shorter_sides: tuple[int, ...], convert: bool = True
    ) -> None:
        """`convert` opens images as torchvision's ImageFolder does, which copies each."""
        self.folders, self.convert = folders, convert
        resize = [v2.RandomShortestSize(list(shorter_sides))] if shorter_sides else []
        flips = v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()
        # torch resizes uint8 faster than Pillow does, but a plain crop is best taken first.
        to_tensor = v2.PILToTensor()
        steps = [to_tensor, *resize, v2.RandomCrop(crop)] if resize else [v2.RandomCrop(crop)]
        self.augment = v2.Compose([*steps, *flips, to_tensor, v2.ToPureTensor()])

    def __len__(self) -> int:
        return len(self.folders)

    def __getitem__(self, index: int) -> Any:
        frames = (Image.open(self.folders[index] / name) for name in example.FRAMES)
        return self.augment([frame.convert("RGB") if self.convert else frame for frame in frames])


def run(setup: Setup) -> list[Row]:
    if not shutil.which("jpegtran"):
        return [skipped("D. Seven 4K frames", "needs jpegtran")]
    count, shrink = setup.sized((4, 1), (1, 10))

    def make(folder: Path) -> None:
        example.make_scenes(folder / "scenes", count, 3840 // shrink, 2160 // shrink)
        example.pack(folder / "scenes", folder / "tiled")
        example.pack(folder / "scenes", folder / "untiled", tile=False)

    folder = setup.cached("frames", make)
    scenes = sorted(folder.glob("scenes/*")) * share_of_cores()
    crop, sides = 512 // shrink, tuple(side // shrink for side in example.SHORTER_SIDES)

    def ours(shards: str, shorter_sides: tuple[int, ...]) -> Any:
        return example.make_loader([folder / shards] * _COPIES, crop, shorter_sides)

    contenders = {
        "tiled": speed_of(ours("tiled", ()), 3),
        "untiled": speed_of(ours("untiled", ())),
        "plain": speed_of(plain_loader(Scenes(scenes, crop, ()), 2)),
        "lean": speed_of(plain_loader(Scenes(scenes, crop, (), convert=False), 2)),
        "resized": speed_of(ours("tiled", sides)),
        "plain resized": speed_of(plain_loader(Scenes(scenes, crop, sides), 2)),
    }
    rates = interleave(contenders, setup.rounds)
    return [
        compare(f"D. Seven 4K frames, {what}", rates[a], rates[b], "samples/s", target)
        for what, a, b, target in (
            ("512 px crop, tiled", "tiled", "plain", at_least(20)),
            ("512 px crop, tiled, beside Pillow without convert()", "tiled", "lean", None),
            ("512 px crop, untiled", "untiled", "plain", at_least(3.5)),
            ("resized to about 1080, tiled", "resized", "plain resized", at_least(12)),
        )
    ]
