"""NIfTI volumes. nibabel reads the header, and the voxels are used in place."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.arrays import owned
from wdsload.codecs.failures import damaged, import_extra
from wdsload.codecs.limits import Limits, check_bytes
from wdsload.errors import SampleError


def nifti_header(data: bytes) -> Any:
    nibabel = import_extra("nibabel", "nifti", "A NIfTI file")
    for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if kind.may_contain_header(data[: kind.sizeof_hdr]):
            # Its own extensions are not read, since each may claim any size.
            try:
                return kind(data[: kind.sizeof_hdr])
            except nibabel.spatialimages.HeaderDataError as error:
                raise damaged("NIfTI file", error) from None
    raise SampleError(f"this is no NIfTI file: it starts with {data[:12]!r}.")


def view_nifti(data: bytes, limits: Limits) -> NDArray[Any]:
    """X x Y x Z values, then any further axes. A read-only view of `data`, unless it is scaled."""
    header = nifti_header(data)
    shape, dtype = tuple(map(int, header.get_data_shape())), header.get_data_dtype()
    offset = max(header.get_data_offset(), header.single_vox_offset)
    if min(shape) < 0 or math.prod(shape) * dtype.itemsize > len(data) - offset:
        raise damaged("NIfTI file", f"it is too short for its {shape} voxels of {dtype}")
    if dtype.names:  # RGB or RGBA voxels
        colours = np.frombuffer(data, np.uint8, math.prod(shape) * dtype.itemsize, offset)
        return np.moveaxis(colours.reshape((dtype.itemsize, *shape), order="F"), 0, -1)
    voxels: NDArray[Any] = np.ndarray(shape, dtype, data, offset, order="F")
    slope, intercept = header.get_slope_inter()
    if slope is None or (slope, intercept) == (1, 0):
        return voxels
    scaled_type = np.promote_types(dtype, np.float32)
    check_bytes(voxels.size * scaled_type.itemsize, limits.max_member_size)
    scaled: NDArray[Any] = voxels.astype(scaled_type)
    scaled *= slope
    scaled += intercept
    return scaled


def decode_nifti(data: bytes, limits: Limits) -> NDArray[Any]:
    return owned(view_nifti(data, limits))


def nifti_affine(data: bytes) -> NDArray[np.float64]:
    """4 x 4, from voxel indices to the scanner's coordinates."""
    return np.asarray(nifti_header(data).get_best_affine(), np.float64)
