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


def test_facts_of_a_volume():
    data = nifti(noise(4, 5, 6))
    expected = {"length": 4, "shape": "4x5x6"}
    assert facts_of("nii", data) == facts_of("nii.gz", gzip.compress(data)) == expected


@pytest.mark.parametrize("to_npy", [False, True])
def test_a_mask_is_laid_on_its_scan(store, to_npy):
    values = noise(8, 10, 12)
    mask = nibabel.Nifti1Image(values, AFFINE).as_reoriented([[2, -1], [0, 1], [1, -1]])
    dataset = store({"ct.nii": nifti(values), "seg.nii": mask.to_bytes()}, to_npy=to_npy)
    scan, seg = ("ct.npy", "seg.npy") if to_npy else ("ct.nii", "seg.nii")
    for source in dataset, dataset.decode():
        result = first(source.transform(scan, T.CenterCrop(4), masks=seg))
        assert np.array_equal(result[scan], values[2:6, 3:7, 4:8])
        assert np.array_equal(result[seg], result[scan])
    result = first(dataset.rename(x=scan, y=seg).transform("x", T.CenterCrop(4), masks="y"))
    assert np.array_equal(result["y"], values[2:6, 3:7, 4:8])

    shifted = nibabel.Nifti1Image(values, AFFINE + 4 * np.eye(4, k=3)).to_bytes()
    dataset = store({"ct.nii": nifti(values), "seg.nii": shifted}, to_npy=to_npy)
    with pytest.raises(WdsloadError, match=r"affine puts it up to 2\.0 voxels away"):
        first(dataset.transform(scan, T.CenterCrop(4), masks=seg))


@pytest.mark.parametrize(("classes", "share"), [(None, 0), ([1, 2, 7], 0.5), ({1: 1, 2: 4}, 0.8)])
def test_a_small_class_is_drawn_as_often_as_asked(store, classes, share):
    mask = np.ones((12, 12, 12), np.uint8)
    mask[3, 9, 5], mask[6:] = 2, 0
    crop = T.RandomForegroundCrop((1, 1, 1), p=1, classes=classes)
    crops = store({"npy": mask, "seg.npy": mask}).echo(200).transform("npy", crop, masks="seg.npy")
    labels = np.array([sample["npy"].item() for sample in crops])
    assert labels.all() and (labels == 2).mean() == pytest.approx(share, abs=0.1)
    with pytest.raises(WdsloadError, match="classes must be"):
        T.RandomForegroundCrop(4, classes="liver")
