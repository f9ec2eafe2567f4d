"""The sample counts that other tools leave beside their shards."""

import json
import logging
from collections.abc import Callable
from typing import Any

from wdsload.storage import redact

ENERGON_NAME = ".nv-meta/.info.json"

_log = logging.getLogger("wdsload")


def stats_name(shard_name: str) -> str:
    """img2dataset writes 00000_stats.json beside 00000.tar."""
    return shard_name.removesuffix(".tar") + "_stats.json"


def _timm_counts(document: Any) -> dict[str, int]:
    return {
        name: count
        for split in document["splits"].values()
        for name, count in zip(split["filenames"], split["shard_lengths"], strict=True)
    }


# File name -> counts by shard path, in order of preference. A new name here would turn
# uncounted datasets into counted ones, which changes their order and refuses their saved states.
COUNT_FILES: dict[str, Callable[[Any], Any]] = {
    "sizes.json": lambda document: document,
    "_info.json": _timm_counts,
    ENERGON_NAME: lambda document: document["shard_counts"],
}


def parse_counts(data: bytes, url: str, extract: Callable[[Any], Any]) -> dict[str, int]:
    """Empty, with a warning, if the file is not what its name suggests: it is not ours."""
    try:
        counts = {name: int(str(count)) for name, count in extract(json.loads(data)).items()}
        if all(isinstance(name, str) and 0 <= n < 1 << 56 for name, n in counts.items()):
            return counts
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        pass
    _log.warning("%s gives no sample counts in a layout that is known; ignoring it.", redact(url))
    return {}
