"""Opening manifests as a source of records."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from wdsload.errors import SampleError, UsageError
from wdsload.packing.records import Bad, Record, RecordSource
from wdsload.packing.sources.manifest.links import link_rows
from wdsload.packing.sources.manifest.record_maker import RecordMaker
from wdsload.packing.sources.manifest.roles import (
    ManifestColumn,
    find_column,
    find_columns,
    local_path,
)
from wdsload.packing.sources.manifest.spans import Span, gather_spans
from wdsload.packing.sources.source_options import SourceOptions
from wdsload.tables import (
    BadRow,
    Fault,
    Row,
    Table,
    check_types,
    column_name,
    has_usual_name,
    names_a_file,
    read_table,
    refusal,
)

MAX_SPLITS = 100
# What is easily typed in two ways. "C++" and "A-" are not "C" and "A".
_SLIPS = re.compile(r"[\s\0_'\u2019]|(?<=\w)-(?=\w)|[.,;:!]+$")


@dataclass(frozen=True)
class _Manifest:
    table: Table
    root: str  # where its paths start
    split: str | None  # that its name says


def open_manifest(paths: list[str], splits: list[str] | None, how: SourceOptions) -> RecordSource:
    """`splits` has the split of each manifest, if their names say so."""
    roles = {column_name(str(name)): role for name, role in how.columns.items()}
    how = replace(how, columns=roles, types=check_types(how.types))
    manifests = []
    for number, path in enumerate(paths):
        root = os.path.abspath(how.root or os.path.dirname(path))
        table = _open_table(path, root, how)
        manifests.append(_Manifest(table, root, splits[number] if splits else None))
    return _Rows(manifests, how).source(how.draws_splits)


def _open_table(path: str, root: str, how: SourceOptions) -> Table:
    positions = [name for name in how.columns if name.isdigit()]

    def is_data(cells: list[str]) -> bool:
        for cell in cells:
            is_path = "." in cell or "/" in cell
            if names_a_file(cell) or (is_path and os.path.isfile(local_path(root, cell))):
                return True
        numbered = cells[:2] in (["0", "1"], ["", "0"])  # by pandas
        return bool(positions) and not numbered and not has_usual_name(cells)

    return read_table(path, how.encoding, typed=how.types, is_data=is_data)


def _by_name(given: Mapping[str, str], table: Table) -> dict[str, str]:
    """A number that is no column's name is its position, from 1."""
    positions = {str(position): name for position, name in enumerate(table.titles, 1)}
    positions |= {name: name for name in table.titles}
    return {positions.get(name, name): value for name, value in given.items()}


