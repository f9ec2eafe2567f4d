"""From what the function returns to each sample's fields and columns."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from wdsload.codecs.arrays import to_array
from wdsload.codecs.encode import encode_field
from wdsload.columns.files import KEY
from wdsload.errors import UsageError
from wdsload.packing.samples import is_metadata

Values = dict[str, Sequence[Any]]  # by name, one for each row

_PLAIN = bool | int | float | str | None
_BARE_EXTENSIONS = ("txt", "cls", "json")  # others, such as "text" and "count", are meant as words


class Encoded(NamedTuple):
    """One sample's result."""

    fields: dict[str, bytes]
    columns: dict[str, Any]


def copied_values(returned: Any, rows: int) -> Values:
    """Copies on the CPU, since a model may use its output's memory again for the next batch."""
    if not isinstance(returned, Mapping) or all(map(is_metadata, returned)):
        raise UsageError(
            "precompute()'s function must return a dict with one value for each row, such as "
            f'{{"embedding.npy": tensor, "score": scores}}, not {returned!r:.80}.'
        )
    values = {name: own for name, own in returned.items() if not is_metadata(name)}
    for name, own in values.items():
        if not isinstance(name, str) or name in ("", KEY):
            raise UsageError(f"A result cannot be named {name!r}. Choose another name.")
        has_rows = isinstance(own, list | tuple) or getattr(own, "ndim", 0) > 0
        if not has_rows or len(own) != rows:
            found = f"{len(own):,} rows" if has_rows else f"a single {type(own).__name__}"
            raise UsageError(
                f"precompute()'s function returned {found} under {name!r}, for a batch of {rows:,} "
                "rows. Return a list, array or tensor with one value for each row."
            )
    return {name: _copied(own) for name, own in values.items()}


def _copied(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Mapping):
        return {name: _copied(own) for name, own in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    return value


def encode_rows(values: Values) -> list[Encoded]:
    rows: list[Encoded] = [Encoded({}, {}) for _ in next(iter(values.values()), ())]
    for name, own in values.items():
        is_array = isinstance(own, torch.Tensor | np.ndarray)
        if is_array and name.endswith(".npy") and np.ndim(own) > 1:
            for row, data in zip(rows, _npy_files(name, own), strict=True):
                row.fields[name] = data
            continue
        for row, value in zip(rows, own, strict=True):
            _add_value(row, name, value)
    if any(len(row.fields) < len(values) for row in rows):
        raise UsageError(f"Two of the results {list(values)} would be the same field. Rename one.")
    return rows


def _npy_files(name: str, stacked: Any) -> list[bytes]:
    """All have one header. Time in Python is taken from the model's thread."""
    first, array = encode_field(name, stacked[0]), to_array(stacked)
    header = first[: len(first) - array[0].nbytes]
    return [header + row.tobytes() for row in array]


def _add_value(row: Encoded, name: str, value: Any) -> None:
    """A number or text with no extension is stored as JSON."""
    plain = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(plain, _PLAIN):
        row.columns[name] = plain
        if "." not in name and name not in _BARE_EXTENSIONS:
            row.fields[f"{name}.json"] = json.dumps(plain).encode()
            return
    row.fields[name] = encode_field(name, value)
