"""The C kernel stays inside its memory, and has libjpeg-turbo's pixels or hands the JPEG back.

`python -m tools.fuzz.kernel CASES [SEED]` tries that many damaged files.
It needs cjpeg and djpeg. `make test-sanitized` runs it where a stray read or write is caught.
"""

import io
import math
import os
import random
import struct
import subprocess
import sys
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from wdsload import kernel
from wdsload.codecs import png
from wdsload.codecs.images import decode_stored

SAMPLINGS = ("1x1", "2x1", "1x2", "2x2", "4x1", "1x4", "3x1", "4x2", "2x2,2x1,1x2", "grey")
_MAX_PIXELS = 1 << 20
_ODD_NUMBERS = (0, 1, -1, 0.5, 2, 3, 255, 1e-30, 1e9, -1e9, 1e300, math.inf, math.nan)

Span = tuple[int, int, int, int, int, bool]


class Crop(NamedTuple):
    down: Span
    across: Span
    filter: int = kernel.BILINEAR
    padding: int = 0
    fill: Sequence[int] = (0, 0, 0, 0)
    steps: Sequence[Sequence[float]] = ()


def render(
    source: Any, crops: Sequence[Crop], points: bytes | None = None
) -> tuple[str, list[NDArray[np.uint8]]]:
    """One job's outcome, and its crops."""
    channels = 3 if isinstance(source, bytes) else source.shape[2]
    if channels == 3 and not kernel.read_sizes([source], are_masks=True)[0, 0]:
        channels = 1
    outs, rows = [], []
    steps: list[Sequence[float]] = []
    for number, (down, across, filter, padding, fill, own) in enumerate(crops):
        outs.append(np.full((1, down[4] - down[3], across[4] - across[3], channels), 77, np.uint8))
        rows.append([number, 0, *down, *across, filter, padding, *fill, len(steps), len(own)])
        steps += own
    table = np.zeros((len(steps), max([1, *map(len, steps)])))
    for row, step in zip(table, steps, strict=True):
        row[: len(step)] = step
    jobs = kernel.Jobs([source], [points], outs, np.array([0, len(rows)]), np.array(rows), table)
    jobs.run()
    return kernel.OUTCOMES[jobs.outcomes()[0]], [out[0] for out in outs]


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


def check(data: bytes) -> str:
    """Gives what became of the file."""
    refusal, *size = kernel.read_sizes([data])[0].tolist()
    if refusal or size[0] * size[1] > _MAX_PIXELS:
        return kernel.OUTCOMES[refusal] if refusal else "too large to try"
    rng = random.Random(zlib.crc32(data))
    box = [sorted(rng.sample(range(length + 1), 2)) for length in size]
    down, across = ((start, stop, stop - start, 0, stop - start, False) for start, stop in box)
    crops = [Crop(down, across), _any_crop(rng, box)]
    outcome, pixels = _rendered(data, None, crops, avx2=True)
    assert (outcome, pixels) == _rendered(data, None, crops, avx2=False)
    _check_pixels(rng)
    _check_mask(rng)
    [points] = kernel.find_entry_points([data])
    assert kernel.find_entry_points([data] * 8) == [points] * 8  # enough to go in lockstep
    if points:
        assert _rendered(data, points, crops, True) == ("kernel with entry points", pixels)
        _rendered(data, _mutated(rng, points), crops, rng.random() < 0.5)  # any pixels may come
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


def _check_pixels(rng: random.Random) -> None:
    shape = rng.randint(1, 40), rng.randint(1, 70), rng.randint(1, 4)
    pixels = np.frombuffer(rng.randbytes(math.prod(shape)), np.uint8).reshape(shape)
    crops = [_any_crop(rng, [sorted(rng.sample(range(length + 1), 2)) for length in shape[:2]])]
    assert _rendered(pixels, None, crops, avx2=True) == _rendered(pixels, None, crops, avx2=False)


def write_mask(rng: random.Random, height: int, width: int) -> bytes:
    """A PNG with any depth, filters, kind of compression and number of chunks."""
    bits, levels = rng.choice([1, 2, 4, 8, 8, 8]), rng.choice([2, 9, 256])
    weights = [rng.random() ** 12 for _ in range(levels)]  # so that some codes are long
    rows = [
        bytes([rng.randrange(5), *rng.choices(range(levels), weights, k=(width * bits + 7) // 8)])
        for _ in range(height)
    ]
    deflater = zlib.compressobj(rng.choice([0, 1, 9]), 8, 15, rng.choice([1, 9]), rng.randrange(5))
    stream = deflater.compress(b"".join(rng.choices(rows, k=height))) + deflater.flush()
    cut = rng.randrange(len(stream))
    header = struct.pack(">IIBBBBB", width, height, bits, rng.choice([0, 3]), 0, 0, 0)
    chunks = [b"IHDR" + header, b"PLTE" + bytes(3), b"IDAT" + stream[:cut], b"IDAT" + stream[cut:]]
    return png.MAGIC + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
        for chunk in (*chunks, b"IEND")
    )


def _check_mask(rng: random.Random) -> None:
    height, width = rng.randint(1, 60), rng.randint(1, 200)
    data = write_mask(rng, height, width)
    crops = [Crop((0, height, height, 0, height, False), (0, width, width, 0, width, False))]
    sound = _rendered(data, None, crops, avx2=True)
    assert sound[1] == [decode_stored(data).tobytes()]
    mutant = data[:33] + _mutated(rng, data[33:])
    assert _rendered(mutant, None, crops, avx2=True)[0] in (sound[0], "irregular scan")


def _any_crop(rng: random.Random, box: list[list[int]]) -> Crop:
    """With any padding, and steps whose parameters may be nonsense."""

    def span(start: int, stop: int) -> Span:
        size = rng.choice([stop - start, rng.randint(1, 8), rng.randint(1, 150)])
        border = rng.choice([0, 0, 5, 100])
        low, high = sorted(rng.sample(range(-border, size + 1 + border), 2))
        return start, stop, size, low, high, rng.random() < 0.5

    def parameter() -> float:
        return rng.choice([rng.choice(_ODD_NUMBERS), rng.uniform(-2, 2), rng.randrange(40)])

    columns = rng.choice([0, 3, 13, 13, 40])
    steps = [[rng.randint(-1, 11), *(parameter() for _ in range(columns))] for _ in range(4)]
    filter, fill = rng.randint(kernel.BILINEAR, kernel.NEAREST), list(rng.randbytes(4))
    return Crop(
        span(*box[0]), span(*box[1]), filter, rng.randrange(4), fill, steps[: rng.randrange(5)]
    )


def _rendered(source: Any, points: bytes | None, crops: Any, avx2: bool) -> tuple[str, list[bytes]]:
    with mock.patch.object(kernel, "uses_avx2", lambda: avx2):
        outcome, outs = render(source, crops, points)
    is_done = outcome in kernel.OUTCOMES[: kernel.DONE]
    return outcome, [out.tobytes() for out in outs] if is_done else []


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
