"""An index or count file gives our errors, or a catalog that is whole and names no command."""

import contextlib
import json

from wdsload.errors import DamageError, UsageError
from wdsload.format.other_counts import COUNT_FILES, parse_counts
from wdsload.format.shard_index import checksum_of, columns_of, parse_index
from wdsload.storage import is_pipe


def seeds() -> list[bytes]:
    wids = {"url": "a.tar", "nsamples": 2, "filesize": 4096}
    ours = {**wids, "sidecar": "s3://b/a", "sidecar_size": 9, "header_size": 5, "digest": "ab"}
    facts = {"version": 1, "fields": ["x"], "classes": None, "shuffled": True, "extra": {}}
    documents = [
        {"wdsload": facts, "shardlist": [ours, {**ours, "inflated_size": 8192}]},
        {"base": "http://h/d", "datasets": [], "shardlist": [wids, {**wids, "url": "/p/ipe:x"}]},
        {"splits": {"train": {"filenames": ["a.tar"], "shard_lengths": [2]}}},
        {"shard_counts": {"a.tar": 2}},
    ]
    return [json.dumps(document, separators=(",", ":")).encode() for document in documents]


def check(data: bytes) -> None:
    for extract in COUNT_FILES.values():
        assert all(count >= 0 for count in parse_counts(data, "fuzz", extract).values())
    for version in (data, _with_checksum(data)):
        for url in ("/data/shardindex.json", "https://host/shardindex.json?token=1"):
            try:
                catalog = parse_index(version, url)
            except (DamageError, UsageError):
                continue
            assert catalog.counts is not None
            assert catalog.counts.tolist() == [shard.samples for shard in catalog.shards]
            assert not any(is_pipe(shard.url) for shard in catalog.shards)
            assert (catalog.counts >= 0).all() and len(catalog.sizes) == len(catalog.shards)
            assert catalog.fingerprint


def _with_checksum(data: bytes) -> bytes:
    """Lets mutations past the index's checksum."""
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        index = json.loads(data)
        index["wdsload"]["checksum"] = checksum_of(index["wdsload"], columns_of(index["shardlist"]))
        return json.dumps(index).encode()
    return data
