"""Globs in a bucket: one listing, narrowed by the text before the first wildcard."""

import re
from fnmatch import fnmatchcase
from itertools import takewhile

from wdsload.errors import UsageError
from wdsload.storage.remote import Remote
from wdsload.storage.urls import is_http, redact

_HIDDEN = ("._", ".wdsload")  # what macOS leaves beside a copied file, and our own folder


def match(pattern: str, remote: Remote) -> list[str]:
    fixed = re.split(r"[*?[]", pattern, maxsplit=1)[0]
    if is_http(pattern) or fixed.count("/") < 3:
        raise UsageError(
            f"Cannot expand {redact(pattern)}: web servers and bucket names cannot be listed. "
            "Name the shards with braces, as in shard-{000..099}.tar."
        )
    folder = fixed[: fixed.rindex("/") + 1]
    parts = pattern[len(folder) :].split("/")
    entries = remote.list(folder, fixed[len(folder) :], len(parts) > 1 or "**" in parts)
    return sorted(url for url, _ in entries if _matches(parts, url[len(folder) :].split("/")))


def _matches(patterns: list[str], names: list[str]) -> bool:
    if not patterns or not names:
        return not patterns and not names
    if names[0].startswith(_HIDDEN) and patterns[0] != "**" and not patterns[0].startswith("."):
        return False
    if patterns[0] == "**":
        visible = len(list(takewhile(lambda name: not name.startswith(_HIDDEN), names)))
        return any(_matches(patterns[1:], names[skip:]) for skip in range(visible + 1))
    return fnmatchcase(names[0], patterns[0]) and _matches(patterns[1:], names[1:])
