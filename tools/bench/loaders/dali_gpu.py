"""NVIDIA DALI with its GPU decoder, set up as in its ResNet example."""

from collections.abc import Iterator
from typing import Any

import torch
from nvidia.dali import Pipeline, fn, types
from nvidia.dali.plugin.pytorch import feed_ndarray

from tools.bench.loaders import BATCH, BUFFER, SIDE


class Epochs:
    def __init__(self, urls: list[str], workers: int) -> None:
        self._pipeline = Pipeline(batch_size=BATCH, num_threads=workers, device_id=0, seed=0)
        with self._pipeline:
            jpeg, label = fn.readers.webdataset(
                paths=urls,
                ext=["jpg", "cls"],
                random_shuffle=True,
                initial_fill=BUFFER,
                name="tars",
            )
            image = fn.decoders.image_random_crop(
                jpeg,
                device="mixed",
                random_area=[0.08, 1],
                random_aspect_ratio=[3 / 4, 4 / 3],
                num_attempts=10,
            )
            image = fn.resize(
                image, size=[SIDE, SIDE], interp_type=types.INTERP_LINEAR, antialias=True
            )
            self._pipeline.set_outputs(fn.flip(image, horizontal=fn.random.coin_flip()), label)
        self._pipeline.build()

    def __iter__(self) -> Iterator[Any]:
        for _ in range(self._pipeline.epoch_size("tars") // BATCH):
            images, texts = self._pipeline.run()
            batch = torch.empty((BATCH, SIDE, SIDE, 3), dtype=torch.uint8, device="cuda")
            feed_ndarray(images.as_tensor(), batch, cuda_stream=torch.cuda.current_stream())
            labels = [int(texts.at(row).tobytes()) for row in range(BATCH)]
            yield batch.permute(0, 3, 1, 2), torch.tensor(labels).cuda(non_blocking=True)
        torch.cuda.synchronize()
