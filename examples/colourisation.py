"""Colourisation: lightness as the input, and the two colour channels of Lab as the target.

scikit-image's rgb2lab on each sample takes nearly all of a loader's time. Here whole batches are
converted in float32, and the Loader, not a worker, moves them to the GPU.
Run: `python examples/colourisation.py`
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import wdsload
from wdsload import transforms as T

_LEVELS = torch.arange(256) / 255
_LINEAR = torch.where(_LEVELS > 0.04045, ((_LEVELS + 0.055) / 1.055) ** 2.4, _LEVELS / 12.92)
_TO_XYZ = torch.tensor(  # sRGB's primaries, as shares of the D65 white
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
) / torch.tensor([[0.95047], [1.0], [1.08883]])
_TO_LAB = torch.tensor([[0.0, 116, 0], [500, -500, 0], [0, 200, -200]])
_KNEE = 6 / 29


def rgb_to_lab(images: torch.Tensor) -> torch.Tensor:
    """uint8 sRGB, N x 3 x H x W, to float32 CIE Lab of the same shape."""
    lab = torch.from_numpy(np.empty(images.shape, np.float32))  # NumPy asks for huge pages
    for image, out in zip(images, lab.flatten(2), strict=True):  # one image fits the CPU's cache
        levels = image.to(torch.int32, memory_format=torch.contiguous_format).reshape(-1)
        linear = _LINEAR.index_select(0, levels).view(3, -1)
        xyz = torch.mm(_TO_XYZ, linear, out=out)
        root = torch.clamp(xyz, min=_KNEE**3, out=linear).log2_().mul_(1 / 3).exp2_()  # ** (1 / 3)
        # Below the knee, the curve goes on as its tangent, which is the lower of the two there.
        torch.minimum(root, xyz.mul_(1 / (3 * _KNEE**2)).add_(4 / 29), out=root)
        torch.mm(_TO_LAB, root, out=out)[0].sub_(16)
    return lab


def lightness_and_colour(batch: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """Both scaled to about -1..1."""
    lab = rgb_to_lab(batch["jpg"])
    return lab[:, :1].mul_(1 / 50).sub_(1), lab[:, 1:].mul_(1 / 110)


def make_photos(folder: Path, count: int, size: int = 256) -> None:
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number in range(count):
        patches = Image.fromarray(rng.integers(0, 240, (8, 8, 3), np.uint8))
        grain = rng.integers(0, 16, (size, size, 1), np.uint8)
        pixels = np.asarray(patches.resize((size, size), Image.Resampling.BILINEAR)) + grain
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=90)


def make_loader(shards: Path, size: int = 256, device: str | None = None) -> wdsload.Loader:
    dataset = (
        wdsload.Dataset(shards)
        .shuffle()
        .transform("jpg", T.Resize((size, size)), T.RandomHorizontalFlip())
        .batched(16)
        .map(lightness_and_colour)
    )
    return wdsload.Loader(dataset, device=device)


def main(count: int = 256, size: int = 256) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with tempfile.TemporaryDirectory() as scratch:
        photos, shards = Path(scratch, "photos"), Path(scratch, "shards")
        make_photos(photos, count, size)
        wdsload.pack(photos, shards)
        with make_loader(shards, size, device) as loader:
            for lightness, colour in loader:
                shapes = f"{tuple(lightness.shape)} and {tuple(colour.shape)} on {colour.device}"
            print(f"{len(loader)} batches of {shapes}")


if __name__ == "__main__":
    main()
