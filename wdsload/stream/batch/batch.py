"""A Batch: some rows of one step, as columns. This file is also the way to dicts and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wdsload.errors import UsageError
from wdsload.format.records import Record, Table
from wdsload.stream.batch.columns import Column, Fields, concatenated


@dataclass(slots=True)
class Batch:
    """Its rows have the same fields. A step whose samples differ is several batches.

    A row that fails or is filtered out leaves its batch, so `places` need not be consecutive.
    """

    column: Column  # a row's value is the sample
    places: Sequence[int]  # of the rows, in their step
    items: Sequence[int]  # seed each row's random draws, and say which source it is from
    records: Sequence[Record]  # as they were read; errors name them

    def __len__(self) -> int:
        return len(self.places)

    @property
    def fields(self) -> dict[str, Column]:
        if not has_fields(self):
            raise UsageError(
                f"a stage that picks fields by name got a {type(self.values()[0]).__name__}, not a "
                "dict. Move it before the to_tuple() or map() that made this value."
            )
        fields: dict[str, Column] = self.column.data
        return fields

    def values(self) -> Sequence[Any]:
        """The samples, as users' functions get them. Each dict is new."""
        return self.column.values()

    def with_column(self, column: Column) -> "Batch":
        return Batch(column, self.places, self.items, self.records)

    def with_fields(self, fields: dict[str, Column]) -> "Batch":
        return self.with_column(Fields(fields, form=dict, length=len(self)))

    def with_values(self, values: Sequence[Any]) -> "Batch":
        """With what a function has made of the samples."""
        if has_fields(self) and any(column.notes for column in self.fields.values()):
            records = list(map(Record.changed_to, self.as_records(), values))
        else:
            records = list(map(Record.of, values))
        is_alike = len({record.fields for record in records}) == 1
        return self.with_column(_column_of(records) if is_alike else Column(values))

    def as_records(self) -> Sequence[Record]:
        if not (has_fields(self) and self.fields):
            return list(map(Record.of, self.values()))
        fields = self.fields.items()
        notes = {name: column.notes for name, column in fields if column.notes}
        return Table({name: column.values() for name, column in fields}, notes)

    def take(self, rows: Sequence[int]) -> "Batch":
        places, items = ([each[row] for row in rows] for each in (self.places, self.items))
        return Batch(self.column.take(rows), places, items, take_records(self.records, rows))


def take_records(records: Sequence[Any], rows: Sequence[int]) -> Sequence[Any]:
    return records.take(rows) if isinstance(records, Table) else [records[row] for row in rows]


def has_fields(batch: Batch) -> bool:
    return isinstance(batch.column, Fields) and batch.column.form is dict


def as_padding(record: Any) -> Any:
    """Marked as a repeat, if it is a sample."""
    if isinstance(record, Record) and record.fields is not None:
        return record.changed_to(record.value() | {"__padding__": True})
    return record


def batches_of(
    records: Sequence[Record], places: Sequence[int], items: Sequence[int]
) -> list[Batch]:
    return _split(Batch(Column(records), places, items, records), records)


def by_fields(batches: Sequence[Batch]) -> list[Batch]:
    """One batch for each set of fields, with those as its columns."""
    if len(batches) == 1 and has_fields(batches[0]):
        return list(batches)
    groups: dict[Any, list[Batch]] = {}
    for batch in batches:
        parts = [batch]
        if not has_fields(batch):
            values = [dict(v) if isinstance(v, Mapping) else v for v in batch.values()]
            parts = _split(batch, list(map(Record.of, values)))
        for part in parts:
            groups.setdefault(has_fields(part) and tuple(part.fields), []).append(part)
    return list(map(merged, groups.values()))


def merged(batches: Sequence[Batch]) -> Batch:
    """All their rows, in the order of their places."""
    if len(batches) == 1:
        return batches[0]
    whole = Batch(
        concatenated([batch.column for batch in batches]),
        [place for batch in batches for place in batch.places],
        [item for batch in batches for item in batch.items],
        [record for batch in batches for record in batch.records],
    )
    return whole.take(sorted(range(len(whole)), key=whole.places.__getitem__))


def _split(batch: Batch, records: Sequence[Record]) -> list[Batch]:
    """`records` are the values of its rows."""
    if isinstance(records, Table):
        return [batch.with_column(_column_of(records))]
    forms = [record.fields for record in records]
    if forms.count(forms[0]) == len(forms):
        return [batch.with_column(_column_of(records))]
    groups: dict[Any, list[int]] = {}
    for row, form in enumerate(forms):
        groups.setdefault(form, []).append(row)
    batch = batch.with_column(Column(records))
    parts = [batch.take(rows) for rows in groups.values()]
    return [part.with_column(_column_of(part.values())) for part in parts]


def _column_of(records: Sequence[Record]) -> Column:
    """Of records with the same fields."""
    if not isinstance(records, Table):
        if not records[0].fields:
            return Column([record.value() for record in records])
        records = Table.of(records)
    fields = {name: Column(own, records.notes.get(name)) for name, own in records.columns.items()}
    return Fields(fields, form=dict, length=len(records))
