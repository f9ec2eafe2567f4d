"""The kinds of column. A column has one value for each row, and never changes.

Column      a list of any values, such as the bytes that were read
Dense       the rows of one tensor
Normalized  images with a Normalize still to come, so that uint8 is what travels
Fields      a dict or a tuple in each row, kept as a column for each of its fields
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import torch

from wdsload.transforms.draws import Floats
from wdsload.transforms.erasing import erase
from wdsload.transforms.normalize import Empty, Normalize


@dataclass(eq=False)
class Column:
    data: Any
    notes: Sequence[bytes | None] | None = None  # as in a `Record`: entry points, for JPEGs

    def __len__(self) -> int:
        return len(self.data)

    def values(self) -> Sequence[Any]:
        """One for each row."""
        values: Sequence[Any] = self.data
        return values

    def take(self, rows: Sequence[int]) -> "Column":
        values = self.values()
        return Column([values[row] for row in rows], self.notes and [self.notes[r] for r in rows])

    def changed(self, change: Callable[["Column"], "Column"]) -> "Column":
        """With `change` applied to each of the columns that it is made of."""
        return change(self)


@dataclass(eq=False)
class Dense(Column):
    are_arrays: bool = False  # a row stands for a NumPy array

    def values(self) -> Sequence[Any]:
        return list(self.data.numpy() if self.are_arrays else self.data.unbind())


@dataclass(eq=False, kw_only=True)
class Normalized(Column):
    """`data` is a tensor or a list. With `is_one_row` all of it is one value, as in a batch."""

    normalize: Normalize
    erasing: Sequence[Floats | None]  # for each part of `data`, the steps that follow
    is_one_row: bool = False

    def __len__(self) -> int:
        return 1 if self.is_one_row else len(self.data)

    def values(self) -> Sequence[Any]:
        return self.computed().values()

    def take(self, rows: Sequence[int]) -> Column:
        data, erasing = ([each[row] for row in rows] for each in (self.data, self.erasing))
        return replace(self, data=data, erasing=erasing)

    def computed(self, empty: Empty | None = None) -> Column:
        is_dense = isinstance(self.data, torch.Tensor)
        floats = self.normalize(self.data, empty) if is_dense else [*map(self.normalize, self.data)]
        for row, steps in enumerate(self.erasing):
            if steps is not None:
                erase(floats[row], steps)
        if self.is_one_row:
            return Column([floats])
        return Dense(floats) if is_dense else Column(floats)


@dataclass(eq=False, kw_only=True)
class Fields(Column):
    """`data` has a column under each name, or under each place in a tuple or list."""

    form: type[Any]  # of a row
    length: int

    @classmethod
    def of(cls, form: type[Any], columns: Iterable[Column], length: int) -> "Fields":
        return cls(dict(enumerate(columns)), form=form, length=length)

    def __len__(self) -> int:
        return self.length

    def values(self) -> Sequence[Any]:
        columns = [column.values() for column in self.data.values()]
        rows = zip(*columns, strict=True) if columns else repeat((), self.length)
        if self.form is dict:
            return list(map(dict, map(zip, repeat(tuple(self.data)), rows)))
        return list(map(getattr(self.form, "_make", self.form), rows))

    def take(self, rows: Sequence[int]) -> Column:
        columns = {name: column.take(rows) for name, column in self.data.items()}
        return Fields(columns, form=self.form, length=len(rows))

    def changed(self, change: Callable[[Column], Column]) -> Column:
        columns = {name: column.changed(change) for name, column in self.data.items()}
        return Fields(columns, form=self.form, length=self.length)


def with_floats(column: Column, empty: Empty | None = None) -> Column:
    """With every Normalize carried out."""
    return column.changed(lambda c: c.computed(empty) if isinstance(c, Normalized) else c)


def concatenated(columns: Sequence[Column]) -> Column:
    """It keeps their fields, notes and Normalize, where all have the same."""
    first: Any = columns[0]
    others: Sequence[Any] = columns
    is_one_kind = all(type(column) is type(first) for column in columns)
    are_fields = is_one_kind and isinstance(first, Fields)
    if are_fields and len({(column.form, *column.data) for column in others}) == 1:
        joined = {name: concatenated([c.data[name] for c in columns]) for name in first.data}
        return Fields(joined, form=first.form, length=sum(map(len, columns)))
    are_normalized = is_one_kind and isinstance(first, Normalized)
    if are_normalized and len({column.normalize for column in others}) == 1:
        data = [value for column in columns for value in column.data]
        erasing = [steps for column in others for steps in column.erasing]
        return Normalized(data, normalize=first.normalize, erasing=erasing)
    notes = None
    if any(column.notes for column in columns):
        notes = [note for c in columns for note in c.notes or [None] * len(c)]
    return Column([value for column in columns for value in column.values()], notes)