class _Rows:
    def __init__(self, manifests: list[_Manifest], how: SourceOptions) -> None:
        self._manifests = manifests
        tables, root = [manifest.table for manifest in manifests], manifests[0].root
        if len({table.all_text for table in tables}) > 1:
            raise UsageError("The manifests differ in format. Pack one, and append the next.")
        roles, types = _by_name(how.columns, tables[0]), _by_name(how.types, tables[0])
        self._columns, self._faults = find_columns(tables, roles, types, root)
        group = None if how.group_by is None else find_column(self._columns, how.group_by)
        self._maker = maker = RecordMaker(self._columns, group)
        is_known = maker.files or roles or "text" in maker.single or "skip" in maker.single
        if self._columns and not is_known:
            text = (
                f"No column of {tables[0].path} names files that exist under {root}. Its columns "
                f"are: {', '.join(self._columns)}. If its first row is no header, give the roles "
                "by position, as in --column 2=text. Say which column has the paths with --column "
                "NAME=file, or pack values alone with --column NAME=value."
            )
            self._faults.append(Fault(text))
        self._classes = self._find_classes(maker.single.get("label"), how.classes)
        self._splits = self._find_splits(maker.single.get("split"))
        self._linked: dict[int, int] = {}

    def source(self, draws_splits: bool) -> RecordSource:
        maker = self._maker
        if draws_splits and "split" in maker.single:
            name = maker.single["split"].name
            text = (
                f"The column {name} splits the manifest already, into {', '.join(self._splits)}. "
                "Leave out --split, and write any new split in that column. To ignore the column "
                f"and draw from all the rows, use --column {name}=value."
            )
            self._faults.append(Fault(text))
        if self._faults:
            bad = [Fault(f"{r.origin}: {r.reason}.") for r in self._made() if isinstance(r, Bad)]
            raise refusal(self._faults + bad)
        if maker.files and (draws_splits or "split" in maker.single):
            self._linked = link_rows(
                []
                if isinstance(row, BadRow)
                else maker.identities(row[1], manifest.root, draws_splits)
                for manifest, row in self._rows(with_files=draws_splits)
            )

        def records() -> Iterator[Record | Bad]:
            made: Iterator[Any] = self._made()
            yield from gather_spans(made) if "start" in maker.single else made
            for manifest in self._manifests:
                source.inputs += manifest.table.inputs

        first, *others = (manifest.table for manifest in self._manifests)
        more = f" and {len(others)} more" if others else ""
        source = RecordSource(
            [f"{first.path}{more}: {first.kind}", *map(maker.describe, self._columns.values())],
            records(),
            classes=self._classes,
            splits=self._splits,
        )
        if "key" not in maker.single or "start" in maker.single:
            source.repeated_keys = "rename"
        return source

    def _rows(self, with_files: bool = True) -> Iterator[tuple[_Manifest, Row | BadRow]]:
        for manifest in self._manifests:
            for row in manifest.table.rows(with_files):
                yield manifest, row

    def _made(self) -> Iterator[Record | tuple[Record, Span] | Bad]:
        """A record for each row, with its span if the rows are spans."""
        maker = self._maker
        numbers = {name: number for number, name in enumerate(self._classes or ())}
        firsts: dict[int, Record] = {}
        for number, (manifest, row) in enumerate(self._rows()):
            try:
                if isinstance(row, BadRow):
                    raise SampleError(row.reason)
                split, span = self._split_of(row[1], manifest), None
                if "start" in maker.single and not self._faults:
                    record, span = maker.span(*row, manifest.root, split, numbers)
                else:
                    record = maker.record(*row, manifest.root, split)
                if number in self._linked:
                    group = record.group or record.key or f"{number:09d}"
                    bare = record._replace(fields={}, group=group)
                    record = _beside(record, firsts.setdefault(self._linked[number], bare))
                yield record if span is None else (record, span)
            except SampleError as error:
                yield Bad(row[0], str(error))

    def _split_of(self, cells: Mapping[str, Any], manifest: _Manifest) -> str | None:
        split = self._maker.split_of(cells) or manifest.split
        if manifest.split and split != manifest.split:
            raise SampleError(
                f"its split is {split}, in a file that is named for {manifest.split}. To go by "
                f"the names of the files, use --column {self._maker.single['split'].name}=value"
            )
        if split and split not in self._splits:
            raise SampleError("it has no split")
        return split

    def _find_splits(self, column: ManifestColumn | None) -> list[str]:
        named = [manifest.split for manifest in self._manifests if manifest.split]
        if named or not column:
            return list(dict.fromkeys(named))
        splits = sorted({text.casefold() for text in column.texts()})
        odd = [name for name in splits if not re.fullmatch(r"\w[\w-]{0,99}", name)]
        if odd or len(splits) > MAX_SPLITS:
            cause = f"{odd[0]!r:.80}" if odd else f"over {MAX_SPLITS} values"
            text = (
                f"The column {column.name} has {cause}, and a split's name is one of a few words, "
                f"such as train or val. Correct that, or use --column {column.name}=value."
            )
            self._faults.append(Fault(text, ("--column", f"{column.name}=value")))
        return sorted(splits, key=lambda name: name != "train")

    def _find_classes(
        self, label: ManifestColumn | None, given: list[str] | None
    ) -> list[str] | None:
        """None where packing numbers the labels, or they are numbers."""
        if not label:
            return None
        stored = [manifest.table.class_names.get(label.name) for manifest in self._manifests]
        if any(names != stored[0] for names in stored):
            raise UsageError("The manifests number their classes differently. Pack them apart.")
        if label.type.whole_numbers or stored[0]:
            return stored[0]
        names = sorted(label.texts())
        if not given and not label.type.given:
            self._faults += _label_faults(label.name, names)
        return (given or names) if "start" in self._maker.single else None


def _label_faults(column: str, names: list[str]) -> list[Fault]:
    """Class names that are likely numbers, or one name typed in two ways. `names` are sorted."""
    as_names = f"--type {column}=text"
    if all(name.isdecimal() for name in names):
        for number, name in enumerate(names):
            if name.lstrip("0") != str(number).lstrip("0"):
                text = (
                    f"The labels in the column {column} are text, so {name!r} would be class "
                    f"{number}. Use --type {column}=number, or {as_names} if they are names."
                )
                return [Fault(text, ("--type", f"{column}=number"))]
    alike: dict[str, list[str]] = {}
    for name in names:
        plain = _SLIPS.sub("", unicodedata.normalize("NFKC", name).casefold())
        alike.setdefault(plain or name, []).append(repr(name))
    return [
        Fault(
            f"The labels {' and '.join(same)} in the column {column} look alike. Spell them in one "
            f"way, or use {as_names} if they are different classes.",
            ("--type", f"{column}=text"),
        )
        for same in alike.values()
        if len(same) > 1
    ]


def _beside(record: Record, first: Record) -> Record:
    """On the same side of a split as the first record that it shares a file with."""
    if record.split != first.split:
        raise SampleError(
            f"it is in the split {record.split}, and shares a file with {first.origin} in "
            f"{first.split}. If splits may share that file, use --column NAME=shared-file"
        )
    return record._replace(group=first.group)
