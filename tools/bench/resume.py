"""Bytes read up to the first batch, when resuming early and late in an epoch."""

from contextlib import closing
from pathlib import Path
from typing import Any

from tools.bench import data
from tools.bench.harness import Row, Setup, at_most, compare
from tools.bench.loaders import BATCH
from tools.bench.reads import bytes_in, recorded
from tools.bench.usage import MB
from wdsload import Dataset, Loader


def run(setup: Setup) -> list[Row]:
    source = data.tenfold(setup, data.photo_shards(setup))
    buffer = setup.sized("256MB", "16MB")
    pairs = [_megabytes_read(source, buffer, seed) for seed in range(setup.rounds)]
    early, late = zip(*pairs, strict=True)
    name = f"Bytes read to resume at 90%, against 10%, buffer of {buffer}"
    return [compare(name, late, early, "MB", at_most(1.2))]


def _megabytes_read(source: Path, buffer: str, seed: int) -> list[float]:
    def loader() -> Loader:
        dataset = Dataset(source, seed=seed).shuffle(buffer=buffer).to_tuple("__key__")
        return Loader(dataset, BATCH, threads=0)

    with closing(loader()) as unbroken:
        stops = (len(unbroken) // 10, len(unbroken) * 9 // 10)
        states: dict[int, Any] = {}
        expected = {}
        for step, batch in enumerate(unbroken):
            if step + 1 in stops:
                states[step + 1] = unbroken.state_dict()
            if step in stops:
                expected[step] = batch

    amounts = []
    for stop in stops:
        with recorded() as reads, closing(loader()) as resumed:
            resumed.load_state_dict(states[stop])
            if next(iter(resumed)) != expected[stop]:
                raise RuntimeError(f"Resuming after step {stop} gave another batch.")
        amounts.append(bytes_in(reads) / MB)
    return amounts
