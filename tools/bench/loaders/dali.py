"""NVIDIA DALI on the CPU. It reads the tar shards as they are, and decodes only near the crop."""

from collections.abc import Iterator
from typing import Any

import torch
from nvidia.dali import Pipeline, fn, types
from torch.utils.dlpack import from_dlpack

from tools.bench.loaders import BATCH, BUFFER, SIDE


class Epochs:
    def __init__(self, urls: list[str], workers: int) -> None:
        self._pipeline = Pipeline(batch_size=BATCH, num_threads=workers, device_id=None, seed=0)
        with self._pipeline:
            jpeg, label = fn.readers.webdataset(
                paths=urls,
                ext=["jpg", "cls"],
                random_shuffle=True,
                initial_fill=BUFFER,
                name="tars",
            )
            image = fn.decoders.image_random_crop(
                jpeg, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3], num_attempts=10
            )
            # A region that runs backwards flips within the resize, which spares a pass.
            flip = fn.cast(fn.random.coin_flip(), dtype=types.FLOAT)
            image = fn.resize(
                image,
                size=[SIDE, SIDE],
                interp_type=types.INTERP_LINEAR,
                antialias=True,
                roi_start=fn.stack(0 * flip, flip),
                roi_end=fn.stack(0 * flip + 1, 1 - flip),
                roi_relative=True,
            )
            self._pipeline.set_outputs(image, label)
        self._pipeline.build()

    def __iter__(self) -> Iterator[Any]:
        for _ in range(self._pipeline.epoch_size("tars") // BATCH):
            images, texts = self._pipeline.run()
            labels = [int(texts.at(row).tobytes()) for row in range(BATCH)]
            yield from_dlpack(images.as_tensor()).permute(0, 3, 1, 2), torch.tensor(labels)
