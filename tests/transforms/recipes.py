"""Loaders for whole recipes. Run as a module, it saves their states part way, and hangs."""

import json
import sys
import threading

import torch
from timm.data import create_transform
from torchvision.transforms import v2
from xxhash import xxh3_64_hexdigest

from tools.bench.recipe_loaders import views_of
from wdsload import Dataset, Loader
from wdsload import transforms as T

STEPS = 2  # before the kill


def loaders(source, **options):
    photos = Dataset(source).shuffle()
    simclr = views_of("SimCLR", v2, v2.GaussianBlur(23))["pair"][1]
    timm = create_transform(32, True, auto_augment="rand-m9-mstd0.5", re_prob=0.5, re_mode="pixel")
    foreign = v2.RandomCrop(40), v2.RandomRotation(30), v2.RandomPhotometricDistort(), v2.ToImage()
    datasets = {
        name: photos.views("jpg", **views_of(name, T, T.GaussianBlur(23)))
        for name in ("SimCLR", "DINO")
    }
    datasets |= {
        "DeiT": photos.transform("jpg", *views_of("DeiT", T, None)["image"][1]),
        "SimCLR's Compose": photos.views("jpg", pair=(2, [v2.Compose(simclr)])),
        "timm": photos.transform("jpg", timm),
        "with no equal": photos.transform("jpg", v2.Compose(foreign)),
    }
    return {name: Loader(dataset, 4, **options) for name, dataset in datasets.items()}


def digest(batch):
    values = [v for value in batch.values() for v in (value if type(value) is list else [value])]
    images = [value for value in values if isinstance(value, torch.Tensor) and value.dim() == 4]
    assert images
    return [xxh3_64_hexdigest(image.contiguous().numpy()) for image in images]


if __name__ == "__main__":
    report = {}
    for name, loader in loaders(sys.argv[1], threads=2).items():
        batches = iter(loader)
        report[name] = [digest(next(batches)) for _ in range(STEPS)], loader.state_dict()
    print(json.dumps(report), flush=True)
    threading.Event().wait()
