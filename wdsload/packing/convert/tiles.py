"""Restart markers, which let the loader decode only the tiles under a crop."""

import math
import shutil
import subprocess

from wdsload.codecs.images import decode_image
from wdsload.codecs.jpeg.markers import read_header
from wdsload.codecs.limits import MAX_PIXELS, check_pixels
from wdsload.errors import UsageError

_INSTALL = (
    "Install it with `apt install libjpeg-turbo-progs`, `brew install jpeg-turbo` or "
    "`conda install -c conda-forge libjpeg-turbo`. Or re-encode, with --quality 90, which needs "
    "no jpegtran but is not lossless."
)
_SMALL_WIDTH = 1024


def restart_interval(width: int, mcu_width: int) -> int:
    """MCUs to a tile. It divides the MCUs in a row, so that tiles line up in columns."""
    across = math.ceil(width / mcu_width)
    small = width <= _SMALL_WIDTH
    target = 64 if small else 128 if width <= 4096 else 256
    # With a prime count, a marker after every MCU pays only on a large frame. A small photo gets
    # whole rows instead, which still spare what is above the crop.
    least = min(2 if small else 1, across)
    divisors = [count for count in range(least, across + 1) if across % count == 0]
    return min(divisors, key=lambda count: abs(math.log(count * mcu_width / target)))


def add_tiles(data: bytes, events: list[str]) -> bytes:
    """The same pixels and metadata, tiled. A sound JPEG that jpegtran does not take is copied."""
    if header := read_header(data):
        check_pixels(header.width, header.height, MAX_PIXELS)
        interval = restart_interval(header.width, header.mcu_width)
        if header.baseline and header.restart_interval == interval:
            return data
        command = [_jpegtran(), "-copy", "all", "-optimize", "-restart", f"{interval}B"]
        run = subprocess.run(command, input=data, capture_output=True, check=False)
        if run.returncode < 0:  # a signal, such as Ctrl-C, says nothing about this image
            raise UsageError(f"jpegtran was stopped by signal {-run.returncode}. Run again.")
        if run.returncode == 0 and (tiled := read_header(run.stdout)):
            if not tiled.baseline:
                raise UsageError(
                    f"{command[0]} writes progressive files, as mozjpeg's does. Tiles need the "
                    f"jpegtran of libjpeg-turbo. {_INSTALL}"
                )
            if data.find(b"MPF\0", 0, header.scan_offset) > 0:  # it lists the pictures that follow
                events.append("frames")
            return run.stdout
    # After a warning, jpegtran's output may be a cut file filled up with grey. This raises then.
    decode_image(data)
    events.append("untiled")
    return data


def _jpegtran() -> str:
    if program := shutil.which("jpegtran"):
        return program
    raise UsageError(
        f"Lossless tiling needs the program jpegtran, which is not on PATH. {_INSTALL}"
    )
