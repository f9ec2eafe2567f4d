"""NumPy's file formats, read in place."""

import io
import math
import sys
import zipfile
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.failures import damaged
from wdsload.codecs.limits import MAX_EMPTY_ITEMS, Limits, check_bytes, check_claim, refuse_pickle
from wdsload.errors import SampleError

NPY_MAGIC = b"\x93NUMPY"


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    offset: int  # of the values


def npy_header(data: bytes | memoryview) -> NpyHeader:
    if data[:6] != NPY_MAGIC or len(data) < 12:
        raise SampleError(f"this is no .npy file: it starts with {bytes(data[:12])!r}.")
    length_end = 10 if data[6] == 1 else 12
    return _parse_header(bytes(data[: length_end + int.from_bytes(data[8:length_end], "little")]))


@lru_cache(maxsize=4096)  # parsing takes longer than reading a small array
def _parse_header(header: bytes) -> NpyHeader:
    formats = np.lib.format
    read = formats.read_array_header_1_0 if header[6] == 1 else formats.read_array_header_2_0
    try:
        shape, fortran_order, dtype = read(io.BytesIO(header[8:]))
    except ValueError as error:
        raise damaged(".npy file", error) from None
    if not all(0 <= length < 1 << 63 for length in shape):
        raise damaged(".npy file", f"its shape is {shape}")
    return NpyHeader(shape, fortran_order, dtype, len(header))


def view_npy(data: bytes | memoryview, allow_pickle: bool = False) -> NDArray[Any]:
    """The array in an .npy file, as a read-only view of `data`."""
    shape, fortran_order, dtype, offset = npy_header(data)
    if dtype.hasobject:
        if not allow_pickle:
            raise refuse_pickle("an .npy file of Python objects")
    elif math.prod(shape) * dtype.itemsize > len(data) - offset:
        raise SampleError(f"the .npy file is too short for its {shape} array of {dtype}.")
    elif not dtype.itemsize:  # the file's length sets no bound, and NumPy visits every item
        check_claim(math.prod(shape), MAX_EMPTY_ITEMS, "items of no size")
    if dtype.hasobject or data[6] > 2:
        loaded: NDArray[Any] = np.load(io.BytesIO(data), allow_pickle=allow_pickle)
        return loaded
    return np.ndarray(shape, dtype, data, offset, order="F" if fortran_order else "C")


def torch_has(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" and dtype.char not in "gG"  # not longdouble


def owned(array: NDArray[Any]) -> NDArray[Any]:
    """A writable copy in C order and native byte order, which is what torch takes."""
    return np.array(array, dtype=array.dtype.newbyteorder("="), order="C")


def decode_npy(data: bytes, limits: Limits) -> NDArray[Any]:
    return owned(view_npy(data, limits.allow_pickle))


def decode_npz(data: bytes, limits: Limits) -> dict[str, NDArray[Any]]:
    arrays = {}
    with open_zip(data, limits) as archive:
        for member in archive.infolist():
            with archive.open(member) as stream:  # without a size, zipfile inflates past it
                content = stream.read(member.file_size)
            arrays[member.filename.removesuffix(".npy")] = decode_npy(content, limits)
    return arrays


def open_zip(data: bytes, limits: Limits) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except zipfile.BadZipFile as error:
        raise damaged("file", error) from None
    check_bytes(sum(member.file_size for member in archive.infolist()), limits.max_member_size)
    return archive


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")  # no tensor exists before torch is imported
    return isinstance(value, getattr(torch, "Tensor", ()))


def to_array(value: Any) -> NDArray[Any]:
    if is_tensor(value):
        if str(value.dtype) == "torch.bfloat16":
            raise ValueError("NumPy has no bfloat16. Call .float(), or use a .pth field")
        value = value.numpy(force=True)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError("its mask would be lost. Call .filled(), and store the mask beside it")
    array = np.asarray(value)
    if array.dtype.hasobject or isinstance(value, str):
        raise ValueError("it is not an array of numbers")
    return array


def encode_npy(value: Any) -> bytes:
    # C order, so that a crop of the stored array is a few contiguous stretches.
    array, stream = np.asarray(to_array(value), order="C"), io.BytesIO()
    if array.dtype.kind == "U" and not all(
        isinstance(v, str) for v in np.array(value, object).flat
    ):
        raise ValueError("it mixes text and numbers, which would all return as text. Use .json")
    np.lib.format.write_array(stream, array, allow_pickle=False)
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
