"""A lane's shuffle buffer: the samples that have arrived, by their position on the line."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wdsload.format import Table
from wdsload.plan.hashing import Ints
from wdsload.stream.read.spill import restored

_EMPTY = -1
_MOST_EMPTY_ROWS = 64  # for each one that is used; beyond that, records take less memory


class Buffer:
    """Tables with the fields of the first one are kept as columns, and all else as records.

    The columns are a ring: a sample's row is its position, modulo their length.
    """

    def __init__(self) -> None:
        self._records: dict[int, Any] = {}
        self._form: tuple[list[str], list[str]] | None = None  # the fields, and those with notes
        self._positions = np.full(1024, _EMPTY)
        self._columns: list[Any] = []

    def count_held(self, positions: Sequence[int]) -> int:
        """Of positions at which records were put."""
        return len(self._records.keys() & positions)

    def put(self, positions: Ints, records: Sequence[Any]) -> None:
        if not (isinstance(records, Table) and self._make_room(positions, records)):
            self._records.update(zip(positions.tolist(), records, strict=True))
            return
        rows = positions % len(self._positions)
        self._positions[rows] = positions
        new = (*records.columns.values(), *records.notes.values())
        for column, values in zip(self._columns, new, strict=True):
            column[rows] = np.fromiter(values, object, len(rows))

    def take(self, positions: Ints) -> Sequence[Any]:
        rows = positions % len(self._positions)
        are_in_columns = self._positions[rows] == positions
        if not are_in_columns.any():
            return restored(list(map(self._records.pop, positions.tolist())))
        if are_in_columns.all():
            return self._take_rows(rows)
        others = iter(self.take(positions[~are_in_columns]))
        table = iter(self._take_rows(rows[are_in_columns]))
        return [next(table if found else others) for found in are_in_columns.tolist()]

    def _take_rows(self, rows: Ints) -> Table:
        assert self._form
        (fields, noted), values = self._form, [column[rows].tolist() for column in self._columns]
        for column in self._columns:
            column[rows] = None
        self._positions[rows] = _EMPTY
        notes = dict(zip(noted, values[len(fields) :], strict=True))
        return Table(dict(zip(fields, values, strict=False)), notes)

    def _make_room(self, positions: Ints, table: Table) -> bool:
        form = list(table.columns), list(table.notes)
        if self._form is None:
            self._form = form
            self._columns = [np.empty(len(self._positions), object) for _ in form[0] + form[1]]
        if form != self._form:
            return False
        length = len(self._positions)
        if np.ptp(positions) < length and (self._positions[positions % length] == _EMPTY).all():
            return True
        used = np.flatnonzero(self._positions != _EMPTY)
        held = self._positions[used]
        length = 1 << int(np.ptp(np.append(held, positions))).bit_length()
        if length > _MOST_EMPTY_ROWS * (len(held) + len(positions)):
            return False
        self._positions = np.full(length, _EMPTY)
        self._positions[held % length] = held
        for number, old in enumerate(self._columns):
            self._columns[number] = np.empty(length, object)
            self._columns[number][held % length] = old[used]
        return True
