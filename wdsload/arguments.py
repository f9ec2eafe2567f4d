"""Checks for the kinds of argument that many functions take."""

import operator
import re
from typing import Any

from wdsload.errors import UsageError

_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def whole_number(name: str, value: Any, minimum: int = 1, most: int | None = None) -> int:
    try:
        number = minimum - 1 if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = minimum - 1
    if number < minimum:
        raise UsageError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    if most is not None and number > most:
        raise UsageError(f"{name} can be at most {most:,}, not {number:,}.")
    return number


def parse_size(name: str, value: int | float | str) -> int:
    """Bytes in a number, or in text such as "256MB" (powers of 1000) or "1.5GiB" (of 1024)."""
    if match := _SIZE.fullmatch(str(value)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        size = float(number) * (1024 if binary else 1000) ** power
        if 1 <= size < 2**63:
            return int(size)
    raise UsageError(f'{name} must be a size such as "256MB" or a number of bytes, not {value!r}.')


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def one_of(name: str, value: object, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
