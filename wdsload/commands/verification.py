"""Reads every byte of a dataset and reports all that is wrong with it."""

from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from wdsload.commands.split_keys import SplitKeys
from wdsload.errors import DamageError, StorageError
from wdsload.format.attachments import check_attachment
from wdsload.format.catalog import Catalog
from wdsload.format.shard import Shard
from wdsload.format.shard_reader import ShardReader
from wdsload.processes import Tick, backend_for_parsing, run_tasks, usable_cores
from wdsload.storage import redact

_MAX_PROBLEMS = 100  # a shard
_BLOCK = 8 << 20


@dataclass
class Verdict:
    url: str
    checksums: bool  # whether there were any to check
    samples: int = 0  # found sound
    problems: list[str] = field(default_factory=list)
    split_keys: list[str] = field(default_factory=list)


def verify_shards(
    catalog: Catalog, reader: ShardReader, jobs: int | None, advance: Tick
) -> list[Verdict]:
    jobs = min(jobs or usable_cores(), len(catalog.shards)) or 1
    backend = backend_for_parsing(int(catalog.sizes.sum()), jobs)
    work = partial(_verify_shard, reader)
    with closing(run_tasks(work, catalog.shards, backend, jobs, advance)) as results:
        return [verdict for _, verdict in sorted(results)]


def _verify_shard(reader: ShardReader, shard: Shard, tick: Tick) -> Verdict:
    verdict = Verdict(redact(shard.url), checksums=shard.sidecar is not None)
    split = SplitKeys()
    try:
        try:
            for group in reader.scan(shard):
                tick(0)
                verdict.samples += len(group)
                for sample in group:
                    split.add(sample)
        except DamageError as error:
            verdict.problems.append(str(error))
            if shard.seekable:
                _check_the_rest(reader, shard, verdict)
    except StorageError as error:
        verdict.problems.append(str(error))
    for attachment in shard.attachments:
        try:
            check_attachment(reader.storage, attachment, shard)
        except (DamageError, StorageError) as error:
            verdict.problems.append(str(error))
    verdict.problems += split.complaints(verdict.url)
    verdict.split_keys = list(split.keys)
    tick(1)
    return verdict


def _check_the_rest(reader: ShardReader, shard: Shard, verdict: Verdict) -> None:
    """A scan stops at the first damage; the sidecar finds the samples beyond it."""
    count = shard.samples or 0
    step = max(1, count * _BLOCK // (shard.size or 1))
    for first in range(verdict.samples, count, step):
        results = reader.read(shard, np.arange(first, min(first + step, count)))
        errors = [str(result) for result in results if isinstance(result, DamageError)]
        verdict.samples += len(results) - len(errors)
        verdict.problems = list(dict.fromkeys(verdict.problems + errors))
        if len(verdict.problems) > _MAX_PROBLEMS:
            verdict.problems[_MAX_PROBLEMS:] = [f"{verdict.url}: too much damage to list."]
            return
