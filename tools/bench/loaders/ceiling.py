"""No loader: only the calls to the C kernel that wdsload makes, prepared beforehand."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch

from tools.bench.loaders import BATCH, SIDE
from wdsload import Dataset, kernel
from wdsload import transforms as T
from wdsload.kernel import find_entry_points
from wdsload.stream.work.cores import share_of_cores, stage_pool
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.op import Draws

_PREPARED = 30  # batches; an epoch goes round them


class Epochs:
    def __init__(self, source: str, workers: int) -> None:
        dataset = Dataset(source)
        self._steps = len(dataset) // BATCH
        samples = iter(dataset)
        self._batches = [
            _Batch([sample["jpg"] for sample in islice(samples, BATCH)], number)
            for number in range(min(_PREPARED, self._steps))
        ]

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        batches = (self._batches[step % len(self._batches)] for step in range(self._steps))
        with stage_pool(share_of_cores()) as pool:
            yield from pool.map(_Batch.fill, batches, ahead=2 * pool.size)


class _Batch:
    def __init__(self, jpegs: list[bytes], number: int) -> None:
        pixels = np.full((BATCH, SIDE, SIDE, 3), 0, np.uint8)
        self._images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
        self._jobs = []
        for row, (data, size) in enumerate(zip(jpegs, kernel.read_sizes(jpegs), strict=True)):
            if not isinstance(size, str):
                geometry, draws = Geometry(size), Draws(f"{number}/{row}".encode())
                T.RandomResizedCrop(SIDE).apply(geometry, draws)
                T.RandomHorizontalFlip().apply(geometry, draws)
                down, across = (axis.as_span() for axis in geometry.windows[0].axes)
                crop = kernel.Crop(pixels[row], down, across)
                self._jobs.append(kernel.Job(data, find_entry_points(data), [crop]))

    def fill(self) -> tuple[torch.Tensor, torch.Tensor]:
        """A photo that the kernel does not take costs nothing, which only raises the ceiling."""
        kernel.render(self._jobs)
        return self._images, torch.zeros(BATCH)
