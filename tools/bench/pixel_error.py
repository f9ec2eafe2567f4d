"""How far transform()'s pixels are from Pillow's, in levels of 255, on each path."""

import io
import os
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image
from torchvision.transforms import v2

import wdsload
from tools.bench import data
from tools.bench.harness import Row, Setup, at_most
from wdsload import transforms as T

# A small size makes most photos shrink enough to be scaled in the DCT, where that is allowed.
_SIZES = {"resize 256, crop 224": (256, 224), "resize 64, crop 56": (64, 56)}
_PATHS = {
    "kernel": ("auto", False),
    "simplejpeg, exact": ("off", True),
    "simplejpeg": ("off", False),
}


def run(setup: Setup) -> list[Row]:
    def pack(folder: Path) -> None:
        files = data.labelled(data.photo_files(setup))[: setup.sized(300, 6)]
        wdsload.pack(({"jpg": path.read_bytes()} for path, _ in files), folder)

    dataset = wdsload.Dataset(setup.cached(data.photo_name(setup, "pixel-error"), pack))
    photos = [Image.open(io.BytesIO(sample["jpg"])).convert("RGB") for sample in dataset]
    rows = []
    for case, (size, crop) in _SIZES.items():
        for mode in v2.InterpolationMode.BILINEAR, v2.InterpolationMode.BICUBIC:
            reference = v2.Compose([v2.Resize(size, mode), v2.CenterCrop(crop), v2.PILToTensor()])
            expected = [reference(photo).numpy().astype(np.int16) for photo in photos]
            for path, (switch, exact) in _PATHS.items():
                with mock.patch.dict(os.environ, WDSLOAD_KERNEL=switch):
                    ours = dataset.transform(
                        "jpg", T.Resize(size, mode), T.CenterCrop(crop), exact=exact
                    )
                    pairs = zip(ours, expected, strict=True)
                    errors = [np.abs(sample["jpg"].numpy() - pixels) for sample, pixels in pairs]
                means = [error.mean() for error in errors]
                rows.append(
                    Row(
                        f"Largest difference: {case}, {mode.value}, {path}",
                        [float(max(error.max() for error in errors))],
                        "levels",
                        None if path == "simplejpeg" else at_most(2),
                        f"mean {np.mean(means):.2f}; mean of the worst photo {max(means):.2f}",
                    )
                )
    return rows
