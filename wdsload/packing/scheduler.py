"""Getting a job's shards written: how many at once, where they run, and noting each as it ends."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import NamedTuple

from wdsload.errors import NotFoundError, UsageError, WdsloadError
from wdsload.packing.destination import Destination
from wdsload.packing.layout import Integers
from wdsload.packing.listing import Listing
from wdsload.packing.tasks import ShardTask, TaskOptions, run_task
from wdsload.processes import Backend, run_tasks
from wdsload.storage import basename, is_local, join, redact

_BYTES_AT_ONCE = 10**9  # of running tasks' records, which may hold their samples' bytes
_RECORDS_AT_ONCE = 300_000  # in threads, so many small samples would only wait for the GIL
_CONVERTERS = 4  # threads for each open shard


class _Shard(NamedTuple):
    dest: Destination
    url: str
    numbers: Integers


def write_shards(
    parts: Mapping[Destination, list[Integers]],
    listing: Listing,
    suffixes: Mapping[int, str],
    options: TaskOptions,
    runner: Backend,
    jobs: int,
    progress: Callable[[int], None],
) -> None:
    """Writes those that each destination's journal lacks."""
    shards = [
        _Shard(dest, join(dest.url, name), numbers)
        for dest, cuts in parts.items()
        for position, numbers in enumerate(cuts)
        if (name := dest.journal.name(position)) not in dest.journal.done
    ]
    if not shards:
        return
    done = len(listing) - sum(len(shard.numbers) for shard in shards)
    lock = threading.Lock()

    def advance(samples: int) -> None:
        nonlocal done
        with lock:
            done += samples
            progress(done)

    advance(0)
    largest = max(listing.frozen_size(shard.numbers) for shard in shards)
    room = max(1, min(len(shards), _BYTES_AT_ONCE // largest))
    if runner == "ray":
        at_once, threads = jobs, 0
    elif runner == "processes":
        at_once, threads = min(jobs, room), 0
    else:
        longest = max(len(shard.numbers) for shard in shards)
        room = max(1, min(room, _RECORDS_AT_ONCE // longest))
        at_once, threads = _share_threads(jobs, room, options.computes)

    work = partial(run_task, options)
    tasks = _tasks(shards, listing, suffixes, threads, in_process=runner == "threads")
    try:
        with closing(run_tasks(work, tasks, runner, at_once, advance)) as outcomes:
            for number, outcome in outcomes:
                dest, url, _ = shards[number]
                if runner == "ray" and outcome.shard and is_local(url):
                    _check_shared(options, url)
                dest.journal.record(basename(url), outcome)
    except BaseException as error:
        if type(error) is WdsloadError:  # a worker died, which says nothing of where
            left = next(s.url for s in shards if basename(s.url) not in s.dest.journal.done)
            raise WdsloadError(f"{redact(left)} was not finished. {error}") from error.__cause__
        raise


def _share_threads(jobs: int, room: int, computes: bool) -> tuple[int, int]:
    """Shards to write at once, and threads to convert for each."""
    if jobs == 1:
        return 1, 0
    if computes:
        at_once = min(room, -(-jobs // _CONVERTERS))
        return at_once, -(-jobs // at_once)
    # Copying mostly waits, so a few more at once beat a second round with idle cores.
    return (room if room < 2 * jobs else jobs), 0


def _tasks(
    shards: list[_Shard],
    listing: Listing,
    suffixes: Mapping[int, str],
    threads: int,
    in_process: bool,
) -> Iterator[ShardTask]:
    for _, url, numbers in shards:
        records = listing.in_pieces(numbers) if in_process else listing.frozen(numbers)
        yield ShardTask(url, records, by_position(suffixes, numbers), threads)


def by_position(suffixes: Mapping[int, str], numbers: Integers) -> dict[int, str]:
    """The suffixes of these records, by their positions in `numbers`."""
    pairs = enumerate(numbers.tolist() if suffixes else ())
    return {position: suffixes[number] for position, number in pairs if number in suffixes}


def _check_shared(options: TaskOptions, url: str) -> None:
    try:
        options.storage.size(url)
    except NotFoundError:
        raise UsageError(
            f"A Ray node wrote {url} to a disk of its own. Pack to a bucket, or to a folder that "
            "all nodes share."
        ) from None
