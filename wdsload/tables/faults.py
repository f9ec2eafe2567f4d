"""All that is wrong with a table, as one error."""

from collections.abc import Sequence
from typing import NamedTuple

from wdsload.errors import UsageError

_MOST_SHOWN = 20


class Fault(NamedTuple):
    text: str  # the place, the cause and the remedy
    flags: tuple[str, ...] = ()  # those that most likely settle it


class TableError(UsageError):
    """The command that asked for the table can show itself again, with `flags` added."""

    flags: Sequence[str] = ()


def refusal(faults: Sequence[Fault]) -> TableError:
    lines = [fault.text for fault in faults[:_MOST_SHOWN]]
    if len(faults) > _MOST_SHOWN:
        lines.append(f"There are {len(faults) - _MOST_SHOWN:,} more faults.")
    error = TableError("\n".join(lines))
    error.flags = [flag for flags in dict.fromkeys(f.flags for f in faults) for flag in flags]
    return error
