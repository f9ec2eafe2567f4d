import gzip

import nibabel
import numpy as np
import pytest

from tests.codecs.files import first, noise
from wdsload import WdsloadError
from wdsload import transforms as T
from wdsload.codecs.encode import encode_field
from wdsload.codecs.facts import facts_of

AFFINE = np.array([[0, -2, 0, 9], [1.5, 0, 0, -4], [0, 0, 3, 1], [0, 0, 0, 1]])


def nifti(values, kind=nibabel.Nifti1Image, order="<", stored_as=None):
    image = kind(values, AFFINE, kind.header_class(endianness=order))
    image.set_data_dtype(stored_as or values.dtype)  # nibabel scales floats to fit integers
    return image.to_bytes()


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("order", "<>")
def test_voxels_are_nibabels(store, kind, order):
    values = noise(4, 5, 6, 2, dtype="i2")
    result = store.decoded("nii.gz", nifti(values, kind, order))
    assert result.dtype == np.int16 and np.array_equal(result, values)
    data = nifti(noise(4, 5, 6, dtype="f4"), kind, order, "i2")
    expected = kind.from_bytes(data).get_fdata()
    np.testing.assert_allclose(store.decoded("nii", data), expected, atol=0.001)


def test_a_crop_of_a_volume_and_its_mask(store):
    values = noise(8, 10, 12, dtype="i2")
    sample = {"nii.gz": nifti(values), "seg.nii": nifti((values > 0).astype("u1"))}
    result = first(store(sample).transform("nii.gz", T.CenterCrop((4, 4, 4)), masks="seg.nii"))
    assert np.array_equal(result["nii.gz"], values[2:6, 3:7, 4:8])
    assert np.array_equal(result["seg.nii"], result["nii.gz"] > 0)


def test_to_npy_keeps_the_affine_and_the_scaling(store):
    values = noise(4, 5, 6, dtype="f4")
    sample = {"nii.gz": nifti(values, stored_as="i2"), "seg.nii": nifti(noise(4, 5, 6))}
    result = first(store(sample, to_npy=True).decode())
    assert set(result) == {"npy", "affine.npy", "seg.npy", "seg.affine.npy"}
    assert np.array_equal(result["affine.npy"], AFFINE)
    np.testing.assert_allclose(result["npy"], values, atol=0.1)
    assert result["seg.npy"].dtype == np.uint8


def test_a_cut_volume(store):
    data = nifti(noise(9, 9, 9))
    for field, cut in ("nii", data[:-1]), ("nii.gz", gzip.compress(data)[:-20]):
        with pytest.raises(WdsloadError, match="damaged"):
            store.decoded(field, cut)
        with pytest.raises(WdsloadError, match="damaged"):
            store({field: cut}, to_npy=True)


@pytest.mark.parametrize("field", ["npy", "tokens.npy.gz"])
def test_facts_of_an_array(field):
    facts = facts_of(field, encode_field(field, np.zeros((70000, 2))))
    assert facts == {"length": 70000, "shape": "70000x2"}
    assert facts_of(field, encode_field(field, np.float32(1))) == facts_of(field, b"") == {}
