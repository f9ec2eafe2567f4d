"""Packing files of 400 bytes.

20,000 are packed beside webdataset's ShardWriter. For 100,000 and 1,000,000 it gives the time of
`wds-pack`, and the peak memory over its processes. Those are hard links to 1,000 files, since a
million real ones take minutes to write, and their time would be the disk's.
"""

import os
import random
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from time import perf_counter

from tools.bench.harness import Row, Setup, at_least, at_most, compare
from tools.bench.packing import rates_of
from tools.bench.usage import MB, PeakMemory
from wdsload.format import open_catalog
from wdsload.storage import Storage

_WDS_PACK = [sys.executable, "-c", "from wdsload.cli.pack import main; main()"]
_PER_CLASS = 1000


def run(setup: Setup) -> list[Row]:
    few = setup.sized(100_000, 2000)
    sources = {count: _cached(setup, count, linked=True) for count in (few, 10 * few)}
    rows, seconds = [_against_webdataset(setup)], []
    for count, source in sources.items():
        elapsed, peak = _pack(source, setup.scratch / "packed", count)
        seconds.append(elapsed)
        rows.append(Row(f"Packing {count:,} files: time", [elapsed], "s"))
        rows.append(Row(f"Packing {count:,} files: peak memory", [peak / MB], "MB", at_most(500)))
    return [*rows, Row("Time for ten times the files", [seconds[1] / seconds[0]], "x", at_most(13))]


def _against_webdataset(setup: Setup) -> Row:
    source = _cached(setup, setup.sized(20_000, 2000), linked=False)
    rates = rates_of(["with", "theirs"], source, setup.scratch / "packed", setup.rounds)
    name = "Packing files of 400 bytes, against webdataset's ShardWriter"
    return compare(name, rates["with"], rates["theirs"], "files/s", at_least(2))


def _cached(setup: Setup, count: int, linked: bool) -> Path:
    name = "links" if linked else "files"
    return setup.cached(f"{name}-{count}", partial(_write, count, linked))


def _write(count: int, linked: bool, dest: Path) -> None:
    rng = random.Random(0)
    for label in range(count // _PER_CLASS):
        (dest / f"{label:04}").mkdir()
        for number in range(_PER_CLASS):
            path = f"{dest}/{label:04}/{label:04}_{number:04}.bin"
            if linked and label:
                os.link(f"{dest}/0000/0000_{number:04}.bin", path)
            else:
                Path(path).write_bytes(rng.randbytes(400))


def _pack(source: Path, dest: Path, count: int) -> tuple[float, float]:
    shutil.rmtree(dest, ignore_errors=True)
    began = perf_counter()
    command = [*_WDS_PACK, str(source), str(dest)]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process,
        PeakMemory(process.pid, interval=0.05) as peak,
    ):
        output = process.communicate()[0].decode(errors="replace")
        seconds = perf_counter() - began
    if process.returncode:
        raise RuntimeError(f"wds-pack failed:\n{output}")
    counts = open_catalog(dest, Storage()).counts
    if counts is None or counts.sum() != count:
        raise RuntimeError(f"wds-pack did not pack {count} samples:\n{output}")
    shutil.rmtree(dest)
    return seconds, peak.bytes
