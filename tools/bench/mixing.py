"""Duration buckets over a mix of three speech corpora, and changes of course in mid-run."""

import json
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

import wdsload
from tools.bench import data
from tools.bench.contender import Contender
from tools.bench.harness import Row, Setup, at_most, compare, interleave, number
from tools.bench.reads import bytes_in, recorded
from wdsload import Dataset, Loader, mix

_RANKS = 4
_WEIGHTS = (0.6, 0.3, 0.1)
_SECONDS = 200  # in a batch
_CLIP_BYTES_A_SECOND = 8000  # speech in MP3 at 64 kbit/s
_CLIPS_A_BATCH = 30  # about, which gives both forms of the mix epochs of like size
_AFTER_MIX, _OF_BATCHES = _FORMS = "batches after a mix", "a mix of batches"


class Batch(NamedTuple):
    durations: list[float]
    corpora: list[int]
    size: int  # in bytes


def run(setup: Setup) -> list[Row]:
    corpora = [data.tenfold(setup, _corpus(setup, each)) for each in range(len(_WEIGHTS))]
    large = [data.tenfold(setup, corpus) for corpus in corpora]
    return [
        *_epoch_rows(corpora, setup.sized(60_000, 1000)),
        _first_batch_row(setup, large),
        *_change_rows(setup),
        *_seeking_rows(setup, large),
    ]


def _corpus(setup: Setup, corpus: int) -> Path:
    """Short prompts, audiobooks that are cut near 15 s, or talks with a long tail."""
    rng, count = np.random.default_rng(corpus), setup.sized(3334, 50)
    durations = (
        rng.lognormal(np.log(4), 0.35, count),
        17 - rng.gamma(1.5, 3, count),
        rng.lognormal(np.log(8), 0.8, count),
    )[corpus].clip(0.5, 35)

    def write(folder: Path) -> None:
        with wdsload.ShardWriter(folder) as writer:
            for seconds in durations.tolist():
                audio = bytes(int(seconds * _CLIP_BYTES_A_SECOND))
                writer.write({"bin": audio, "json": {"duration": seconds, "corpus": corpus}})

    return setup.cached(f"corpus-{corpus}", write)


