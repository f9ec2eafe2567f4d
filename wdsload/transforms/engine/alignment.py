"""Lays the volumes of one sample on each other, as their affines say."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.arrays import view_npy
from wdsload.codecs.extensions import codec_of, extension_of
from wdsload.codecs.facts import header_of
from wdsload.codecs.failures import in_field
from wdsload.codecs.limits import Limits, inflate
from wdsload.codecs.nifti import Affine, reoriented, stated_affine, view_nifti
from wdsload.codecs.parts import Part
from wdsload.errors import SampleError
from wdsload.format import Record


class StoredVolume(NamedTuple):
    """A NIfTI file, or an array beside which `--to-npy` has put its affine."""

    name: str
    data: bytes
    affine_file: bytes | None

    def affine(self) -> Affine | None:
        if self.affine_file:
            return view_npy(self.affine_file)
        return stated_affine(header_of(self.name, self.data))

    def voxels(self, limits: Limits) -> NDArray[Any]:
        _, data = inflate(self.name, self.data, limits)
        return view_npy(data) if self.affine_file else view_nifti(data, limits)


def stored_volumes(values: Mapping[str, Any], record: Record) -> dict[str, StoredVolume]:
    """For the fields that are volumes, even if renamed or decoded since `record` was read."""
    volumes, stored = {}, record.fields or ()
    for field, value in values.items():
        name = next((name for name in stored if record.get(name) is value), field)
        data = value if isinstance(value, bytes | Part) else record.get(name)
        if isinstance(data, Part):
            data = data.data
        affine = record.get(name[:-3] + "affine.npy") if extension_of(name) == "npy" else None
        is_volume = codec_of(name).raster == "volume" or isinstance(affine, bytes)
        if is_volume and isinstance(data, bytes):
            volumes[field] = StoredVolume(name, data, affine)
    return volumes


def aligned(
    values: Mapping[str, Any], volumes: Mapping[str, StoredVolume], limits: Limits
) -> dict[str, Any]:
    """Their values, with the axes in the order and direction of the first one's."""
    results: dict[str, Any] = {}
    wanted = None
    for field, volume in volumes.items():
        with in_field(field):
            affine = volume.affine()
            if not results:
                wanted = affine
            results[field] = _aligned(values[field], volume, affine, wanted, limits)
    return results


def _aligned(
    value: Any, volume: StoredVolume, own: Affine | None, wanted: Affine | None, limits: Limits
) -> Any:
    if isinstance(value, bytes):
        return reoriented(volume.voxels(limits), own, wanted)
    if own is None or wanted is None or np.array_equal(own, wanted):
        return value
    is_cut_array = isinstance(value, Part) and volume.affine_file
    if not (is_cut_array or isinstance(value, np.ndarray)):
        return value
    voxels = volume.voxels(limits)
    if is_cut_array and reoriented(voxels, own, wanted).strides != voxels.strides:
        raise SampleError(
            "its affine has another orientation than the first field's, so their parts are not "
            "the same place. Pack them as NIfTI, without --to-npy."
        )
    if not is_cut_array and np.array_equal(value, voxels):  # no function of the user's has moved it
        return reoriented(value, own, wanted)
    return value
