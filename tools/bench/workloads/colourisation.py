"""C: JPEG to Lab."""

from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

import wdsload
from examples import colourisation as example
from tools.bench.harness import Row, Setup, at_least, compare, interleave
from tools.bench.workloads.measuring import plain_loader, speed_of


class LabPhotos:
    def __init__(self, paths: list[Path], size: int) -> None:
        self.paths = paths
        self.augment = v2.Compose([v2.Resize((size, size)), v2.RandomHorizontalFlip()])
        self.rgb2lab = import_module("skimage.color").rgb2lab

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        with Image.open(self.paths[index]) as image:
            pixels = np.asarray(self.augment(image.convert("RGB")))
        lab = torch.from_numpy(self.rgb2lab(pixels).astype(np.float32)).permute(2, 0, 1)
        return lab[:1] / 50 - 1, lab[1:] / 110


def run(setup: Setup) -> list[Row]:
    count, size = setup.sized((1024, 256), (32, 32))

    def make(folder: Path) -> None:
        example.make_photos(folder / "photos", count, size)
        wdsload.pack(folder / "photos", folder / "shards")

    folder = setup.cached("colourisation", make)
    plain = plain_loader(LabPhotos(sorted(folder.glob("photos/*")), size), 16)
    with example.make_loader(folder / "shards", size) as ours:
        rates = interleave({"ours": speed_of(ours, 2), "plain": speed_of(plain)}, setup.rounds)
    return [compare("C. JPEG to Lab", rates["ours"], rates["plain"], "images/s", at_least(5))]
