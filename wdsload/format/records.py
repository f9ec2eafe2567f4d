"""Samples as they were read: many as a Table of columns, or one by one as Records."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, repeat
from typing import Any, NamedTuple

# By field, bytes that say more about that very value: a JPEG's entry points, or the file that a
# decoded palette image came from.
Notes = dict[str, bytes]
NoteColumns = Mapping[str, Sequence[bytes | None]]


class Record(NamedTuple):
    """One sample. It never changes, so it can be delivered many times."""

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


@dataclass(slots=True)
class Table(Sequence[Record]):
    """Samples that have the same fields. No object is made for a sample, unless it is asked for."""

    columns: dict[str, Sequence[Any]]  # by field; there is at least one
    notes: NoteColumns

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Table":
        forms, rows, notes = zip(*records, strict=True)
        columns: dict[str, Any] = dict(zip(forms[0], zip(*rows, strict=True), strict=True))
        noted = set().union(*filter(None, notes)).intersection(columns)
        return cls(columns, {name: [own and own.get(name) for own in notes] for name in noted})

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return self.take(range(len(self))[row])
        values = tuple([column[row] for column in self.columns.values()])
        return Record(tuple(self.columns), values, notes_at(self.notes, row))

    def __iter__(self) -> Iterator[Record]:
        notes = map(partial(notes_at, self.notes), count()) if self.notes else repeat(None)
        rows = zip(*self.columns.values(), strict=True)
        return map(Record, repeat(tuple(self.columns)), rows, notes)

    def take(self, rows: Sequence[int]) -> "Table":
        columns, notes = (
            {name: [column[row] for row in rows] for name, column in each.items()}
            for each in (self.columns, self.notes)
        )
        return Table(dict(columns), dict(notes))


def notes_at(columns: NoteColumns, row: int) -> Notes | None:
    found = ((name, column[row]) for name, column in columns.items())
    return {name: note for name, note in found if note} or None
