"""Reading only the captions of local photo shards."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import wdsload
from tools.bench import data
from tools.bench.harness import Row, Setup, at_least, compare, interleave, rate_of
from tools.bench.loaders import BATCH
from tools.bench.reads import bytes_in, recorded


def run(setup: Setup) -> list[Row]:
    source = setup.cached(data.photo_name(setup, "captioned"), partial(_write, setup))
    size = sum(Path(tar).stat().st_size for tar in data.tars_in(data.warmed(source)))
    with recorded() as reads:
        _epoch(source, ["txt"])
    read = bytes_in(reads)
    detail = f"{read / 1e6:.1f} MB with the index, of {size / 1e6:,.0f} MB of shards"
    choices = {"captions": ["txt"], "all": None}
    rates = interleave(
        {name: rate_of(partial(_epoch, source, fields)) for name, fields in choices.items()},
        setup.rounds,
    )
    return [
        Row("Captions only, fewer bytes read", [size / read], "x", at_least(20), detail),
        compare(
            "Captions only, against reading all fields",
            rates["captions"],
            rates["all"],
            "samples/s",
        ),
    ]


def _write(setup: Setup, folder: Path) -> None:
    with wdsload.ShardWriter(folder) as writer:
        for sample in _samples(setup):
            writer.write(sample)


def _samples(setup: Setup) -> Iterator[dict[str, Any]]:
    for number, (path, label) in enumerate(data.labelled(data.photo_files(setup))):
        caption = (
            f"Photograph number {number}, which shows something of class {label}, by daylight."
        )
        yield {"jpg": path.read_bytes(), "txt": caption}


def _epoch(source: Path, fields: list[str] | None) -> int:
    dataset = wdsload.Dataset(source, fields=fields).shuffle().decode(only="txt").to_tuple("txt")
    with closing(wdsload.Loader(dataset, BATCH)) as loader:
        return sum(len(captions) for (captions,) in loader)
