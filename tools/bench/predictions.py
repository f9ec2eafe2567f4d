"""How often a pretrained model gives the same class for our pixels as for Pillow's.

It needs real photos, and downloads timm's resnet18.a1_in1k from the Hugging Face Hub.
"""

import io
import os
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import timm
import torch
from PIL import Image
from torchvision.transforms import v2

import wdsload
from tools.bench import data
from tools.bench.harness import Row, Setup, at_least, skipped
from tools.photos import jpegs_in
from wdsload import transforms as T

_MODEL = "resnet18.a1_in1k"
_SIZES = ((256, 224), (168, 160))
_PATHS = {"on": "", "off": ", with no C kernel"}


def run(setup: Setup) -> list[Row]:
    if not setup.images:
        return [skipped("Predictions equal to Pillow's", "needs --images", at_least(99))]
    count, paths = setup.sized(500, 10), jpegs_in(setup.images)
    shards = setup.cached(
        data.photo_name(setup, "crops"),
        lambda folder: wdsload.pack(_photos_and_crops(paths, count), folder),
    )
    model, dataset = timm.create_model(_MODEL, pretrained=True).eval(), wdsload.Dataset(shards)
    rows = []
    for resize, crop in _SIZES:
        usual = v2.Compose([v2.Resize(resize), v2.CenterCrop(crop), v2.PILToTensor()])
        opened = (Image.open(io.BytesIO(sample["jpg"])).convert("RGB") for sample in dataset)
        expected = _classes(model, map(usual, opened))
        for setting, note in _PATHS.items():
            with patch.dict(os.environ, WDSLOAD_KERNEL=setting):
                ours = dataset.transform("jpg", T.Resize(resize), T.CenterCrop(crop))
                same = int((_classes(model, (sample["jpg"] for sample in ours)) == expected).sum())
            name = f"Predictions equal to Pillow's, at {resize}/{crop}{note}"
            rows.append(Row(name, [100 * same / count], "%", at_least(99), f"{same} of {count}"))
    return rows


def _photos_and_crops(paths: list[Path], count: int) -> Iterator[dict[str, bytes]]:
    """The photos as they are, and then, if they are too few, large crops of them."""
    rng = random.Random(0)
    yield from ({"jpg": path.read_bytes()} for path in paths[:count])
    for number in range(count - len(paths)):
        image = Image.open(paths[number % len(paths)]).convert("RGB")
        left, top, right, bottom = (rng.randint(0, side // 10) for side in image.size * 2)
        file = io.BytesIO()
        box = left, top, image.width - right, image.height - bottom
        image.crop(box).save(file, "JPEG", quality=95, subsampling=rng.choice([0, 2]))
        yield {"jpg": file.getvalue()}


@torch.inference_mode()
def _classes(model: Any, images: Iterable[torch.Tensor]) -> torch.Tensor:
    normalize = v2.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    batches = torch.split(torch.stack(list(images)), 20)
    channels_last = (batch.contiguous(memory_format=torch.channels_last) for batch in batches)
    return torch.cat([model(normalize(batch / 255)).argmax(1) for batch in channels_last])
