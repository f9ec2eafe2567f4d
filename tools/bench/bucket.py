"""The photo workload from an S3 server, through a proxy that makes it distant."""

import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tools.bench import data
from tools.bench.contender import Contender, started
from tools.bench.harness import ROOT, Row, Setup, at_least, at_most, compare, interleave, rate
from tools.bench.loaders import BATCH
from tools.bench.race import PILLOW, RATE, check_whole, photo_loader, warm_up
from tools.bench.usage import cores, cpu_seconds
from tools.bucket import Bucket, is_installed
from tools.proxy import Proxy

_REPEATS = 4  # of the data in a long epoch, of which the start is a smaller part


@contextmanager
def holding(folder: Path) -> Iterator[Bucket]:
    os.environ["PATH"] += os.pathsep + str(ROOT / ".servers" / "minio" / "bin")
    with Bucket("minio" if is_installed("minio") else "moto") as bucket:
        _publish(bucket, folder)
        yield bucket


def run(setup: Setup) -> list[Row]:
    shards = data.warmed(data.photo_shards(setup))
    with holding(shards) as bucket, Proxy(bucket.endpoint, latency=0.05, bandwidth=40e6) as proxy:
        name = bucket.url.partition("://")[2]
        options = bucket.options_via(proxy.endpoint)
        remote = partial(photo_loader, "ours:build", source=bucket.url, storage_options=options)
        urls = [f"{proxy.endpoint}/{name}/{Path(tar).name}" for tar in data.tars_in(shards)]
        contenders = {
            "local": photo_loader("ours:build", source=shards),
            "remote": remote(),
            "long local": photo_loader("ours:build", source=[shards] * _REPEATS),
            "long remote": remote(source=[bucket.url] * _REPEATS),
            PILLOW: photo_loader("wds:with_pillow", urls=urls),
        }

        def epoch(name: str) -> dict[str, float]:
            data.warmed(shards)
            proxy.reset()
            before = cpu_seconds(bucket.pid) + cpu_seconds(proxy.pid)
            result: dict[str, float] = contenders[name]()
            repeats = _REPEATS if name.startswith("long") else 1
            check_whole(setup, name, {"samples": result["samples"] / repeats})
            serving = cpu_seconds(bucket.pid) + cpu_seconds(proxy.pid) - before
            return result | {"serving": serving, "bytes": proxy.bytes_sent()}

        with started(contenders):
            for each, contender in contenders.items():
                warm_up(contender, 2 * cores() if each == PILLOW else 0)
            turns = {each: partial(epoch, each) for each in ("local", "remote")}
            # Not in slices: the network's delays would pass while the loader stands stopped.
            epochs = interleave(turns, setup.rounds * setup.sized(3, 1), warm_ups=0)
            turns = {each: partial(epoch, each) for each in ("long local", "long remote")}
            epochs |= interleave(turns, setup.rounds, warm_ups=0)
            theirs = epoch(PILLOW)
        first = [_first_batch(remote()) for _ in range(setup.rounds)]

    raw = {each: list(map(rate, results)) for each, results in epochs.items()}
    net = {each: list(map(_rate_without_servers, results)) for each, results in epochs.items()}
    size = sum(path.stat().st_size for path in _files(shards))
    fetched = [result["bytes"] / size for result in epochs["remote"]]
    serving = [result["serving"] for result in epochs["remote"]]
    return [
        compare(
            "Bucket against local, less the servers' CPU",
            net["remote"],
            net["local"],
            RATE,
            at_least(0.9),
        ),
        compare(
            f"The same, in epochs {_REPEATS} times as long",
            net["long remote"],
            net["long local"],
            RATE,
        ),
        compare("Bucket against local, raw", raw["remote"], raw["local"], RATE),
        Row("CPU time of the servers in an epoch", serving, "s", detail="with the proxy"),
        Row(
            "Bucket, first batch in a new process",
            first,
            "s",
            at_most(1.5),
            f"webdataset, workers running: {theirs['first']:.2f} s",
        ),
        Row("Bucket, bytes fetched against bytes stored", fetched, "x", at_most(1.05)),
        compare(f"Bucket, against {PILLOW}, raw", raw["remote"][-1:], [rate(theirs)], RATE),
    ]


def _rate_without_servers(epoch: dict[str, float]) -> float:
    """A real bucket runs on other machines. Here it takes its CPU time from the loader's cores."""
    return epoch["samples"] / (epoch["seconds"] - epoch["serving"] / cores())


def _first_batch(contender: Contender) -> float:
    with contender:
        return float(contender(limit=BATCH)["first"])


def _publish(bucket: Bucket, folder: Path) -> None:
    """Uploads the folder, and lets webdataset read it with plain GETs."""
    name = bucket.url.partition("://")[2]
    rule: dict[str, Any] = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    rule["Resource"] = f"arn:aws:s3:::{name}/*"
    with closing(bucket.s3_client()) as s3:
        policy = {"Version": "2012-10-17", "Statement": [rule]}
        s3.put_bucket_policy(Bucket=name, Policy=json.dumps(policy))
        for path in _files(folder):
            key = path.relative_to(folder).as_posix()
            s3.put_object(Bucket=name, Key=key, Body=path.read_bytes())


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]
