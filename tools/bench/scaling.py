"""Throughput on ten times the data."""

from functools import partial

from tools.bench import data
from tools.bench.contender import Contender, started
from tools.bench.harness import Row, Setup, at_least, compare, interleave, rate
from tools.bench.race import RATE, photo_loader
from tools.bench.slices import rates_in_slices

_THE_SAME = at_least(0.9)


def run(setup: Setup) -> list[Row]:
    shards = data.warmed(data.photo_shards(setup))
    sources = {"once": shards, "tenfold": data.tenfold(setup, shards)}
    loaders = {name: photo_loader("ours:build", source=source) for name, source in sources.items()}
    reader = Contender("tools.bench.undecoded:reader", one_core=True, name="ours")

    def small(times: int) -> float:
        folder = data.warmed(data.small_shards(setup, times))
        count = data.small_count(setup) * times
        seconds = setup.sized(0.5, 0)
        return rate(reader(folder=str(folder), count=count, shuffle=True, seconds=seconds))

    with started({**loaders, "reader": reader}):
        rates = rates_in_slices(loaders, setup.rounds, limit=data.photo_count(setup) // 2)
        passes = interleave(
            {"once": partial(small, 1), "tenfold": partial(small, 10)}, setup.rounds
        )
    return [
        compare("Ten times the photos", rates["tenfold"], rates["once"], RATE, _THE_SAME),
        compare(
            "Ten times the 1 kB samples", passes["tenfold"], passes["once"], "samples/s", _THE_SAME
        ),
    ]
