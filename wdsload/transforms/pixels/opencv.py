"""Calls OpenCV so that its own thread pool stays idle.

The loader's threads already fill the cores, and a pool that ran before a fork can hang the child.
Its size is a setting of the whole process, which is the user's. But OpenCV does small jobs on the
calling thread, so large images are handed over a band of rows at a time.
"""

import importlib
from functools import cache
from typing import Any

from numpy.typing import NDArray

Pixels = NDArray[Any]  # H x W x C uint8, contiguous

_BAND = 1 << 16  # pixels


@cache
def opencv() -> Any:
    return importlib.import_module("cv2")


def bands(pixels: Pixels, most: int = _BAND) -> list[Pixels]:
    height, width = pixels.shape[:2]
    if height * width <= most:
        return [pixels]
    rows = max(1, most // width)
    return [pixels[top : top + rows] for top in range(0, height, rows)]
