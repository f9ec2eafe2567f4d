"""The columns of samples with joins: their own, and those that each join brings."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from wdsload.columns.arrow import Values, with_nulls
from wdsload.columns.join.fields import DatasetJoin, Join, TableJoin
from wdsload.columns.reading import Columns
from wdsload.columns.selection import Selection, starts_of
from wdsload.format import Catalog
from wdsload.plan.hashing import Ints
from wdsload.storage import Storage

_NEVER_JOINED = ("key", "bytes")


class JoinedColumns(Columns):
    """A column comes from where its field comes from: `latent.npy.shape` with `latent.npy`, and
    `width` with a `jpg` that replaces the samples' own. Any other name that several have is that
    of the samples, or else of the first join.
    """

    def __init__(
        self, catalog: Catalog, storage: Storage, selection: Selection, joins: Sequence[Join]
    ) -> None:
        super().__init__(catalog, storage, selection)
        self._joins = joins
        self._partners: dict[Join, Columns] = {
            join: Columns(join.catalog, join.storage, Selection(starts_of(join.catalog)))
            for join in joins
            if isinstance(join, DatasetJoin)
        }
        self._origins: dict[str, Join | None] = {}

    def read(self, name: str, start: int, stop: int) -> Values:
        join = self._origin(name)
        if join is None or start >= stop:
            return super().read(name, start, stop)
        numbers = self._selection.take(np.arange(start, stop, dtype=np.int64))
        if isinstance(join, TableJoin):
            return join.column(name, numbers)
        assert isinstance(join, DatasetJoin)
        return self._partner_values(join, name, numbers)

    def __contains__(self, name: object) -> bool:
        return self._origin(str(name)) is not None or name in self._names

    @property
    def revision(self) -> str:
        return super().revision + "".join(other.revision for other in self._partners.values())

    @cached_property
    def _names(self) -> dict[str, None]:
        names = dict(self._stored_names)
        for join in self._joins:
            brought = self._partners.get(join, join.fields)
            names |= dict.fromkeys(name for name in brought if name not in _NEVER_JOINED)
        return names

    def _partner_values(self, join: DatasetJoin, name: str, numbers: Ints) -> Values:
        rows, wanted, places = join.partner_numbers(numbers)
        if not len(rows):
            return np.full(len(numbers), np.nan)
        found = self._partners[join].take(name, wanted)[places]
        if len(rows) == len(numbers):
            return found
        values, absent = np.zeros(len(numbers), found.dtype), np.ones(len(numbers), bool)
        values[rows], absent[rows] = found, False
        return with_nulls(values, absent)

    def _origin(self, name: str) -> Join | None:
        """None for a column of the samples' own, or of nobody's."""
        if name not in self._origins:
            self._origins[name] = self._find_origin(name)
        return self._origins[name]

    def _find_origin(self, name: str) -> Join | None:
        for number, join in reversed(list(enumerate(self._joins))):
            if self._brings_field_of(join, name, self._joins[:number]):
                return join
        if name in _NEVER_JOINED or not self._partners:
            return None
        everyone: list[tuple[Join | None, Columns]] = [(None, self), *self._partners.items()]
        for origin, columns in everyone:
            if columns.starts_with_column(name):
                return origin
        # Only a rare column makes it necessary to look into every shard.
        return next((j for j, columns in everyone if name in columns._stored_names), None)

    def _brings_field_of(self, join: Join, name: str, earlier: Sequence[Join]) -> bool:
        if join not in self._partners:
            return name in join.fields
        partner = self._partners[join]
        if not {name, f"{name}.json", name.rpartition(".")[0]}.isdisjoint(join.fields):
            return partner.starts_with_column(name) or name in partner
        before = {*(self._catalog.fields or ()), *(f for each in earlier for f in each.fields)}
        replaced = before.intersection(join.fields)
        return any(partner.starts_with_column(f"{field}.{name}") for field in replaced)
