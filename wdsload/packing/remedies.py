"""The whole command that settles a refusal.

A source knows the flag that helps, but not the rest of the command. So its message has a line from
`suggest`, and `pack` fills in the source, the destination and the flags that were given.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import Any

from wdsload.storage import quoted

SUGGESTION = re.compile(r"\n  wds-pack (.+?) DEST\b(.*)")
_FLAGS = {"columns": "column", "types": "type", "masks": "mask", "classes": "class"}
_PYTHON_ONLY = ("fields", "progress")
_MOST_NAMED, _MOST_ALIKE = 30, 10  # bad samples in one message, and of one cause
_PARTICULARS = re.compile(r"\S*[\d./]\S*")  # numbers and paths


def suggest(*flags: str, source: str | None = None) -> str:
    """A line for a message. `source` is what to pack instead, such as a pattern."""
    first = "SOURCE" if source is None else quoted(source)
    return f"\n  wds-pack {first} DEST{''.join(' ' + quoted(flag) for flag in flags)}"


def describe_faults(faults: Sequence[tuple[str, str]]) -> str:
    """The message for bad samples, each given as its place and its cause."""
    # Each cause is named before any is named twice, so that a common one hides no other.
    by_cause: dict[str, list[int]] = {}
    for number, (_, cause) in enumerate(faults):
        by_cause.setdefault(_PARTICULARS.sub("", cause), []).append(number)
    in_turn = chain.from_iterable(zip_longest(*(each[:_MOST_ALIKE] for each in by_cause.values())))
    named = sorted(islice((number for number in in_turn if number is not None), _MOST_NAMED))

    lines, explained = [], set()
    for place, cause in (faults[number] for number in named):
        if SUGGESTION.search(cause) and cause in explained:
            cause = cause.partition(". ")[0]
        explained.add(cause)
        lines.append(f"{place}: {cause if SUGGESTION.search(cause) else cause.rstrip('.') + '.'}")
    if len(faults) > len(named):
        lines.append(f"There are {len(faults):,} bad samples in all.")
    return (
        "\n".join(lines) + "\nCorrect that, or use --skip-bad (skip_bad=True) to leave such "
        f"samples out and list them in a report:{suggest('--skip-bad')}"
    )


def fill_in(message: str, source: Any, dest: Any, given: Mapping[str, Any]) -> str:
    """`given` holds the keywords of `pack` that differ from their defaults."""

    def command(line: re.Match[str]) -> str:
        own = dict(given)
        first = line[1]
        if first != "SOURCE" or "--layout" in line[2]:
            own.pop("layout", None)
        if first == "SOURCE":
            if not isinstance(source, str | os.PathLike):  # no command can name it
                return f"\n  ...{line[2]}"
            first = quoted(os.fsdecode(source))
        words = [os.fsdecode(dest), *_flags_of(own)]
        return f"\n  wds-pack {first} {' '.join(map(quoted, words))}{line[2]}"

    return SUGGESTION.sub(command, message)


def _flags_of(keywords: Mapping[str, Any]) -> Iterator[str]:
    for name, value in keywords.items():
        flag = "--" + _FLAGS.get(name, name).replace("_", "-")
        if name in _PYTHON_ONLY:
            continue
        if isinstance(value, bool):
            yield flag if value else f"--no-{flag[2:]}"
            continue
        if name == "storage_options":  # its values may be secrets
            flag, values = "--storage-option", [f"{key}=..." for key in value]
        elif callable(value):
            values = ["FILE.py:FUNCTION"]
        elif isinstance(value, Mapping):
            values = [f"{key}={each}" for key, each in value.items()]
        else:
            values = list(value) if isinstance(value, list | tuple) else [value]
        for each in values:
            yield from (flag, str(each))
