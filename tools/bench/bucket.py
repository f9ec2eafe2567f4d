"""The photo workload from an S3 server, through a proxy that makes it distant."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from tools.bench import data
from tools.bench.contender import Contender, started
from tools.bench.harness import ROOT, Row, Setup, at_least, at_most, compare, interleave, rate
from tools.bench.loaders import BATCH
from tools.bench.race import RATE, check_whole, photo_loader, warm_up
from tools.bench.usage import cores, cpu_seconds
from tools.bucket import Bucket, is_installed
from tools.proxy import Proxy


@contextmanager
def holding(folder: Path) -> Iterator[Bucket]:
    os.environ["PATH"] += os.pathsep + str(ROOT / ".servers" / "minio" / "bin")
    with Bucket("minio" if is_installed("minio") else "moto") as bucket:
        _publish(bucket, folder)
        yield bucket


def run(setup: Setup) -> list[Row]:
    shards = data.warmed(data.photo_shards(setup))
    with holding(shards) as bucket, Proxy(bucket.endpoint, latency=0.05, bandwidth=40e6) as proxy:
        options = bucket.options_via(proxy.endpoint)
        remote = partial(photo_loader, "ours:build", source=bucket.url, storage_options=options)
        contenders = {"local": photo_loader("ours:build", source=shards), "remote": remote()}

        def epoch(name: str) -> dict[str, float]:
            data.warmed(shards)
            before = cpu_seconds(bucket.pid) + cpu_seconds(proxy.pid)
            result: dict[str, float] = contenders[name]()
            check_whole(setup, name, result)
            return result | {"serving": cpu_seconds(bucket.pid) + cpu_seconds(proxy.pid) - before}

        with started(contenders):
            for contender in contenders.values():
                warm_up(contender)
            turns = {name: partial(epoch, name) for name in contenders}
            # Not in slices: the network's delays would pass while the loader stands stopped.
            epochs = interleave(turns, setup.rounds * setup.sized(2, 1), warm_ups=0)
        first = [_first_batch(remote()) for _ in range(setup.rounds)]

    raw = {name: list(map(rate, results)) for name, results in epochs.items()}
    net = {name: list(map(_rate_without_servers, results)) for name, results in epochs.items()}
    title = "Bucket against local, less the servers' CPU"
    return [
        compare(title, net["remote"], net["local"], RATE, at_least(0.9)),
        compare("Bucket against local, raw", raw["remote"], raw["local"], RATE),
        Row("Bucket, first batch in a new process", first, "s", at_most(1.5)),
    ]


def _rate_without_servers(epoch: dict[str, float]) -> float:
    """A real bucket runs on other machines. Here it takes its CPU time from the loader's cores."""
    return epoch["samples"] / (epoch["seconds"] - epoch["serving"] / cores())


def _first_batch(contender: Contender) -> float:
    with contender:
        return float(contender(limit=BATCH)["first"])


def _publish(bucket: Bucket, folder: Path) -> None:
    name = bucket.url.partition("://")[2]
    with closing(bucket.s3_client()) as s3:
        for path in _files(folder):
            key = path.relative_to(folder).as_posix()
            s3.put_object(Bucket=name, Key=key, Body=path.read_bytes())


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]
