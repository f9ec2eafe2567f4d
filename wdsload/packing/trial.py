"""Converting a few samples before anything is written, to learn their size and fields."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from wdsload.format import sample_size
from wdsload.packing.layout import Integers
from wdsload.packing.listing import Listing, thaw
from wdsload.packing.records import Bad
from wdsload.packing.tasks import TaskOptions, prepare
from wdsload.threads import Pool

_SAMPLES = 32
_BYTES = 500 * 10**6


@dataclass
class Trial:
    examples: list[str]
    growth: float = 1.0
    multiplies: bool = False  # some record became several samples
    fields: Counter[str] = field(default_factory=Counter)  # empty if conversions keep them

    def estimate(self, sizes: Integers) -> Integers:
        return sizes if self.growth == 1 else np.ceil(sizes * self.growth).astype(np.int64)


def try_samples(listing: Listing, options: TaskOptions, jobs: int) -> Trial:
    trial = Trial([_example(listing, number) for number in range(min(3, len(listing)))])
    if not (options.conversions and options.conversions.changes_sizes):
        return trial

    sizes = np.asarray(listing.sizes)
    count = min(len(sizes), _SAMPLES, max(2, int(_BYTES / sizes.mean())))
    numbers = (2 * np.arange(count) + 1) * len(sizes) // (2 * count)
    before = after = tried = 0
    with Pool(min(jobs, count) if jobs > 1 else 0, "trial") as pool:
        batches = [[thaw(frozen)] for frozen in listing.frozen(numbers)]
        results = pool.map(partial(prepare, options), batches, jobs)
        for number, [result] in zip(numbers, results, strict=True):
            if isinstance(result, Bad):
                continue
            before, tried = before + int(sizes[number]), tried + 1
            trial.multiplies |= len(result.samples) > 1
            for key, converted in result.samples:
                after += sample_size(key, {name: len(data) for name, data in converted.items()})
                trial.fields.update(converted.keys())
    if after:
        trial.growth = after / before
        trial.fields = Counter({name: n * len(sizes) // tried for name, n in trial.fields.items()})
    return trial


def _example(listing: Listing, number: int) -> str:
    record = listing.record(number)
    parts = [
        f"{name} = {value[0] if isinstance(value, tuple) else _glimpse(value)}"
        for name, value in record.fields.items()
    ]
    if record.label is not None:
        parts.append(f"cls = {record.label}")
    return f"{record.key}: {', '.join(parts)}"


def _glimpse(data: bytes) -> str:
    text = data[:200].decode("utf-8", "replace")
    readable = "\ufffd" not in text[:-1] and text.isprintable()
    return text + "..." * (len(data) > 200) if readable else f"{len(data):,} bytes"
