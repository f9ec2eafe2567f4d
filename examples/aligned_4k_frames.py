"""Seven aligned 4K frames a sample, with one random resize, crop and flips for them all.

Decoding them whole makes 58 megapixels to use 2. Here only what lies under the crop is decoded,
and the files stay untouched. Run: `python examples/aligned_4k_frames.py`
"""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import wdsload
from wdsload import transforms as T

FRAMES = [f"frame{number}.jpg" for number in range(7)]
SHORTER_SIDES = tuple(range(1024, 1137, 16))


def make_scenes(folder: Path, count: int, width: int = 3840, height: int = 2160) -> None:
    """Each frame is its scene, a little brighter. Grain makes the files as large as photos."""
    for scene in range(count):
        rng = np.random.default_rng(scene)
        patches = Image.fromarray(rng.integers(0, 190, (height // 24, width // 24, 3), np.uint8))
        pixels = np.asarray(patches.resize((width, height), Image.Resampling.BILINEAR))
        pixels = pixels + rng.integers(0, 16, (height, width, 1), np.uint8)
        (folder / f"scene{scene}").mkdir(parents=True)
        for number, name in enumerate(FRAMES):
            Image.fromarray(pixels + 8 * number).save(folder / f"scene{scene}" / name, quality=90)


def pack(scenes: Path, shards: Path) -> None:
    wdsload.pack(f"{scenes}/{{key}}/{{field}}.jpg", shards)


def make_loader(
    shards: Path | list[Path], crop: int = 512, shorter_sides: tuple[int, ...] = ()
) -> wdsload.Loader:
    resize = [T.RandomShortestSize(shorter_sides)] if shorter_sides else []
    flips = T.RandomHorizontalFlip(), T.RandomVerticalFlip()
    dataset = (
        wdsload.Dataset(shards)
        .shuffle()
        .transform(FRAMES, *resize, T.RandomCrop(crop), *flips)
        .to_tuple(*FRAMES)
    )
    return wdsload.Loader(dataset, batch_size=2)


def main(count: int = 4, shrink: int = 1) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        scenes, shards = Path(scratch, "scenes"), Path(scratch, "shards")
        make_scenes(scenes, count, 3840 // shrink, 2160 // shrink)
        pack(scenes, shards)
        sides = tuple(side // shrink for side in SHORTER_SIDES)
        with make_loader(shards, 512 // shrink, sides) as loader:
            for frames in loader:
                print(f"{len(frames)} frames of {tuple(frames[0].shape)}")


if __name__ == "__main__":
    main()
