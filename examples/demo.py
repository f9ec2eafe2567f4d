"""Packs a folder of photos, streams it, and trains a small network on it.

python examples/demo.py [FOLDER]

FOLDER holds one folder of images for each class. Without it, the demo draws its own.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import nn

import wdsload
from wdsload import transforms as T

SIZE = 32
NORMALIZE = T.Normalize(mean=(0.5, 0.5, 0.5), std=(0.25, 0.25, 0.25))


def draw_photos(folder: Path, each: int = 200) -> None:
    """Four shapes, in random colours, sizes and places."""
    rng = random.Random(0)
    for shape in ("cross", "disc", "square", "triangle"):
        (folder / shape).mkdir(parents=True)
        for number in range(each):
            dark, light = (tuple(rng.randrange(lo, lo + 110) for _ in "rgb") for lo in (0, 145))
            image = Image.new("RGB", (160, 120), dark)
            pen = ImageDraw.Draw(image)
            x, y, r = rng.randint(65, 95), rng.randint(50, 70), rng.randint(24, 42)
            if shape == "disc":
                pen.ellipse((x - r, y - r, x + r, y + r), light)
            elif shape == "cross":
                pen.line((x - r, y, x + r, y), light, r // 2)
                pen.line((x, y - r, x, y + r), light, r // 2)
            else:
                pen.regular_polygon((x, y, r), 4 if shape == "square" else 3, fill=light)
            image.save(folder / shape / f"{number}.jpg")


def network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


@torch.no_grad()
def accuracy(model: nn.Module, shards: Path, device: str) -> float:
    dataset = wdsload.Dataset(shards).transform(
        "jpg;png", T.Resize(SIZE), T.CenterCrop(SIZE), NORMALIZE
    )
    loader = wdsload.Loader(dataset.decode().to_tuple("jpg;png", "cls"), 64, device=device)
    model.eval()
    right = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in loader)
    return right / len(dataset)


def train(shards: Path, epochs: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ops = T.RandomResizedCrop(SIZE, scale=(0.6, 1)), T.RandomHorizontalFlip(), NORMALIZE
    dataset = (
        wdsload.Dataset(shards / "train", epoch_size=1280)
        .shuffle()
        .transform("jpg;png", *ops)
        .decode()
        .to_tuple("jpg;png", "cls")
    )
    if not dataset.classes:
        sys.exit("The demo needs one folder of images for each class.")
    loader = wdsload.Loader(dataset, batch_size=32, device=device)

    torch.manual_seed(0)
    torch.set_num_threads(1)  # the network is tiny; leave the cores to the loader
    model = network(len(dataset.classes)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, epochs * len(loader))
    for epoch in range(epochs):
        model.train()
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")
    paths = loader.stats()["paths"]
    print("Images decoded by:", ", ".join(f"{path} ({count:,})" for path, count in paths.items()))
    seen, unseen = (accuracy(model, shards / split, device) for split in ("train", "val"))
    chance = 1 / len(dataset.classes)
    print(f"Accuracy: {seen:.0%} on training data, {unseen:.0%} held out; chance is {chance:.0%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--epochs", type=int, default=8)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        photos, shards = args.folder or Path(scratch, "photos"), Path(scratch, "shards")
        if not args.folder:
            draw_photos(photos)
        print(f"Packing {photos}")
        wdsload.pack(photos, shards, split={"val": 0.2})
        train(shards, args.epochs)


if __name__ == "__main__":
    try:
        main()
    except wdsload.WdsloadError as error:
        sys.exit(str(error))
