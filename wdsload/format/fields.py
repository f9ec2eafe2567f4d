"""Which fields a name or pattern stands for, in `fields=`, `to_tuple` and every other stage."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name or "[" in name


@lru_cache(maxsize=4096)
def matches(field: str, patterns: tuple[str, ...]) -> bool:
    """In any letter case. "*.jpg" also matches the field "jpg"."""
    field = field.lower()
    return any(
        field in (pattern, pattern.removeprefix("*.")) or fnmatchcase(field, pattern)
        for pattern in map(str.lower, patterns)
    )


def matching(fields: Iterable[Any], patterns: Sequence[str]) -> list[str]:
    """Those that match, in the given order. Entries such as `__key__` match no pattern."""
    names = [name for name in fields if isinstance(name, str) and not name.startswith("__")]
    return [name for name in names if matches(name, tuple(patterns))]


def natural_order(name: str) -> list[Any]:
    """Sorts 2.jpg before 10.jpg."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", name))]
