"""What an expert writes into a loader that leaves decoding to its user: simplejpeg and torch."""

import math
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import simplejpeg
import torch

from tools.bench.loaders import BATCH, SIDE


def augment(jpeg: bytes) -> torch.Tensor:
    """Random resized crop and flip, as H x W x C, which stacks with a plain copy."""
    height, width, *_ = simplejpeg.decode_jpeg_header(jpeg)
    top, left, rows, columns = _random_box(int(height), int(width))
    scale = next((n for n in (8, 4, 2) if min(rows, columns) >= n * SIDE), 1)
    pixels = simplejpeg.decode_jpeg(
        jpeg, min_height=-(-int(height) // scale), min_width=-(-int(width) // scale)
    )
    crop = pixels[top // scale : (top + rows) // scale, left // scale : (left + columns) // scale]
    # Made 4-D before the permutation, or torch misses its fast channels-last kernels.
    image = torch.from_numpy(np.ascontiguousarray(crop)).view(1, *crop.shape).permute(0, 3, 1, 2)
    image = torch.nn.functional.interpolate(image, (SIDE, SIDE), mode="bilinear", antialias=True)
    if random.random() < 0.5:
        image = image.flip(-1)
    return image.permute(0, 2, 3, 1)[0]


def labelled(sample: dict[str, Any]) -> tuple[torch.Tensor, int]:
    return augment(sample["jpg"]), int(sample["cls"])


def loader_options(workers: int) -> dict[str, Any]:
    return {"batch_size": BATCH, "num_workers": workers, "persistent_workers": workers > 0}


class ChannelsFirst:
    """Views each N x H x W x C batch as N x C x H x W, which costs nothing."""

    def __init__(self, loader: Iterable[Any]) -> None:
        self._loader = loader

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for images, labels in self._loader:
            yield images.permute(0, 3, 1, 2), labels


def _random_box(height: int, width: int) -> tuple[int, int, int, int]:
    for _ in range(10):
        area = height * width * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            return (
                random.randint(0, height - rows),
                random.randint(0, width - columns),
                rows,
                columns,
            )
    rows, columns = min(height, round(width * 4 / 3)), min(width, round(height * 4 / 3))
    return (height - rows) // 2, (width - columns) // 2, rows, columns
