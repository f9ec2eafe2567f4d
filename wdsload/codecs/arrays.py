"""NumPy's file formats, read in place."""

import io
import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.errors import SampleError

NPY_MAGIC = b"\x93NUMPY"


def refuse_pickle(what: str) -> SampleError:
    return SampleError(
        f"{what} can run code when it is loaded, so it was not unpickled. If you trust this "
        "data, pass allow_pickle=True."
    )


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


def load_npz(data: bytes, allow_pickle: bool, max_size: int) -> dict[str, NDArray[Any]]:
    import zipfile

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > max_size:
            raise too_large(max_size)
        return {
            name.removesuffix(".npy"): owned(view_npy(archive.read(name), allow_pickle))
            for name in archive.namelist()
        }


def too_large(max_size: int) -> SampleError:
    return SampleError(
        f"it inflates to more than {max_size:,} bytes. If it really is that large, raise "
        "max_member_size."
    )
