"""From what the function returns to each sample's fields and columns."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from wdsload.codecs.encode import encode_field
from wdsload.columns.files import KEY
from wdsload.errors import SampleError, UsageError
from wdsload.packing.samples import is_metadata

Values = dict[str, Sequence[Any]]  # by name, one for each row

_PLAIN = bool | int | float | str | None
_BARE_EXTENSIONS = ("txt", "cls", "json")  # others, such as "text" and "count", are meant as words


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


def encode_row(key: str, row: Mapping[str, Any]) -> tuple[dict[str, bytes], dict[str, Any]]:
    """A sample's fields, and its columns. A number or text with no extension is stored as JSON."""
    fields, columns = {}, {}
    for name, value in row.items():
        plain = value.item() if getattr(value, "ndim", None) == 0 else value
        if is_plain := isinstance(plain, _PLAIN):
            columns[name] = plain
        if is_plain and "." not in name and name not in _BARE_EXTENSIONS:
            fields[f"{name}.json"] = json.dumps(plain).encode()
            continue
        try:
            fields[name] = encode_field(name, value)
        except SampleError as error:
            raise SampleError(f"The result for {key!r}: {error}") from error.__cause__
    if len(fields) < len(row):
        raise UsageError(f"Two of the results {list(row)} would be the same field. Rename one.")
    return fields, columns
