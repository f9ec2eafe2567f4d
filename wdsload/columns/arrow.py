"""Values to Arrow and back.

pyarrow's own conversions import pandas wherever it is installed, which costs each process half a
second. So the common types go through their buffers.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]
Table = Any  # pyarrow has no type annotations

_EXACT_IN_FLOAT = 1 << 53
_NUMPY_NAMES = {"halffloat": "float16", "float": "float32", "double": "float64"}
_MIXED = {b"wdsload": b"json"}  # marks a column of several types, each value stored as JSON text


def table_of(columns: dict[str, Sequence[Any]]) -> Table:
    """A table of Python scalars and None. Each column gets the type that loses nothing."""
    import pyarrow as pa

    fields, arrays = [], []
    for name, values in columns.items():
        array = _of_one_type(values)
        metadata = _MIXED if array is None else None
        if array is None:
            array = from_texts(
                [None if value is None else json.dumps(value, default=str) for value in values]
            )
        fields.append(pa.field(name, array.type, metadata=metadata))
        arrays.append(array)
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _of_one_type(values: Sequence[Any]) -> Any:
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str}:
        return from_texts(values)
    valid = np.array([value is not None for value in values])
    filled = [0 if value is None else value for value in values]
    if kinds == {bool}:
        return from_numbers(np.array(filled, bool), valid)
    if not kinds <= {int, float, str, bool}:  # dates and their like, from a table
        import pyarrow as pa

        return pa.array(values) if len(kinds) == 1 else None
    if not kinds <= {int, float}:
        return None
    whole = [value for value in filled if type(value) is int]
    low, high = min(whole, default=0), max(whole, default=0)
    if float in kinds:
        exact = max(-low, high) <= _EXACT_IN_FLOAT
        return from_numbers(np.array(filled, np.float64), valid) if exact else None
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return from_numbers(np.array(filled, dtype), valid)
    return None


def from_numbers(numbers: Values, valid: NDArray[np.bool_] | None = None) -> Any:
    import pyarrow as pa

    data = _bits(numbers) if numbers.dtype == bool else pa.py_buffer(np.ascontiguousarray(numbers))
    buffers = [None if valid is None else _bits(valid), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)


def from_texts(texts: Sequence[str | None]) -> Any:
    """What is not valid Unicode, such as a file name in a legacy encoding, becomes an escape."""
    import pyarrow as pa

    encoded = [text.encode("utf-8", "backslashreplace") if text else b"" for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    valid = _bits(np.array([text is not None for text in texts], bool))
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def _bits(flags: Values) -> Any:
    import pyarrow as pa

    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def column_of(table: Table, name: str) -> Values:
    """A null is NaN among numbers, and None among anything else."""
    if table.schema.field(name).metadata == _MIXED:
        return objects([text and json.loads(text) for text in table[name].to_pylist()])
    return to_numpy(table[name])


def to_numpy(column: Any) -> Values:
    import pyarrow as pa

    array = column
    if isinstance(column, pa.ChunkedArray):
        array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    kind = array.type
    if pa.types.is_dictionary(kind):
        return to_numpy(array.dictionary_decode())
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        coded = array.dictionary_encode(null_encoding="encode")  # equal texts share one object
        texts: Values = objects(coded.dictionary.to_pylist())[raw_numbers(coded.indices)]
        return texts
    if pa.types.is_boolean(kind):
        values = _flags(array.buffers()[1], array)
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
        values = raw_numbers(array)
        # Arithmetic on narrow integers would wrap round without a word.
        values = values.astype(np.int64 if np.can_cast(values.dtype, np.int64) else values.dtype)
    else:
        return objects(array.to_pylist())
    return with_nulls(values, ~_flags(array.buffers()[0], array)) if array.null_count else values


def raw_numbers(array: Any) -> Values:
    dtype = np.dtype(_NUMPY_NAMES.get(str(array.type), str(array.type)))
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def _flags(buffer: Any, array: Any) -> Values:
    bits = np.unpackbits(np.frombuffer(buffer or b"", np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].astype(bool)


def objects(items: Sequence[Any]) -> Values:
    return np.fromiter(items, object, len(items))


def nulls_of(values: Values) -> NDArray[np.bool_]:
    if values.dtype == object:
        return np.fromiter((value is None for value in values), bool, len(values))
    return np.isnan(values) if values.dtype.kind == "f" else np.zeros(len(values), bool)


def with_nulls(values: Values, nulls: NDArray[np.bool_]) -> Values:
    """May write into `values`."""
    if values.dtype.kind != "f":
        values = converted(values, common_type(values[~nulls], np.empty(0)))
    values[nulls] = None if values.dtype == object else np.nan
    return values


def common_type(first: Values, second: Values) -> np.dtype[Any]:
    """One that holds the values of both exactly."""
    if first.dtype == second.dtype:
        return first.dtype
    if first.dtype.kind in "iu" and second.dtype.kind in "iu":
        signed = first if first.dtype.kind == "i" else second
        return np.dtype(np.uint64 if signed.min(initial=0) >= 0 else object)
    return np.dtype(np.float64 if _fits_float(first) and _fits_float(second) else object)


def _fits_float(values: Values) -> bool:
    if values.dtype.kind in "iu":
        return max(-int(values.min(initial=0)), int(values.max(initial=0))) <= _EXACT_IN_FLOAT
    return values.dtype.kind == "f"


def converted(values: Values, dtype: np.dtype[Any]) -> Values:
    result = values.astype(dtype, copy=False)
    if dtype.hasobject and values.dtype.kind == "f":
        result[np.isnan(values)] = None
    return result


def field_values(column: Any) -> list[Any]:
    """As a sample holds them: Python values, and a list of numbers as an array."""
    import pyarrow as pa

    array, depth = column.combine_chunks(), 0
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        axes = kind.permutation or None
        rows = (_as_array(row, 1) for row in array.storage)
        return [r.reshape(kind.shape).transpose(axes) if hasattr(r, "shape") else r for r in rows]
    while hasattr(kind, "value_type") and "list" in str(kind).partition("<")[0]:
        kind, depth = kind.value_type, depth + 1
    if not depth or not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        values: list[Any] = array.to_pylist()
        return values
    return [_as_array(row, depth) for row in array]


def _as_array(row: Any, depth: int) -> Any:
    """One that is ragged, or has nulls, stays a list."""
    if not row.is_valid:
        return None
    values = row.values
    shape = [len(values)]
    for _ in range(depth - 1):
        lengths = set(values.value_lengths().to_pylist())
        if len(lengths) != 1 or values.null_count:
            return row.as_py()
        shape += lengths
        values = values.flatten()
    return row.as_py() if values.null_count else raw_numbers(values).reshape(shape).copy()
