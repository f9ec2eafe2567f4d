"""NumPy's file formats, read in place."""

import io
import math
import sys
import zipfile
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.limits import Limits, refuse_pickle, too_large
from wdsload.errors import SampleError

NPY_MAGIC = b"\x93NUMPY"


def view_npy(data: bytes | memoryview, allow_pickle: bool = False) -> NDArray[Any]:
    """The array in an .npy file, as a read-only view of `data`."""
    if data[:6] != NPY_MAGIC or len(data) < 12:
        raise SampleError(f"this is no .npy file: it starts with {bytes(data[:12])!r}.")
    length_end = 10 if data[6] == 1 else 12
    offset = length_end + int.from_bytes(data[8:length_end], "little")
    shape, fortran_order, dtype = _parse_header(bytes(data[:offset]))
    if dtype.hasobject and not allow_pickle:
        raise refuse_pickle("an .npy file of Python objects")
    if dtype.hasobject or data[6] > 2:
        loaded: NDArray[Any] = np.load(io.BytesIO(data), allow_pickle=allow_pickle)
        return loaded
    if math.prod(shape) * dtype.itemsize > len(data) - offset:
        raise SampleError(f"the .npy file is too short for its {shape} array of {dtype}.")
    return np.ndarray(shape, dtype, data, offset, order="F" if fortran_order else "C")


@lru_cache(maxsize=256)  # parsing takes longer than reading a small array
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    stream = io.BytesIO(header[8:])
    if header[6] == 1:
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


def owned(array: NDArray[Any]) -> NDArray[Any]:
    """A writable copy in C order and native byte order, which is what torch takes."""
    return np.array(array, dtype=array.dtype.newbyteorder("="), order="C")


def decode_npy(data: bytes, limits: Limits) -> NDArray[Any]:
    return owned(view_npy(data, limits.allow_pickle))


def decode_npz(data: bytes, limits: Limits) -> dict[str, NDArray[Any]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > limits.max_member_size:
            raise too_large(limits.max_member_size)
        return {
            name.removesuffix(".npy"): decode_npy(archive.read(name), limits)
            for name in archive.namelist()
        }


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")  # no tensor exists before torch is imported
    return isinstance(value, getattr(torch, "Tensor", ()))


def to_array(value: Any) -> NDArray[Any]:
    if is_tensor(value):
        if str(value.dtype) == "torch.bfloat16":
            raise ValueError("NumPy has no bfloat16. Call .float(), or use a .pth field")
        value = value.numpy(force=True)
    array = np.asarray(value)
    if array.dtype.hasobject or isinstance(value, str):
        raise ValueError("it is not an array of numbers")
    return array


def encode_npy(value: Any) -> bytes:
    stream = io.BytesIO()
    # C order, so that a crop of the stored array is a few contiguous stretches.
    np.lib.format.write_array(stream, np.asarray(to_array(value), order="C"), allow_pickle=False)
    return stream.getvalue()


def encode_npz(value: Any) -> bytes:
    if not isinstance(value, Mapping):
        raise ValueError("it takes a dict of arrays")
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in value.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            member.create_system = 3  # the same on Windows
            archive.writestr(member, encode_npy(array), zipfile.ZIP_DEFLATED)
    return stream.getvalue()
