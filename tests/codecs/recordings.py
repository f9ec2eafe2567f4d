"""Audio and video made by the ffmpeg program, and what that program decodes of them."""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")

# Two sweeps, so that no stretch is like another.
SWEEPS = "aevalsrc=0.4*sin(2*PI*(200+90*t)*t)|0.3*sin(2*PI*(900-50*t)*t):d={}:s={}"
PATTERN = "testsrc2=s=96x64:d={}:r={}"


def ffmpeg(*arguments):
    command = ["ffmpeg", "-nostdin", "-v", "error", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


@cache
def recorded(extension, source, options=""):
    """`source` is one of ffmpeg's generators, or the bytes of a file. `-` writes to a pipe.

    Options before the word "then" are for the input.
    """
    with tempfile.TemporaryDirectory() as folder:
        before, _, after = options.rpartition(" then ")
        if isinstance(source, bytes):
            Path(folder, "in").write_bytes(source)
        start = ["-f", "lavfi", "-i", source] if isinstance(source, str) else ["-i", f"{folder}/in"]
        if extension == "-":
            return ffmpeg(*before.split(), *start, *after.split(), "-")
        ffmpeg(*before.split(), *start, *after.split(), f"{folder}/out.{extension}")
        return Path(folder, f"out.{extension}").read_bytes()


def samples_of(data, channels=2, options=""):
    raw = recorded("-", data, f"{options} -f f32le")
    return np.frombuffer(raw, "<f4").reshape(-1, channels).T


def frames_of(data, height=64, width=96):
    raw = recorded("-", data, "-fps_mode passthrough -pix_fmt rgb24 -f rawvideo")
    return np.frombuffer(raw, np.uint8).reshape(-1, height, width, 3)
