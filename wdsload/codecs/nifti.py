"""NIfTI volumes. nibabel reads the header, and the voxels are used in place."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.arrays import owned
from wdsload.codecs.failures import damaged, import_extra
from wdsload.codecs.limits import Limits, check_bytes
from wdsload.errors import SampleError

Affine = NDArray[np.float64]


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


def view_nifti(
    data: bytes,
    limits: Limits,
    like: bytes | None = None,
    box_of: Callable[[tuple[int, ...]], tuple[slice, ...]] | None = None,
) -> NDArray[Any]:
    """X x Y x Z values, then any further axes. A read-only view of `data`, unless it is scaled.

    Its axes are swapped and reversed to lie as those of the NIfTI file `like`.
    `box_of` then says, given the shape, which part is wanted.
    """
    header = nifti_header(data)
    shape, dtype = tuple(map(int, header.get_data_shape())), header.get_data_dtype()
    offset = max(header.get_data_offset(), header.single_vox_offset)
    if min(shape) < 0 or math.prod(shape) * dtype.itemsize > len(data) - offset:
        raise damaged("NIfTI file", f"it is too short for its {shape} voxels of {dtype}")
    if dtype.names:  # RGB or RGBA voxels
        colours = np.frombuffer(data, np.uint8, math.prod(shape) * dtype.itemsize, offset)
        voxels = np.moveaxis(colours.reshape((dtype.itemsize, *shape), order="F"), 0, -1)
    else:
        voxels = np.ndarray(shape, dtype, data, offset, order="F")
    if like is not None:
        voxels = reoriented(voxels, stated_affine(data), stated_affine(like))
    if box_of:
        voxels = voxels[box_of(voxels.shape)]
    slope, intercept = header.get_slope_inter()
    if dtype.names or slope is None or (slope, intercept) == (1, 0):
        return voxels
    scaled_type = np.promote_types(dtype, np.float32)
    check_bytes(voxels.size * scaled_type.itemsize, limits.max_member_size)
    scaled: NDArray[Any] = voxels.astype(scaled_type)
    scaled *= slope
    scaled += intercept
    return scaled


def stated_affine(data: bytes) -> Affine | None:
    """None if the file does not say where it lies."""
    header = nifti_header(data)
    return nifti_affine(data) if header["sform_code"] or header["qform_code"] else None


def reoriented(voxels: NDArray[Any], own: Affine | None, wanted: Affine | None) -> NDArray[Any]:
    """With its axes swapped and reversed, so that the `wanted` affine holds. Raises if none do."""
    if own is None or wanted is None or np.array_equal(own, wanted):
        return voxels
    orientations = import_extra("nibabel.orientations", "nifti", "A NIfTI file")
    to_target = np.linalg.pinv(wanted) @ own
    turn = orientations.io_orientation(to_target)
    if voxels.ndim < 3 or np.isnan(turn).any():
        turn = np.array([[0, 1], [1, 1], [2, 1]])
    size = np.array((*voxels.shape, 1, 1)[:3])
    error = to_target @ orientations.inv_ornt_aff(turn, size) - np.eye(4)
    corners = np.ones((4, 8))
    corners[:3] = np.indices((2, 2, 2)).reshape(3, 8) * (size[turn[:, 0].argsort(), None] - 1)
    apart = np.abs(error @ corners).max()
    if not apart < 0.5:
        raise SampleError(
            f"its affine puts it up to {apart:.1f} voxels away from the first field, in any "
            "orientation. Resample it onto that grid, or give it that affine if its own is wrong."
        )
    if voxels.ndim < 3:
        return voxels
    turned: NDArray[Any] = orientations.apply_orientation(voxels, turn)
    return turned


def decode_nifti(data: bytes, limits: Limits) -> NDArray[Any]:
    return owned(view_nifti(data, limits))


def nifti_affine(data: bytes) -> Affine:
    """4 x 4, from voxel indices to the scanner's coordinates."""
    return np.asarray(nifti_header(data).get_best_affine(), np.float64)
