"""`dataset.columns`: the columns of the selected samples, gathered from the shards' files."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import TypeVar

import numpy as np
from xxhash import xxh3_64_hexdigest

from wdsload.columns.arrow import Values, common_type, converted, with_nulls
from wdsload.columns.files import ADDED, CARRIED, ColumnFile, files_of
from wdsload.columns.selection import ListedSelection, Selection
from wdsload.errors import NoSuchKeyError, UsageError
from wdsload.format import Catalog
from wdsload.format.classes import renumbered
from wdsload.format.fetch_cache import FetchCache
from wdsload.plan.hashing import Ints
from wdsload.storage import Storage, is_local, parent, redact
from wdsload.threads import Pool

T = TypeVar("T")
R = TypeVar("R")

_CACHE_BYTES = 32 << 20
_SHARDS_KEPT = 10_000
_REQUESTS = 16  # at once, to a bucket


class Columns(Mapping[str, Values]):
    """Each column as a NumPy array, with a value for each sample in stored order.

    A null is NaN among numbers, and None among anything else. Whole numbers with nulls become
    floats. A column of several types, such as numbers and text, holds the Python values.
    """

    def __init__(self, catalog: Catalog, storage: Storage, selection: Selection) -> None:
        self._catalog = catalog
        self._storage = storage
        self._selection = selection
        self._cache = FetchCache(_CACHE_BYTES, attrgetter("nbytes"))
        self._shards = FetchCache(_SHARDS_KEPT, bool)  # slow to make, and used for each column
        self._added_names: dict[tuple[str, str], list[str]] = {}  # alike for a folder's shards

    def __getitem__(self, name: str) -> Values:
        return self.read(name, 0, len(self._selection))

    def read(self, name: str, start: int, stop: int) -> Values:
        """The values at these positions. It reads the files of their shards, and no others."""
        if start >= stop:
            return np.empty(0)
        return self._read(name, self._selection, start, stop)

    def take(self, name: str, numbers: Ints) -> Values:
        """The values of the stored samples with these numbers, which ascend."""
        chosen = ListedSelection(self._selection.stored_starts, numbers)
        return self._read(name, chosen, 0, len(numbers))

    def starts_with_column(self, name: str) -> bool:
        """Whether the first shard has this column, under any of its names."""
        return any(name in file for file in self._first_files())

    def first_names(self) -> list[str]:
        """The columns of the first shard."""
        return [name for file in self._first_files() for name in file.names]

    def _first_files(self) -> list[ColumnFile]:
        shards = self._catalog.shards[:1]
        return [ColumnFile(self._storage, s, file) for s in shards for file in files_of(s)]

    def _read(self, name: str, selection: Selection, start: int, stop: int) -> Values:
        def read_part(part: tuple[int, slice]) -> tuple[slice, Values]:
            shard, span = part
            if stop - start == len(self._selection):
                values = self._read_shard(name, shard)
            else:  # its neighbours will be asked for too
                (values,) = self._cache.get(
                    name, [shard], lambda _: [self._read_shard(name, shard)]
                )
            is_all = type(selection) is Selection and span.stop - span.start == len(values)
            if len(values) and not is_all:
                values = values[selection.rows(shard, span)]
            return slice(span.start - start, span.stop - start), values

        parts = self._for_each(read_part, selection.spans(start, stop))
        if (values := _gathered(parts, stop - start)) is not None:
            return values
        if name not in self:
            raise self._no_such_column(name)
        return np.full(stop - start, np.nan)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __repr__(self) -> str:
        return f"Columns({', '.join(self)})"

    @property
    def revision(self) -> str:
        """Changes when columns are added or replaced. Empty if none ever was."""
        files = (file for shard in self._catalog.shards for file in files_of(shard))
        digests = "".join(file.digest for file in files if ADDED.fullmatch(file.name))
        return digests and xxh3_64_hexdigest(digests.encode())

    @cached_property
    def _names(self) -> dict[str, None]:
        return self._stored_names

    @cached_property
    def _stored_names(self) -> dict[str, None]:
        def names_in(number: int) -> list[str]:
            shard = self._catalog.shards[number]
            opened = (ColumnFile(self._storage, shard, file) for file in files_of(shard)[::-1])
            return [name for file in opened for name in file.names]

        shards = range(len(self._catalog.shards))
        stored = (name for names in self._for_each(names_in, shards) for name in names)
        return dict.fromkeys(stored)

    def _read_shard(self, name: str, number: int) -> Values:
        """Empty if no sample of the shard has this column."""
        (shard,) = self._shards.get("", [number], lambda _: [self._catalog.shards[number]])
        attachments = files_of(shard)
        for attachment in attachments:
            is_added = ADDED.fullmatch(attachment.name) and attachment.name != CARRIED
            kind = (parent(attachment.url) if is_added else "", attachment.name)
            if name not in self._added_names.get(kind, [name]):
                continue
            file = ColumnFile(self._storage, shard, attachment)
            if is_added:
                self._added_names[kind] = file.names
            if name in file:
                values = file.read(name)
                if name == "cls" and shard.class_numbers and values.dtype.kind in "if":
                    return renumbered(values, shard.class_numbers)
                return values
        if all(ADDED.fullmatch(attachment.name) for attachment in attachments):
            raise UsageError(
                f"There is no column {name!r}, because no columns were recorded for "
                f"{redact(shard.url)}. Run `wdsload index` on the dataset to add them."
            )
        return np.empty(0)

    def _for_each(self, function: Callable[[T], R], shards: Sequence[T]) -> Iterator[R]:
        remote = len(shards) > 1 and not is_local(self._catalog.shards[0].url)
        with Pool(_REQUESTS if remote else 0, "columns") as pool:
            yield from pool.map(function, shards, ahead=2 * _REQUESTS)

    def _no_such_column(self, name: str) -> NoSuchKeyError:
        close = difflib.get_close_matches(str(name), list(self), 1)
        close = close or [other for other in self if other.endswith(f".{name}")]
        hint = f" Did you mean {close[0]!r}?" if close else ""
        return NoSuchKeyError(
            f"There is no column {name!r}.{hint} The columns are: {', '.join(self)}. "
            "`wdsload columns DATA --add FILE` adds more."
        )


def _gathered(parts: Iterable[tuple[slice, Values]], length: int) -> Values | None:
    """One array, of a type that holds every part. An empty part stands for nulls."""
    result, absent = None, np.zeros(length, bool)
    for span, values in parts:
        if not len(values):
            absent[span] = True
            continue
        if result is None:
            result = np.zeros(length, values.dtype)
        if (dtype := common_type(result, values)) != result.dtype:
            result = converted(result, dtype)
        result[span] = converted(values, result.dtype)
    return with_nulls(result, absent) if result is not None and absent.any() else result
