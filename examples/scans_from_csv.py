"""A CSV of paths to two .npy scans and a mask, read by spawned workers, as on Windows.

Loose files in random order are fast while they are in the page cache, and slow once the disk has
to seek for each. Shards are read front to back, at one speed from the first step to the last.
Run: `python examples/scans_from_csv.py`
"""

import multiprocessing
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import wdsload

SHAPE = (32, 96, 96)


def make_scans(folder: Path, count: int, shape: tuple[int, ...] = SHAPE) -> Path:
    """Returns the CSV, which is written as a spreadsheet on Windows would."""
    (folder / "scans").mkdir(parents=True)
    rows = ["id,t1,t2,mask"]
    for number in range(count):
        t1 = np.random.default_rng(number).random(shape, np.float32)
        arrays: dict[str, Any] = {"t1": t1, "t2": 1 - t1, "mask": (t1 > 0.9).astype(np.uint8)}
        for name, array in arrays.items():
            np.save(folder / "scans" / f"{number}_{name}.npy", array)
        rows.append(",".join([f"case{number}", *(f"scans\\{number}_{n}.npy" for n in arrays)]))
    (folder / "scans.csv").write_text("\n".join(rows), "utf-8-sig", newline="\r\n")
    return folder / "scans.csv"


def stack_scans(sample: dict[str, Any]) -> tuple[Any, Any]:
    # At the top of the module, where a spawned worker can find it.
    return np.stack([sample["t1.npy"], sample["t2.npy"]]), sample["mask.npy"]


def make_loader(shards: Path, workers: int = 2) -> wdsload.Loader:
    # wds-pack has shuffled the rows, so a small buffer is enough.
    dataset = wdsload.Dataset(shards).shuffle(buffer="32MB").decode().map(stack_scans)
    return wdsload.Loader(dataset, batch_size=2, num_workers=workers)


def main(count: int = 64, shape: tuple[int, ...] = SHAPE) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        shards = Path(scratch, "shards")
        wdsload.pack(make_scans(Path(scratch), count, shape), shards)
        with make_loader(shards) as loader:
            for epoch in range(2):  # the workers start once
                cases = sum(len(scans) for scans, _masks in loader)
                print(f"epoch {epoch}: {cases} cases")


if __name__ == "__main__":  # spawned workers import this file again
    multiprocessing.set_start_method("spawn")  # what Windows and macOS do anyway
    main()
