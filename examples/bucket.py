"""Packs pictures straight to a bucket, and trains from it.

From a checkout, with no account: `python -m examples.bucket` starts a local bucket.
With your own bucket and the credentials you have: `python -m examples.bucket s3://bucket/prefix`.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import wdsload
from wdsload import transforms as T

COLOURS = {"blue": (60, 60, 190), "green": (60, 190, 60), "red": (190, 60, 60)}


def make_pictures(folder):
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (folder / name).mkdir(parents=True)
        for number in range(64):
            pixels = rng.normal(colour, 40, (48, 48, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{number}.jpg")


def train(url, options, cache_dir):
    dataset = (
        wdsload.Dataset(url, storage_options=options, cache_dir=cache_dir, cache_size="1GB")
        .shuffle()
        .transform("jpg", T.RandomResizedCrop(16), T.RandomHorizontalFlip())
        .decode()
        .to_tuple("jpg", "cls")
    )
    loader = wdsload.Loader(dataset, batch_size=32)
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, len(COLOURS)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for epoch in range(3):  # the first fills the cache; the others fetch no shard data
        right = 0
        for images, labels in loader:
            scores = model(images / 255 - 0.5)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores, labels).backward()
            optimizer.step()
            right += (scores.argmax(1) == labels).sum().item()
        accuracy = right / dataset.num_samples
        print(f"epoch {epoch}: accuracy {accuracy:.2f}")
    loader.close()
    return accuracy


def main(url=None):
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        options = None
        if url is None:
            from tools.bucket import Bucket

            bucket = stack.enter_context(Bucket())
            url, options = f"{bucket.url}/train", bucket.options
        make_pictures(scratch / "pictures")
        wdsload.pack(scratch / "pictures", url, shard_samples=64, storage_options=options)
        return train(url, options, scratch / "cache")


if __name__ == "__main__":
    main(*sys.argv[1:])
