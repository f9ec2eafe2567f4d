"""What the training examples share: their options, a few made-up pictures and a tiny model."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from PIL import Image

import wdsload
from wdsload import transforms as T

SIDE = 16
COLOURS = {"blue": (60, 60, 190), "green": (60, 190, 60), "red": (190, 60, 60)}


def parser(name):
    parser = argparse.ArgumentParser(name)
    parser.add_argument("--data", help="holds train/ and val/, packed from class folders of JPEGs")
    parser.add_argument("--out", type=Path, default=Path("runs", name), help="for checkpoints")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=8, help="on each rank")
    parser.add_argument("--save-every", type=int, default=5, help="steps")
    return parser


def parse(parser, argv):
    args = parser.parse_args(argv)
    args.out.mkdir(parents=True, exist_ok=True)
    args.data = args.data or make_data(args.out / "data")
    return args


def make_data(folder):
    rng = np.random.default_rng(0)
    with FileLock(f"{folder}.lock"):  # the first rank to come does the work
        for split, per_class in {"train": 43, "val": 11}.items():
            if (folder / split / "shardindex.json").exists():
                continue
            with tempfile.TemporaryDirectory() as pictures:
                for name, colour in COLOURS.items():
                    Path(pictures, name).mkdir()
                    for number in range(per_class):
                        pixels = rng.normal(colour, 40, (32, 32, 3)).clip(0, 255).astype(np.uint8)
                        Image.fromarray(pixels).save(Path(pictures, name, f"{number}.jpg"))
                wdsload.pack(pictures, folder / split, shard_samples=50, overwrite=True)
    return folder


def for_training(dataset):
    return dataset.transform("jpg", T.RandomResizedCrop(SIDE), T.RandomHorizontalFlip()).decode()


def for_validation(dataset):
    return dataset.transform("jpg", T.Resize(SIDE), T.CenterCrop(SIDE)).decode()


class Net(torch.nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.linear = torch.nn.Linear(3 * SIDE * SIDE, classes)

    def forward(self, images):
        return self.linear(images.flatten(1) / 255 - 0.5)
