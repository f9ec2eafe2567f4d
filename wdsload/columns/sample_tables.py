"""What a join knows of each sample, looked up by the sample's number."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from xxhash import xxh3_64

from wdsload.columns.arrow import Table, from_numbers, raw_numbers, to_numpy
from wdsload.columns.pages import Pages
from wdsload.plan.hashing import Ints

_NUMBER = "__number__"
_PAGE_BYTES = 1 << 20


class SampleTable(ABC):
    @abstractmethod
    def take(self, numbers: Ints, names: list[str]) -> Table:
        """Some columns for these samples, of which there is at least one. The numbers ascend."""

    def to_pages(self, numbers: Ints, names: list[str]) -> Iterator[tuple[int, bytes]]:
        import pyarrow.parquet as pq

        start, length = 0, 16
        while start < len(numbers):
            part = numbers[start : start + length]
            table, file = self.take(part, names), io.BytesIO()
            pq.write_table(
                table.append_column(_NUMBER, from_numbers(part)), file, compression="zstd"
            )
            yield int(part[0]), file.getvalue()
            start += length
            length = max(1, _PAGE_BYTES * length // (table.nbytes + 8 * length))


class TableInMemory(SampleTable):
    def __init__(self, numbers: Ints, table: Table) -> None:
        self._numbers = numbers
        self._table = table
        self.nbytes = numbers.nbytes + table.nbytes

    def take(self, numbers: Ints, names: list[str]) -> Table:
        return self._table.select(names).take(from_numbers(np.searchsorted(self._numbers, numbers)))


class TableInPages(SampleTable):
    def __init__(self, pages: Pages) -> None:
        self._pages = pages

    def take(self, numbers: Ints, names: list[str]) -> Table:
        import pyarrow as pa

        parts = [page.take(numbers[run], names) for _, page, run in self._pages.runs(numbers)]
        return pa.concat_tables(parts).combine_chunks()


def parse_table_page(data: bytes) -> TableInMemory:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    return TableInMemory(to_numpy(table[_NUMBER]), table)


def digest_of(table: Table) -> str:
    """Of the names and values, however Arrow lays them out."""
    digest = xxh3_64(repr(table.column_names).encode())
    for column in table.columns:
        for part in _contents(column.combine_chunks()):
            digest.update(part)
    return digest.hexdigest()


def _contents(array: Any) -> Iterator[Any]:
    import pyarrow as pa

    yield to_numpy(array.is_valid()).data
    array = array.drop_null() if array.null_count else array
    if not len(array):
        return
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        yield raw_numbers(array).data
    elif pa.types.is_large_string(array.type) or pa.types.is_large_binary(array.type):
        ends = np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset)
        yield np.diff(ends).data
        yield memoryview(array.buffers()[2] or b"")[ends[0] : ends[-1]]
    elif pa.types.is_large_list(array.type) or pa.types.is_list(array.type):
        yield to_numpy(array.value_lengths()).data
        yield from _contents(array.flatten())
    else:
        yield repr(array.to_pylist()).encode()
