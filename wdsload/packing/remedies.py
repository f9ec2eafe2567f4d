"""The whole command that settles a refusal.

A source knows the flag that helps, but not the rest of the command. So its message has a line from
`suggest`, and `pack` fills in the source, the destination and the flags that were given.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from typing import Any

from wdsload.storage import redact

SUGGESTION = re.compile(r"\n  wds-pack (.+?) DEST\b(.*)")
_FLAGS = {"columns": "column", "types": "type", "masks": "mask", "classes": "class"}
_PYTHON_ONLY = ("fields", "progress")


def suggest(*flags: str, source: str | None = None) -> str:
    """A line for a message. `source` is what to pack instead, such as a pattern."""
    first = "SOURCE" if source is None else _quote(source)
    return f"\n  wds-pack {first} DEST{''.join(' ' + _quote(flag) for flag in flags)}"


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
            first = _quote(redact(os.fsdecode(source)))
        words = [redact(os.fsdecode(dest)), *_flags_of(own)]
        return f"\n  wds-pack {first} {' '.join(map(_quote, words))}{line[2]}"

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
        elif name == "like":
            values = [redact(str(value))]
        else:
            values = list(value) if isinstance(value, list | tuple) else [value]
        for each in values:
            yield from (flag, str(each))


def _quote(word: str) -> str:
    return subprocess.list2cmdline([word]) if os.name == "nt" else shlex.quote(word)
