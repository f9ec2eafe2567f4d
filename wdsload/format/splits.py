"""The splits that timm and Energon define over one folder of shards, so that none are mixed."""

import json
import logging
import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from braceexpand import braceexpand

from wdsload.errors import UsageError
from wdsload.format.catalog import Catalog
from wdsload.format.shard_index import resolve
from wdsload.storage import basename, join, redact

_MOST_NAMES = 5_000_000
_MOST_PATTERNS = 8  # in a message
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_DIGITS = re.compile(r"\d+")
_NUMBERED = re.compile(r"(.*?)(\d+)(\D*\.[a-z0-9.]+)", re.IGNORECASE)

_log = logging.getLogger("wdsload")


class Splits(NamedTuple):
    file: str
    parts: dict[str, set[str]]  # the URLs of each split's shards
    complete: bool  # a shard that is in no split is to be left out
    excluded_samples: dict[str, str]  # one example for each shard that has any

    def choose(self, urls: Sequence[str], where: str) -> list[str]:
        """Those of a folder's shards that make up its only split. Raises if there are several."""
        found = self.among(urls)
        if len(found) > 1:
            choices = "".join(f"\n{name}: {_pattern(part)}" for name, part in found.items())
            raise UsageError(
                f"{redact(where)} holds the splits {', '.join(found)}, according to "
                f"{redact(self.file)}. Name the shards of one:{choices}"
            )
        if not found or not self.complete:
            return list(urls)
        ((name, chosen),) = found.items()
        if examples := [self.excluded_samples[u] for u in chosen if u in self.excluded_samples]:
            raise UsageError(
                f"{redact(self.file)} excludes single samples, such as {examples[0]!r}, which is "
                f"not supported. To read them all, name the shards: {_pattern(chosen)}"
            )
        if left_out := len(urls) - len(chosen):
            _log.warning(
                "Leaving out %d of the shards in %s: %s does not put them in the split %r.",
                *(left_out, redact(where), redact(self.file), name),
            )
        return chosen

    def among(self, urls: Sequence[str]) -> dict[str, list[str]]:
        """The splits that have some of these shards. Several with the same shards count as one."""
        found: dict[str, list[str]] = {}
        for name, part in self.parts.items():
            if (present := [url for url in urls if url in part]) and present not in found.values():
                found[name] = present
        return found


def split_named(name: str) -> str | None:
    """The split that a word of this name stands for, as in imagenet-val-000.tar."""
    words = re.findall("[a-z]+", name.lower())
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), None)


def refuse_named_splits(catalog: Catalog, where: str) -> None:
    shapes = {_DIGITS.sub("0", name) for name in catalog.names} if len(catalog.shards) > 1 else ()
    if len({*map(split_named, shapes)} - {None}) > 1:
        parts: dict[str, set[str]] = {}
        for shard in catalog.shards:
            parts.setdefault(split_named(basename(shard.url)) or "other", set()).add(shard.url)
        Splits("the shards' names", parts, False, {}).choose([s.url for s in catalog.shards], where)


def _timm(data: bytes, folder: str, file: str) -> Splits:
    splits = json.loads(data)["splits"].items()
    parts = {name: {resolve(path, folder) for path in split["filenames"]} for name, split in splits}
    return Splits(file, parts, False, {})


def _energon(data: bytes, folder: str, file: str) -> Splits:
    import yaml

    try:
        document: Any = json.loads(data) if file.endswith(".json") else yaml.safe_load(data)
    except yaml.YAMLError as error:
        raise ValueError(error) from None
    excluded = set(_expanded(document.get("exclude") or ()))
    parts = {
        str(name): {
            resolve(path, folder) for path in _expanded(paths or ()) if path not in excluded
        }
        for name, paths in document["split_parts"].items()
    }
    samples = {
        resolve(path.partition(".tar/")[0] + ".tar", folder): path
        for path in sorted(excluded)
        if ".tar/" in path
    }
    return Splits(file, parts, True, samples)


SPLIT_FILES: dict[str, Callable[[bytes, str, str], Splits]] = {
    "_info.json": _timm,
    "info.json": _timm,
    ".nv-meta/split.yaml": _energon,
    ".nv-meta/split.json": _energon,
}


def parse_splits(data: bytes, folder: str, name: str) -> Splits | None:
    """None if the file is not what its name suggests: `info.json` can be anything."""
    file = join(folder, name)
    try:
        return SPLIT_FILES[name](data, folder, file)
    except UsageError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        if name.startswith(".nv-meta"):
            raise UsageError(
                f"{redact(file)} cannot be read, so the folder's splits cannot be kept apart. "
                "Correct that file, or name the shards of one split with a pattern."
            ) from None
        return None


def _expanded(patterns: Iterable[str]) -> Iterable[str]:
    for pattern in patterns:
        ranges = re.findall(r"(\d+)\.\.(\d+)", pattern)
        if math.prod(abs(int(last) - int(first)) + 1 for first, last in ranges) > _MOST_NAMES:
            raise ValueError("a range is too long")
        yield from braceexpand(pattern)


def _pattern(urls: Sequence[str]) -> str:
    """A source that names just these shards, with each run of numbers as a range."""

    def run_of(item: tuple[int, str]) -> Any:
        position, url = item
        match = _NUMBERED.fullmatch(url)
        return (match[1], len(match[2]), int(match[2]) - position, match[3]) if match else url

    patterns = []
    for _, items in groupby(enumerate(map(redact, urls)), run_of):
        first, *others = (url for _, url in items)
        if others and (start := _NUMBERED.fullmatch(first)):
            last = others[-1][start.start(2) : start.end(2)]
            first = f"{start[1]}{{{start[2]}..{last}}}{start[3]}"
        patterns.append(first)
    more = " and others" if len(patterns) > _MOST_PATTERNS else ""
    return "::".join(patterns[:_MOST_PATTERNS]) + more
