"""How far transform()'s pixels are from Pillow's, in levels of 255, on each path."""

import io
import os
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image
from torchvision.transforms import v2

import wdsload
from tools.bench import data
from tools.bench.harness import Row, Setup, Target, at_most


def run(setup: Setup) -> list[Row]:
    def pack(folder: Path) -> None:
        files = data.labelled(data.photo_files(setup))[: setup.sized(300, 6)]
        wdsload.pack(({"jpg": path.read_bytes()} for path, _ in files), folder)

    def ours(switch: str, *ops: Any) -> list[Any]:
        with mock.patch.dict(os.environ, WDSLOAD_KERNEL=switch):
            return [sample["jpg"] for sample in dataset.transform("jpg", *ops)]

    dataset = wdsload.Dataset(setup.cached(data.photo_name(setup, "pixel-error"), pack))
    photos = [Image.open(io.BytesIO(sample["jpg"])).convert("RGB") for sample in dataset]
    rows = []
    for mode in v2.InterpolationMode.BILINEAR, v2.InterpolationMode.BICUBIC:
        ops = v2.Resize(256, mode), v2.CenterCrop(224)
        expected = list(map(v2.Compose([*ops, v2.PILToTensor()]), photos))
        for path, switch in ("kernel", "auto"), ("simplejpeg", "off"):
            name = f"Resize 256 and crop 224, {mode.value}, {path}, against Pillow"
            rows.append(_row(name, ours(switch, *ops), expected, at_most(2)))
    return rows


def _row(name: str, ours: list[Any], theirs: list[Any], target: Target | None = None) -> Row:
    errors = [(a.short() - b).abs().numpy() for a, b in zip(ours, theirs, strict=True)]
    means = [error.mean() for error in errors]
    detail = f"largest; mean {np.mean(means):.2f}, and {max(means):.2f} on the worst photo"
    return Row(name, [float(max(error.max() for error in errors))], "levels", target, detail)
