"""Time per photo with the GIL held, sampled from outside by py-spy.

One thread decodes, so that the sampler finds a free core and is not woken only when the loader
blocks. A loop of plain Python, which always holds the GIL, checks the method.
"""

import re
import shutil
import subprocess
import sysconfig
import tempfile
import threading
from collections.abc import Callable, Iterator
from itertools import repeat
from pathlib import Path
from time import perf_counter, sleep

from tools.bench import data
from tools.bench.contender import Contender
from tools.bench.harness import Row, Setup, at_most, skipped

_NAME, _TARGET = "Time per photo holding the GIL", at_most(40)
_RATE = 1000  # looks a second
_MARGIN = 0.5  # seconds of work on each side of the sampling


def run(setup: Setup) -> list[Row]:
    spy = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")
    if not spy:
        return [skipped(_NAME, "pip install py-spy", _TARGET)]
    source = data.warmed(data.photo_shards(setup))
    with Contender("tools.bench.gil:worker", source=source) as contender:
        contender(kind="photos", seconds=0.5)
        try:
            control, _ = _sample(spy, contender, "python", 1)
            rounds = [
                _sample(spy, contender, "photos", setup.sized(3, 1)) for _ in range(setup.rounds)
            ]
        except subprocess.CalledProcessError as error:
            return [
                skipped(_NAME, f"py-spy failed: {error.stderr.strip().splitlines()[0]}", _TARGET)
            ]
    return [
        Row(_NAME, [1e6 * share / rate for share, rate in rounds], "us", _TARGET),
        Row(
            "Share of one thread's time holding the GIL",
            [100 * share for share, _ in rounds],
            "%",
            detail=f"a plain Python loop: {control:.0%}",
        ),
    ]


def _sample(spy: str, contender: Contender, kind: str, seconds: int) -> tuple[float, float]:
    """The share of looks that found the GIL held, and the samples a second meanwhile."""
    rates: list[float] = []
    work = threading.Thread(
        target=lambda: rates.append(contender(kind=kind, seconds=seconds + 2 * _MARGIN))
    )
    work.start()
    try:
        sleep(_MARGIN / 2)
        with tempfile.TemporaryDirectory() as folder:
            command = [
                spy,
                "record",
                "--pid",
                str(contender.pid),
                "--gil",
                "--idle",
                "--nonblocking",
            ]
            command += ["--rate", str(_RATE), "--duration", str(seconds), "--format", "raw"]
            command += ["--output", str(Path(folder, "stacks"))]
            output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    finally:
        work.join()
    if not (found := re.search(r"Samples: (\d+) Errors: (\d+)", output)):
        raise RuntimeError(f"py-spy gave no counts: {output}")
    # A look fails when a stack changes under it, so Python was running: count it as held.
    return sum(map(int, found.groups())) / (_RATE * seconds), rates[0]


def worker(source: str) -> Callable[[str, float], float]:
    from tools.bench.loaders import ours

    loader = ours.build(source, threads=1)

    def photos() -> Iterator[int]:
        while True:
            yield from (len(labels) for _, labels in loader)

    def work(kind: str, seconds: float) -> float:
        began, done = perf_counter(), 0
        for count in photos() if kind == "photos" else repeat(1):
            done += count
            if (elapsed := perf_counter() - began) >= seconds:
                break
        loader.close()
        return done / elapsed

    return work
