"""The share of the loader's CPU time that holds the GIL, sampled from outside by py-spy.

One thread decodes, so that the sampler finds a free core and is not woken only when the loader
blocks. A loop of plain Python, which always holds the GIL, checks the method.
"""

import io
import re
import shutil
import subprocess
import sysconfig
import tempfile
import threading
from collections.abc import Callable, Iterator
from itertools import repeat
from pathlib import Path
from time import perf_counter, process_time, sleep
from typing import Any

from PIL import Image

import wdsload
from tools.bench import bucket, data
from tools.bench.contender import Contender
from tools.bench.harness import Row, Setup, at_most, skipped
from tools.bench.recipe_loaders import views_of
from wdsload import transforms as T

BATCH = 250
_RATE = 1000  # looks a second
_MARGIN = 1.0  # seconds of work on each side of the sampling
_TARGETS = {
    "crop and flip": 2,
    "DeiT": 3,
    "DINO": 3,
    "crop and flip, from a bucket": 5,
    "bucketed": 5,
    "with a PNG mask": 5,
}


def run(setup: Setup) -> list[Row]:
    spy = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")
    if not spy:
        return [skipped("CPU time with the GIL", "pip install py-spy")]
    shards, rows = data.warmed(data.photo_shards(setup)), []
    with bucket.holding(shards) as served:
        for work, target in _TARGETS.items():
            source: dict[str, Any] = {"source": shards}
            if work.endswith("mask"):
                source = {"source": data.warmed(_masked_shards(setup))}
            elif work.endswith("a bucket"):
                source = {"source": served.url, "options": served.options_via(served.endpoint)}
            with Contender("tools.bench.gil:worker", work=work, **source) as contender:
                rows.append(_row(spy, contender, f"CPU time with the GIL, {work}", target, setup))
    return rows


def _row(spy: str, contender: Contender, name: str, target: float, setup: Setup) -> Row:
    contender(kind="photos", seconds=setup.sized(3, 1))
    try:
        control, _ = _sample(spy, contender, "python", 1)
        rounds = [_sample(spy, contender, "photos", setup.sized(3, 1)) for _ in range(setup.rounds)]
    except subprocess.CalledProcessError as error:
        return skipped(name, f"py-spy failed: {error.stderr.strip().splitlines()[0]}")
    share, cpu = sorted(rounds)[len(rounds) // 2]
    detail = f"{1e6 * share * cpu:.0f} of {1e6 * cpu:,.0f} us a photo; plain Python: {control:.0%}"
    return Row(name, [100 * share for share, _ in rounds], "%", at_most(target), detail)


def _masked_shards(setup: Setup) -> Path:
    def sample(path: Path) -> dict[str, bytes]:
        with Image.open(path) as photo:  # regions of a few labels, as in a real mask
            labels = photo.convert("RGB").resize((12, 12)).resize(photo.size).quantize(20)
        labels.save(mask := io.BytesIO(), "PNG", bits=8)
        return {"jpg": path.read_bytes(), "mask.png": mask.getvalue()}

    def pack(folder: Path) -> None:
        files = data.labelled(data.photo_files(setup))[: setup.sized(200, 20)]
        wdsload.pack([sample(path) for path, _ in files] * 25, folder)

    return setup.cached(data.photo_name(setup, "masked"), pack)


def _sample(spy: str, contender: Contender, kind: str, seconds: int) -> tuple[float, float]:
    """The share of CPU time that held the GIL, and the CPU time for a photo."""
    done: list[dict[str, float]] = []
    work = threading.Thread(
        target=lambda: done.append(contender(kind=kind, seconds=seconds + 2 * _MARGIN))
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
    held = sum(map(int, found.groups())) / (_RATE * seconds)
    return held * done[0]["seconds"] / done[0]["cpu"], done[0]["cpu"] / done[0]["samples"]


def batches_of(work: str, dataset: wdsload.Dataset) -> wdsload.Dataset:
    dataset, crop = dataset.shuffle(), (T.RandomResizedCrop(224), T.RandomHorizontalFlip())
    if work == "bucketed":
        sizes = [(256, 256), (224, 288), (288, 224)]
        return dataset.decode(only="cls").bucketed("jpg", sizes, BATCH, T.RandomHorizontalFlip())
    if work.endswith("mask"):
        return dataset.transform("jpg", *crop, masks="mask.png").batched(BATCH)
    if work in ("DeiT", "DINO"):
        views = views_of(work, T, T.GaussianBlur(23))
        dataset = dataset.views("jpg", **views)
        return dataset.decode().to_tuple(*views, "cls").batched(BATCH)
    return dataset.transform("jpg", *crop).decode().to_tuple("jpg", "cls").batched(BATCH)


def worker(work: str, source: str, options: Any = None) -> Callable[[str, float], dict[str, float]]:
    # Many passes in one epoch, as long as a real one.
    dataset = wdsload.Dataset([source] * 20, storage_options=options)
    loader = wdsload.Loader(batches_of(work, dataset), threads=1)

    def photos() -> Iterator[int]:
        while True:
            yield from (
                len(batch[-1] if type(batch) is tuple else batch["jpg"]) for batch in loader
            )

    batches = photos()  # kept, so that each round finds the shuffle buffer full

    def run_for(kind: str, seconds: float) -> dict[str, float]:
        began, cpu, done = perf_counter(), process_time(), 0
        for count in batches if kind == "photos" else repeat(1):
            done += count
            if (elapsed := perf_counter() - began) >= seconds:
                break
        return {"samples": done, "seconds": elapsed, "cpu": process_time() - cpu}

    return run_for
