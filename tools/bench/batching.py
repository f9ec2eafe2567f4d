"""Batches by length and packed rows, on log-normal lengths: waste, planning time and bytes read."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import wdsload
from tools.bench.harness import Row, Setup, at_least, at_most, compare
from tools.bench.reads import bytes_in, recorded
from tools.bench.usage import MB
from wdsload import Dataset, Loader
from wdsload.plan.group_rules import BestFit, ByLength, Lengths
from wdsload.plan.groups import WINDOW_BYTES, count_blocks, groups_for

_SECONDS, _TOKENS = 200, 8192  # the budgets
_CLIP_BYTES_A_SECOND = 8000  # speech in MP3 at 64 kbit/s
_RANKS = 4
# Where to resume, in percent. One point alone shows mostly how much of its window is left.
_EARLY, _LATE = range(5, 16), range(85, 96)


def durations(count: int) -> Lengths:
    return np.random.default_rng(0).lognormal(np.log(8), 0.6, count).clip(0.5, 35)


def token_counts(count: int) -> Lengths:
    return np.random.default_rng(1).lognormal(np.log(550), 1.0, count).clip(1, _TOKENS).astype(int)


def run(setup: Setup) -> list[Row]:
    clips, documents = setup.sized((40_000, 50_000), (1500, 1500))
    seconds = durations(clips)

    def write_clips(folder: Path) -> None:
        audio = [bytes(int(each * _CLIP_BYTES_A_SECOND)) for each in np.arange(0, 35.1, 0.1)]
        with wdsload.ShardWriter(folder) as writer:
            for each in seconds.tolist():
                writer.write({"bin": audio[round(each * 10)], "json": {"duration": each}})

    def write_documents(folder: Path) -> None:
        with wdsload.ShardWriter(folder) as writer:
            for length in token_counts(documents).tolist():
                writer.write({"npy": np.zeros(length, np.uint16)})

    speech, text = setup.cached("durations", write_clips), setup.cached("tokens", write_documents)

    def by_duration(**options: Any) -> Dataset:
        dataset = Dataset(speech, **options).shuffle().decode().to_tuple("json")
        return dataset.map(lambda s: s[0]["duration"]).batched(max_total=_SECONDS, by="duration")

    def rows(**options: Any) -> Dataset:
        return Dataset(text, **options).shuffle().packed("npy", _TOKENS).to_tuple("cu_seqlens")

    ranks, speech_bytes = _epoch(by_duration, speech)
    batches = [batch for rank in ranks for batch in rank]
    padded = sum(len(batch) * float(batch.max()) for batch in batches)
    fixed = seconds[: clips // 16 * 16].reshape(-1, 16)
    costs = np.array([[len(b) * float(b.max()) ** 2 for b in rank] for rank in ranks])
    packs, text_bytes = _epoch(rows, text)
    fill = np.mean([bounds[-1] for rank in packs for (bounds,) in rank]) / _TOKENS
    million = setup.sized(10**6, 20_000)
    results = [
        Row("Padding in duration buckets", [100 * (1 - seconds.sum() / padded)], "%", at_most(4)),
        Row(
            "Padding in fixed batches of 16", [100 * (1 - fixed.mean() / fixed.max(1).mean())], "%"
        ),
        Row(
            "Share of the budget used",
            [100 * seconds.sum() / (_SECONDS * len(batches))],
            "%",
            at_least(88),
            "by sound, not counting padding",
        ),
        Row("Attention cost of a step's slowest rank", [(costs.max(0) / costs.mean(0)).mean()]),
        Row(f"Fill of rows of {_TOKENS:,} tokens", [100 * float(fill)], "%", at_least(99)),
        Row("Bytes read in an epoch, duration buckets", [speech_bytes], "x", at_most(1.15)),
        Row("Bytes read in an epoch, packed rows", [text_bytes], "x", at_most(1.15)),
    ]
    for name, rule, values, make in (
        ("duration buckets", ByLength(_SECONDS), durations(million), by_duration),
        ("packed rows", BestFit(_TOKENS), token_counts(million), rows),
    ):
        counting, making = zip(*(_plan(rule, values) for _ in range(setup.rounds)), strict=True)
        detail = f"and {np.median(making):.2g} s more, spread over the epoch and the ranks"
        results.append(
            Row(f"Planning a million samples, {name}", counting, "s", at_most(1.5), detail)
        )
        read = np.array([_resumes(make, seed) for seed in range(setup.rounds)])
        early, late = np.split(read, 2, axis=1)
        title, middle = f"Bytes read to resume at 90%, against 10%, {name}", len(_EARLY) // 2
        at_90, at_10 = late[:, middle].tolist(), early[:, middle].tolist()
        results.append(compare(title, at_90, at_10, "MB", at_most(1.2)))
        title = f"The same, as the means of 85 to 95% and of 5 to 15%, {name}"
        results.append(compare(title, late.mean(1).tolist(), early.mean(1).tolist(), "MB"))
    return results


def _epoch(make: Callable[..., Dataset], folder: Path) -> tuple[list[list[Any]], float]:
    """Each rank's steps, and all the bytes that they read, as a multiple of the shards'."""
    with recorded() as reads:
        ranks = [list(Loader(make(rank=n, world_size=_RANKS), threads=0)) for n in range(_RANKS)]
    return ranks, bytes_in(reads) / sum(shard.stat().st_size for shard in folder.glob("*.tar"))


def _plan(rule: Any, values: Lengths) -> tuple[float, float]:
    """Seconds to the length and the first group, and then for all the other groups."""
    began, window = perf_counter(), WINDOW_BYTES // 60_000
    groups = groups_for(
        rule, count_blocks(rule, values, window), lambda a, b: values[a:b], window, 0
    )
    groups.samples_of(0)
    first = perf_counter()
    if sum(len(groups.samples_of(item)) for item in range(groups.total)) != len(values):
        raise RuntimeError("The groups do not hold each sample once.")
    return first - began, perf_counter() - first


def _resumes(make: Callable[..., Dataset], seed: int) -> list[float]:
    """Megabytes read up to the first batch, from each early and late point of an epoch."""
    with closing(Loader(make(seed=seed), threads=0)) as whole:
        stops = [max(1, len(whole) * percent // 100) for percent in (*_EARLY, *_LATE)]
        states = {step: whole.state_dict() for step, _ in enumerate(whole, 1) if step in stops}
    amounts = []
    for state in map(states.__getitem__, stops):
        with recorded() as reads, closing(Loader(make(seed=seed), threads=0)) as resumed:
            resumed.load_state_dict(state)
            next(iter(resumed))
        amounts.append(bytes_in(reads) / MB)
    return amounts
