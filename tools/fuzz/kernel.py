"""The C kernel stays inside its memory, and has libjpeg-turbo's pixels or hands the JPEG back.

`python -m tools.fuzz.kernel CASES [SEED]` tries that many damaged files.
It needs cjpeg and djpeg. `make test-sanitized` runs it where a stray read or write is caught.
"""

import io
import os
import random
import struct
import subprocess
import sys
import zlib
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from wdsload.codecs.jpeg import kernel
from wdsload.codecs.jpeg.entry_points import find_entry_points

SAMPLINGS = ("1x1", "2x1", "1x2", "2x2", "4x1", "1x4", "3x1", "4x2", "2x2,2x1,1x2", "grey")
_MAX_PIXELS = 1 << 20
_SCRATCH = np.empty(1 << 20, np.uint8)


def write_jpeg(pixels: NDArray[np.uint8], sampling: str, *options: str) -> bytes:
    """By cjpeg, which writes any sampling."""
    ppm = io.BytesIO()
    Image.fromarray(pixels).save(ppm, "PPM")
    colours = ["-grayscale"] if sampling == "grey" else ["-sample", sampling]
    return _output(["cjpeg", *colours, *options], ppm.getvalue())


@cache
def seeds() -> list[bytes]:
    rng, files = np.random.default_rng(0), []
    for sampling in SAMPLINGS:
        for restart in ("0", "0", "3B", "1"):
            height, width = rng.integers(1, 130, 2).tolist()
            coarse = rng.integers(0, 256, (height // 3 + 1, width // 3 + 1, 3), np.uint8)
            pixels = np.asarray(Image.fromarray(coarse).resize((width, height)))
            options = ["-quality", str(rng.choice([10, 75, 95, 100])), "-restart", restart]
            options += ["-optimize"] * rng.integers(2)
            files.append(write_jpeg(pixels, sampling, *options))
    return files


def signed(points: bytes, jpeg: bytes) -> bytes:
    """Entry points with the hash that makes the kernel trust them, whatever they say."""

    def mix(state: int, word: int) -> int:
        product = (state ^ word) * 0x9E3779B97F4A7C15 % 2**64
        return (product << 29 | product >> 35) % 2**64

    state = 0
    for data in (jpeg, points[8:]):
        whole, lanes = len(data) // 32 * 32, [1, 2, 3, 4]
        for words in struct.iter_unpack("<4Q", data[:whole]):
            lanes = list(map(mix, lanes, words))
        for word in (*data[whole:], *lanes, len(data)):
            state = mix(state, word)
    return struct.pack("<Q", state) + points[8:]


def check(data: bytes) -> str:
    """Gives what became of the file."""
    [size] = kernel.read_sizes([data])
    if isinstance(size, str) or size[0] * size[1] > _MAX_PIXELS:
        return size if isinstance(size, str) else "too large to try"
    rng = random.Random(zlib.crc32(data))
    box = [sorted(rng.sample(range(length + 1), 2)) for length in size]
    plain = [(start, stop, stop - start, 0, stop - start, False) for start, stop in box]
    crops = [(*plain, kernel.BILINEAR), (*(_resized(rng, *span) for span in box), rng.randrange(2))]

    outcome, pixels = _render(data, None, crops, avx2=True)
    assert (outcome, pixels) == _render(data, None, crops, avx2=False)
    if points := find_entry_points(data):
        assert _render(data, points, crops, True) == ("kernel with entry points", pixels)
        damaged = _mutated(rng, points)
        assert _render(data, damaged, crops, rng.random() < 0.5)[1] == pixels
        _render(data, signed(damaged, data), crops, rng.random() < 0.5)  # any pixels may come
    if not pixels:
        return outcome
    if _is_lost(data):  # only a restart marker lets the kernel pass over damage
        assert b"\xff\xdd" in data and not points
        return "damaged outside the crop"
    whole = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
    if whole[slice(*box[0]), slice(*box[1])].tobytes() == pixels[0]:
        return "equal to libjpeg-turbo"
    # Coefficients that no image has overflow, and its own two decoders then disagree.
    assert _output(["djpeg"], data) != _output(["djpeg"], data, JSIMD_FORCENONE="1")
    return "overflows"


def _resized(rng: random.Random, start: int, stop: int) -> kernel.Span:
    size = rng.choice([stop - start, rng.randint(1, 8), rng.randint(1, 150)])
    low, high = sorted(rng.sample(range(size + 1), 2))
    return start, stop, size, low, high, rng.random() < 0.5


def _render(data: bytes, points: bytes | None, crops: Any, avx2: bool) -> tuple[str, list[bytes]]:
    outs = [
        np.empty((down[4] - down[3], across[4] - across[3], 3), "u1") for down, across, _ in crops
    ]
    job = data, points, [(out, *crop) for out, crop in zip(outs, crops, strict=True)]
    [outcome] = kernel.native.render((job,), _SCRATCH, avx2)
    return outcome, [out.tobytes() for out in outs] if outcome in kernel.DONE else []


def _is_lost(data: bytes) -> bool:
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    except ValueError as error:
        return "Corrupt JPEG data" in str(error)
    return False


def _output(command: list[str], data: bytes, **variables: str) -> bytes:
    environment = os.environ | {"LD_PRELOAD": ""} | variables
    return subprocess.run(command, input=data, capture_output=True, env=environment).stdout


def _mutated(rng: random.Random, data: bytes) -> bytes:
    mutant = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 8])):
        at = rng.randrange(min(len(mutant), rng.choice([700, len(mutant)])) or 1)
        flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in mutant[at : at + 1])
        marker = bytes([0xFF, rng.choice([0, 0xFF, 0xD9, rng.randrange(0xC0, 0xE0)])])
        removed, added = rng.choice(
            [(1, flipped)] * 6
            + [(1, bytes([rng.choice([0, 1, 17, 64, 255])])), (2, marker), (0, marker)]
            + [(rng.randrange(40), rng.randbytes(rng.randrange(40))), (len(data), marker)]
        )
        mutant[at : at + removed] = added
    return bytes(mutant)


def run(cases: int, seed: int) -> Counter[str]:
    rng, results = random.Random(seed), Counter[str]()
    for number in range(cases):
        data = seeds()[number] if number < len(seeds()) else _mutated(rng, rng.choice(seeds()))
        try:
            results[check(data)] += 1
        except Exception:
            Path(f"crash-{seed}-{number}.jpg").write_bytes(data)
            raise
    return results


if __name__ == "__main__":
    for result, count in run(
        int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    ).most_common():
        print(f"{count:9,}  {result}")
