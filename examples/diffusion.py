"""Diffusion-style fine-tuning on two weighted sets of pictures, in buckets by aspect ratio.

    python -m examples.diffusion
    torchrun --nproc-per-node 2 -m examples.diffusion

A few pictures of a subject make up a quarter of each epoch, and general ones the rest. Kill it at
any point and run it again, on any number of ranks: it goes on from its last checkpoint.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import wdsload
from examples import train_loop
from wdsload import transforms as T

SIZES = [(16, 16), (12, 20), (20, 12)]  # height and width, of about one area
SETS = {"general": 120, "subject": 10}  # made-up pictures in each


def made_up_pictures(name, count):
    rng = np.random.default_rng(count)
    for number in range(count):
        height, width = rng.integers(24, 64, 2)
        pixels = rng.normal(rng.uniform(60, 200, 3), 10, (height, width, 3)).clip(0, 255)
        yield {"__key__": f"{name}/{number}", "jpg": pixels.astype(np.uint8)}


def make_loader(folders, weights, epoch_size, batch_size):
    sets = [wdsload.Dataset(folder).shuffle() for folder in folders]
    ops = T.RandomHorizontalFlip(), T.Normalize([0.5] * 3, [0.5] * 3)
    pictures = wdsload.mix(sets, weights, epoch_size=epoch_size)
    return wdsload.Loader(pictures.bucketed("jpg", SIZES, batch_size, *ops))


def loss_of(net, batch):
    """Flow matching. To condition as SDXL does, use `original_size` and `crop_offset` too."""
    images = batch["jpg"]
    noise, time = torch.randn_like(images), torch.rand(len(images), 1, 1, 1)
    noisy = (1 - time) * images + time * noise
    return F.mse_loss(net(torch.cat([noisy, time.expand_as(noisy[:, :1])], 1)), noise - images)


def main(argv=None):
    parser = train_loop.parser("diffusion")
    parser.add_argument("--data", nargs="+", help="datasets with the field jpg")
    parser.add_argument("--weights", nargs="+", type=float, default=[3, 1], help="one for each")
    parser.add_argument("--epoch-size", type=int, default=200, help="pictures, over all ranks")
    parser.add_argument("--batch-size", type=int, default=8, help="on each rank")
    args = parser.parse_args(argv)
    folders = args.data or [
        train_loop.pack_once(made_up_pictures(name, count), args.out / name)
        for name, count in SETS.items()
    ]
    loader = make_loader(folders, args.weights, args.epoch_size, args.batch_size)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(4, 16, 3, padding=1), nn.SiLU(), nn.Conv2d(16, 3, 3, padding=1))
    return train_loop.train(net, loader, loss_of, args, lr=0.01)


if __name__ == "__main__":
    main()