def _mixed(form: str, corpora: Sequence[Any], clips: int, rank: int, **options: Any) -> Dataset:
    sources = [Dataset(each, rank=rank, world_size=_RANKS).shuffle().decode() for each in corpora]
    options |= {"max_total": _SECONDS, "by": "duration"}
    if form == _AFTER_MIX:
        return mix(sources, _WEIGHTS, epoch_size=clips).batched(**options)
    batched = [source.batched(**options) for source in sources]
    return mix(batched, _WEIGHTS, epoch_size=clips // _CLIPS_A_BATCH)


def _summary(samples: list[dict[str, Any]]) -> Batch:
    durations, corpora = ([s["json"][name] for s in samples] for name in ("duration", "corpus"))
    return Batch(durations, corpora, sum(len(sample["bin"]) for sample in samples))


def _epoch_rows(corpora: list[Path], clips: int) -> list[Row]:
    padding, drift, reading = {}, {}, {}
    for form in _FORMS:
        with recorded() as reads:
            ranks = (_mixed(form, corpora, clips, n, collate_fn=_summary) for n in range(_RANKS))
            steps = list(zip(*(list(Loader(each, threads=0)) for each in ranks), strict=True))
        batches = [batch for step in steps for batch in step]
        padded = sum(len(batch.durations) * max(batch.durations) for batch in batches)
        padding[form] = 100 * (1 - sum(sum(batch.durations) for batch in batches) / padded)
        reading[form] = bytes_in(reads) / sum(batch.size for batch in batches)
        counts = np.array([np.bincount(b.corpora, minlength=len(corpora)) for b in batches])
        if form == _OF_BATCHES:  # whose weights count batches
            counts = counts.clip(max=1)
        drift[form] = worst_drift(counts.reshape(len(steps), _RANKS, -1).sum(axis=1), _WEIGHTS)
    return [
        _worst("Padding in duration buckets over a mix of three corpora", padding, "%", 4),
        _worst("A source's share in each tenth of an epoch, off its weight", drift, "points", 3),
        _worst("Bytes read in an epoch of a mix, against those delivered", reading, "x", 1.2),
    ]


def worst_drift(counts: NDArray[Any], weights: Sequence[float]) -> float:
    """In percentage points, over all tenths and sources. `counts` is steps x sources."""
    tenths = np.array([tenth.sum(axis=0) for tenth in np.array_split(counts, min(10, len(counts)))])
    return 100 * float(np.abs(tenths / tenths.sum(axis=1, keepdims=True) - weights).max())


def _worst(name: str, figures: dict[str, float], unit: str, bound: float) -> Row:
    detail = "; ".join(f"{form}: {number(figure)}" for form, figure in figures.items())
    return Row(name, [max(figures.values())], unit, at_most(bound), detail)


def _first_batch_row(setup: Setup, corpora: list[Path]) -> Row:
    def in_new_process(form: str) -> float:
        options: dict[str, Any] = {"corpora": corpora, "clips": setup.sized(10**6, 10_000)}
        with Contender(f"{__name__}:first_batch", form=form, **options) as process:
            return float(process())

    for corpus in range(len(corpora)):
        data.warmed(_corpus(setup, corpus))
    turns = {form: partial(in_new_process, form) for form in setup.sized(_FORMS, _FORMS[:1])}
    times = interleave(turns, setup.rounds, warm_ups=0)
    medians = {form: float(np.median(each)) for form, each in times.items()}
    return _worst("A mix of a million clips in buckets, to the first batch", medians, "s", 2)


def first_batch(form: str, corpora: list[str], clips: int) -> Callable[[], float]:
    def timed() -> float:
        began = perf_counter()
        with Loader(_mixed(form, corpora, clips, _RANKS - 1)) as loader:
            next(iter(loader))
            return perf_counter() - began

    return timed


def _change_rows(setup: Setup) -> list[Row]:
    """Each change is made by another of the ranks, since all of them save the same position."""
    changes, steps_between = setup.sized(1000, 12), 5
    folder = data.tenfold(setup, data.small_shards(setup))
    weights = np.random.default_rng(0).uniform(1, 10, (changes + 1, len(_WEIGHTS))).tolist()
    sources = [
        [Dataset(folder, seed=n, rank=rank, world_size=_RANKS).shuffle() for n in range(3)]
        for rank in range(_RANKS)
    ]
    states: list[dict[str, Any]] = []  # the one before each change, and the last

    def changed(change: int, rank: int) -> Loader:
        loader = Loader(mix(sources[rank], weights[change], epoch_size=10**6), 32)
        if change:
            loader.load_state_dict(states[change - 1])
        return loader

    def seconds_to_a_batch(change: int) -> float:
        began = perf_counter()
        with changed(change, _RANKS - 1) as loader:
            next(iter(loader))
            loader.state_dict()
            return perf_counter() - began

    for change in range(changes + 1):
        with changed(change, change % _RANKS) as loader:
            loader.skip(steps_between)
            states.append(loader.state_dict())
    turns = {"tenth": partial(seconds_to_a_batch, 10), "last": partial(seconds_to_a_batch, changes)}
    times = interleave(turns, setup.rounds, setup.sized(1, 0))
    name = f"{changes:,} changes of weights in one epoch"
    return [
        Row(f"A state after {name}", [len(json.dumps(states[-1])) / 1000], "kB", at_most(10)),
        compare(
            f"The last of {name}, against the tenth", times["last"], times["tenth"], "s", at_most(1)
        ),
    ]


def _seeking_rows(setup: Setup, corpora: list[Path]) -> list[Row]:
    """Means over steps near each place, since one batch may need twice the reads of the next."""
    offsets = setup.sized(np.linspace(-0.02, 0.02, 5), np.zeros(1))

    def seconds(share: float) -> dict[str, float]:
        with Loader(_mixed(_AFTER_MIX, corpora, setup.sized(10**6, 1000), _RANKS - 1)) as loader:
            start, steps = loader.state_dict(), ((share + offsets) * len(loader)).astype(int)
            listing = skipping = 0.0
            for step in steps.tolist():
                loader.load_state_dict(start)
                began = perf_counter()
                loader.keys_at(step - len(loader) // 200)  # elsewhere, so that skip gains nothing
                listed = perf_counter()
                loader.skip(step)
                with closing(cast(Generator[Any, None, None], iter(loader))) as batches:
                    next(batches)
                    skipping += perf_counter() - listed
                listing += listed - began
        return {"keys_at": listing / len(steps), "skip and the next batch": skipping / len(steps)}

    turns = {"early": partial(seconds, 0.1), "late": partial(seconds, 0.9)}
    times = interleave(turns, setup.rounds, warm_ups=0)
    rows = []
    for name in times["late"][0]:
        late, early = ([each[name] for each in times[place]] for place in ("late", "early"))
        title = f"Time for {name} at 90% of an epoch, against 10%"
        rows.append(compare(title, late, early, "s", at_most(1.2)))
    return rows
