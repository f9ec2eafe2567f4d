"""No loader: only the calls to simplejpeg and torch that wdsload makes, prepared beforehand."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch

from tools.bench.loaders import BATCH, SIDE
from wdsload import Dataset
from wdsload import transforms as T
from wdsload.codecs.images import MAX_PIXELS
from wdsload.codecs.jpeg.markers import read_header
from wdsload.stream.run.cores import share_of_cores, stage_pool
from wdsload.transforms import direct
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.op import Draws
from wdsload.transforms.rasters import JpegRaster
from wdsload.transforms.resample import as_batch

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
        self._calls, scratch = [], direct.Scratch()
        for row, data in enumerate(jpegs):
            if header := read_header(data):
                raster = JpegRaster(data, header, MAX_PIXELS)
                geometry, draws = Geometry(raster.shape), Draws(f"{number}/{row}".encode())
                T.RandomResizedCrop(SIDE).apply(geometry, draws)
                T.RandomHorizontalFlip().apply(geometry, draws)
                if call := direct.prepare(raster, geometry, as_batch(pixels[row]), scratch):
                    self._calls.append(call)

    def fill(self) -> tuple[torch.Tensor, torch.Tensor]:
        """A photo that the fast path does not take costs nothing, which only raises the ceiling."""
        for call in self._calls:
            call()
        return self._images, torch.zeros(BATCH)
