"""Brace patterns such as shard-{000..099}.tar, counted before they are expanded."""

import contextlib
import re
from collections.abc import Iterator

from braceexpand import braceexpand

from wdsload.errors import UsageError
from wdsload.storage.urls import redact

MAX_NAMES = 5_000_000

_RANGE = r"\{(-?\d+|[A-Za-z])\.\.(-?\d+|[A-Za-z])(?:\.\.-?(\d+))?\}"


def count(pattern: str) -> int:
    """How many names the pattern stands for. Refuses more than MAX_NAMES."""
    # For each open brace: the names of its finished alternatives, and of the current one so far.
    levels = [[0, 1]]
    with _explained(pattern):
        for token in re.finditer(_RANGE + "|[{},]", pattern):
            if token[1]:
                start, end = (ord(n) if n.isalpha() else int(n) for n in token.group(1, 2))
                levels[-1][1] *= abs(end - start) // (int(token[3] or 1) or 1) + 1
            elif token[0] == "{":
                levels.append([0, 1])
            elif len(levels) > 1 and token[0] == ",":
                levels[-1] = [sum(levels[-1]), 1]
            elif len(levels) > 1:
                inner = sum(levels.pop())
                levels[-1][1] *= inner
    if max(map(sum, levels)) > MAX_NAMES:
        raise UsageError(
            f"{redact(pattern)} stands for more than {MAX_NAMES:,} names, which is the limit. "
            "Check the numbers in the braces."
        )
    return levels[0][1]


def first(pattern: str) -> str:
    # A step beyond the end leaves one value of each range, with its padding.
    shortened = re.sub(_RANGE, rf"{{\1..\2..{MAX_NAMES}0}}", pattern)
    with _explained(pattern):
        return str(next(braceexpand(shortened, escape=False)))


def expand(pattern: str) -> list[str]:
    count(pattern)
    with _explained(pattern):
        return list(braceexpand(pattern, escape=False))  # a backslash is Windows' separator


@contextlib.contextmanager
def _explained(pattern: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError):
        raise UsageError(
            f"{redact(pattern)} has unbalanced braces. Write a range as shard-{{000..099}}.tar."
        ) from None
