"""The photo workload with its batches on the GPU, in wdsload and in webdataset."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import simplejpeg
import torch
from torch.utils.data import DataLoader

from tools.bench.loaders import BATCH, SIDE, by_hand, ours, wds
from wdsload import Loader


def wdsload(source: str, workers: int, threads: int | None = None) -> Loader:
    dataset = ours.build(source).dataset
    return Loader(dataset, BATCH, num_workers=workers, threads=threads, device="cuda")


class Copied:
    """A DataLoader's batches, pinned by its own thread and copied without blocking."""

    def __init__(self, decoder: str, urls: list[str], workers: int) -> None:
        self._batches = getattr(wds, f"with_{decoder}")(urls, workers)
        self._batches._loader.pin_memory = True

    def __iter__(self) -> Iterator[Any]:
        for batch in self._batches:
            yield [tensor.cuda(non_blocking=True) for tensor in batch]
        torch.cuda.synchronize()


class NvJpeg:
    """torchvision's GPU decoder. Workers read the files and draw the crops."""

    def __init__(self, urls: list[str], workers: int) -> None:
        options = by_hand.loader_options(workers)
        samples = wds.samples(urls)
        self._loader: Iterable[Any] = DataLoader(samples, collate_fn=_undecoded, **options)

    def __iter__(self) -> Iterator[Any]:
        from torchvision.io import ImageReadMode, decode_jpeg

        for data, sizes, boxes, labels in self._loader:
            images = decode_jpeg(list(data.split(sizes)), ImageReadMode.RGB, device="cuda")
            crops = (
                torch.cat(
                    [
                        # On CUDA, antialiasing needs floats.
                        torch.nn.functional.interpolate(
                            image[None, :, top : top + rows, left : left + columns].float(),
                            (SIDE, SIDE),
                            mode="bilinear",
                            antialias=True,
                        )
                        for image, (top, left, rows, columns) in zip(images, boxes, strict=True)
                    ]
                )
                .round_()
                .byte()
            )
            flipped = len(crops) // 2  # the batch is in a random order
            crops[:flipped] = crops[:flipped].flip(-1)
            yield crops, labels.cuda(non_blocking=True)
        torch.cuda.synchronize()


def _undecoded(samples: list[dict[str, Any]]) -> tuple[Any, ...]:
    """One tensor for all the files, since each tensor costs a trip to the parent."""
    files = [sample["jpg"] for sample in samples]
    shapes = (simplejpeg.decode_jpeg_header(file)[:2] for file in files)
    return (
        torch.from_numpy(np.concatenate([np.frombuffer(file, np.uint8) for file in files])),
        list(map(len, files)),
        [by_hand._random_box(int(height), int(width)) for height, width in shapes],
        torch.tensor([int(sample["cls"]) for sample in samples]),
    )
