"""Seeded JPEG files that cost about as much to decode as ImageNet's: `python -m tools.photos DIR`.

They look like coloured clouds. What matters is their sizes, subsampling and entropy.
"""

import argparse
import io
from itertools import cycle
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

CLASSES = 10
_DISTINCT = 200
_SHARE_OF_SIZE = {
    (500, 375): 0.52,
    (500, 333): 0.22,
    (375, 500): 0.08,
    (333, 500): 0.07,
    (500, 500): 0.03,
    (640, 480): 0.02,
    (1024, 768): 0.01,
    (320, 240): 0.03,
    (160, 120): 0.02,
}


def photo(seed: int, number: int) -> bytes:
    rng = np.random.default_rng([seed, number])
    size = rng.choice(len(_SHARE_OF_SIZE), p=list(_SHARE_OF_SIZE.values()))
    width, height = list(_SHARE_OF_SIZE)[size]

    def noise(slope: float) -> NDArray[np.float64]:
        """Its amplitude falls with frequency, as in natural scenes."""
        frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
        frequency[0, 0] = np.inf
        spectrum = np.fft.rfft2(rng.standard_normal((height, width))) / frequency**slope
        field: NDArray[np.float64] = np.fft.irfft2(spectrum, (height, width))
        return field / float(field.std())

    in_focus = 1 / (1 + np.exp(-3 * noise(2.0)))  # smooth regions beside textured ones
    light = 35 * noise(1.7) + 14 * np.sign(noise(1.9)) + rng.uniform(4, 38) * in_focus * noise(0.8)
    planes = np.stack([light, 14 * noise(1.35), 14 * noise(1.35)], axis=-1)
    pixels = np.clip(planes + 128, 0, 255).astype(np.uint8)
    image = Image.frombytes("YCbCr", (width, height), pixels.tobytes())
    quality, subsampling = (96, "4:4:4") if rng.random() < 0.8 else (85, "4:2:0")
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality, subsampling=subsampling, optimize=True)
    return file.getvalue()


def jpegs_in(folder: Path) -> list[Path]:
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not paths:
        raise SystemExit(f"There is no .jpg or .jpeg file under {folder}.")
    return paths


def write_corpus(dest: Path, count: int, seed: int = 0, images: Path | None = None) -> None:
    """Class folders of `count` files, which repeat generated photos, or those under `images`."""
    if images:
        distinct = [path.read_bytes() for path in jpegs_in(images)[:count]]
    else:
        distinct = [photo(seed, number) for number in range(min(count, _DISTINCT))]
    for number, data in zip(range(count), cycle(distinct)):
        folder = dest / f"class{number * CLASSES // count}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number:07}.jpg").write_bytes(data)


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes class folders of photo-like JPEG files.")
    parser.add_argument("dest", type=Path)
    parser.add_argument("--count", type=int, default=6000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--images", type=Path, metavar="DIR", help="repeat these real files")
    write_corpus(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
