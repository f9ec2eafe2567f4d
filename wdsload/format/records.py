"""A sample as it was read, in the form in which it waits in a shuffle buffer."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any, NamedTuple

# By field, bytes that say more about that very value: a JPEG's entry points, or the file that a
# decoded palette image came from.
Notes = dict[str, bytes]


class Record(NamedTuple):
    """It never changes, so it can be delivered many times. `zip` turns records into columns."""

    fields: tuple[str, ...] | None  # None for a value that is no dict, as filters may give
    values: tuple[Any, ...]
    notes: Notes | None = None

    @classmethod
    def of(cls, value: Any, notes: Notes | None = None) -> "Record":
        if type(value) is dict:
            return cls(tuple(value), tuple(value.values()), notes)
        return cls(None, (value,))

    def value(self) -> Any:
        """A new dict each time."""
        if self.fields is None:
            return self.values[0]
        return dict(zip(self.fields, self.values, strict=True))

    def get(self, field: str) -> Any:
        if self.fields and field in self.fields:
            return self.values[self.fields.index(field)]
        return None

    def changed_to(self, value: Any) -> "Record":
        """Keeps the notes of the values that are still the same objects, under any name."""
        if not self.notes or type(value) is not dict:
            return Record.of(value)
        found = ((self.get(field), note) for field, note in self.notes.items())
        noted = {id(own): note for own, note in found if own is not None}
        return Record.of(value, {f: noted[id(v)] for f, v in value.items() if id(v) in noted})

    def stored_bytes(self) -> int:
        return sum([len(value) for value in self.values if type(value) is bytes])


def records_of(
    fields: tuple[str, ...], rows: Iterable[tuple[Any, ...]], notes: Iterable[Notes | None]
) -> list[Record]:
    """Without running any Python for each."""
    return list(map(tuple.__new__, repeat(Record), zip(repeat(fields), rows, notes)))
