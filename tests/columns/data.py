"""Small datasets with columns, and ways to open them without torch."""

import wdsload
from wdsload.columns.saving import open_view
from wdsload.storage import Storage


def scored(n):
    return {"cls": n, "json": {"score": n % 10 / 10, "group": "abbccc"[n % 6]}, "txt": f"old {n}"}


def key(n):
    return f"s{n:05d}"


def write(folder, samples, shard_samples=None):
    """`samples` is a count, or the samples' fields."""
    samples = map(scored, range(samples)) if isinstance(samples, int) else samples
    with wdsload.ShardWriter(folder, shard_samples=shard_samples) as writer:
        for n, sample in enumerate(samples):
            writer.write({"__key__": key(n), **sample})
    return folder


def columns_of(source):
    return open_view(source, Storage()).columns
