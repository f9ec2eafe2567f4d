"""Pickles, torch files and NIfTI to `.npy`, which loads without running code and can be cropped."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from wdsload.codecs.arrays import is_tensor
from wdsload.codecs.decode import decode_field
from wdsload.codecs.encode import encode_field
from wdsload.codecs.failures import in_field
from wdsload.codecs.limits import Limits, PickleRefusedError, inflate
from wdsload.codecs.nifti import decode_nifti, nifti_affine
from wdsload.errors import SampleError, UsageError
from wdsload.format import MAX_MEMBER_SIZE
from wdsload.packing.sources.names import field_word

_PICKLED = ("pkl", "pickle", "pyd", "pt", "pth")
_LARGEST_GROWTH = 20  # of a file that is above the loader's default limit when decoded


def convert_to_npy(fields: dict[str, bytes], allow_pickle: bool) -> dict[str, bytes]:
    converted: dict[str, bytes] = {}
    for name, data in fields.items():
        with in_field(name):
            for new_name, new_data in _parts(name, data, allow_pickle):
                if new_name in converted:
                    raise SampleError(f"converting the sample gives the field {new_name!r} twice.")
                converted[new_name] = new_data
    return converted


def _parts(name: str, data: bytes, allow_pickle: bool) -> Iterator[tuple[str, bytes]]:
    *path, extension = name.removesuffix(".gz").split(".")
    size = max(MAX_MEMBER_SIZE, _LARGEST_GROWTH * len(data))
    limits = Limits(allow_pickle, max_member_size=size)
    if extension == "nii":
        _, data = inflate(name, data, limits)
        yield from _flatten(path, decode_nifti(data, limits))
        yield from _flatten([*path, "affine"], nifti_affine(data))
    elif extension in _PICKLED:
        try:
            value = decode_field(name, data, limits)
        except PickleRefusedError:
            raise UsageError(
                "it is a pickle, and loading one can run any code. If you trust the files, add "
                "--allow-pickle (allow_pickle=True)."
            ) from None
        yield from _flatten(path, value)
    else:
        yield name, data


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
