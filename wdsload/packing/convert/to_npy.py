"""Pickles and torch files to `.npy`, which loads without running code and can be cropped."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from wdsload.codecs.arrays import is_tensor
from wdsload.codecs.decode import decode_field
from wdsload.codecs.encode import encode_field
from wdsload.codecs.limits import Limits, PickleRefusedError
from wdsload.errors import SampleError, UsageError
from wdsload.packing.sources.names import field_word


def pickles_to_npy(fields: dict[str, bytes], allow_pickle: bool) -> dict[str, bytes]:
    converted: dict[str, bytes] = {}
    for name, data in fields.items():
        *path, extension = name.removesuffix(".gz").split(".")
        parts = [(name, data)]
        if extension in ("pkl", "pickle", "pyd", "pt", "pth"):
            parts = list(_flatten(path, _load(name, data, allow_pickle)))
        for new_name, new_data in parts:
            if new_name in converted:
                raise SampleError(f"converting it gives the field {new_name!r} twice")
            converted[new_name] = new_data
    return converted


def _load(name: str, data: bytes, allow_pickle: bool) -> Any:
    try:
        return decode_field(name, data, Limits(allow_pickle))
    except PickleRefusedError:
        raise UsageError(
            f"The field {name!r} is a pickle, and loading one can run any code. If you trust the "
            "files, add --allow-pickle (allow_pickle=True)."
        ) from None
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise SampleError(f"{name!r} does not load: {type(error).__name__}: {cause}") from error


def _flatten(path: list[str], value: Any) -> Iterator[tuple[str, bytes]]:
    """An array is a field. So is each item of a dict or tuple, under its name or position."""
    if isinstance(value, Mapping | tuple | list) and _holds_array(value):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flatten([*path, field_word(str(name)) or "_"], item)
        return
    extension = "npy" if _holds_array(value) else "txt" if isinstance(value, str) else "json"
    field = ".".join([*path, extension])
    yield field, encode_field(field, value)


def _holds_array(value: Any) -> bool:
    if isinstance(value, Mapping | tuple | list):
        return any(map(_holds_array, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, np.ndarray) or is_tensor(value)
