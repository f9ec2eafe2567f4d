"""A Part of an array, a volume or an image equals that slice of the whole."""

import gzip

import nibabel
import numpy as np
import pytest
from PIL import Image

from tests.codecs.files import first, noise, photo, saved
from tests.codecs.test_timeline import cut
from tests.codecs.test_volumes import AFFINE, nifti
from wdsload import transforms as T
from wdsload.codecs.parts import Span
from wdsload.errors import SampleError, UsageError


def test_arrays_and_volumes(store):
    values = noise(8, 10, 12, dtype="i2")
    turned = nibabel.Nifti1Image(values, AFFINE).as_reoriented([[1, -1], [0, 1], [2, 1]])
    sample = {
        "ct.nii.gz": nifti(values, order=">"),
        "seg.nii": turned.to_bytes(),
        "a.npy": values,
        "b.npy.gz": values,
    }
    names = list(sample)
    parts = cut(store(sample), names, Span((2, 6), (6, 12), (0, -1)))
    for result in first(parts.decode()), first(parts.transform(names, each=True)):
        for name in names:
            assert np.array_equal(result[name], values[2:6, :, 6:]) and result[name].flags.writeable
    result = first(parts.rename(x="ct.nii.gz").transform("x", T.CenterCrop(2), masks="seg.nii"))
    assert np.array_equal(result["x"], values[3:5, 4:6, 8:10])
    assert np.array_equal(result["seg.nii"], result["x"])


def test_a_scaled_volume_is_scaled_only_where_it_is_cut(store):
    data = nifti(noise(40, 40, 40, dtype="f4"), stored_as="u1")
    dataset = store({"nii.gz": gzip.compress(data)}, {"max_member_size": 100_000})
    part = first(cut(dataset, ["nii.gz"], Span((5,), (6,), (2,))).decode())["nii.gz"]
    expected = nibabel.Nifti1Image.from_bytes(data).get_fdata()[..., 5:6]
    np.testing.assert_allclose(part, expected, atol=0.01)


def test_images_and_their_masks(store):
    labels = noise(32, 48) % 5
    mask = Image.fromarray(labels, "P")
    mask.putpalette(noise(15).tobytes())
    dataset = store({"jpg": saved(photo(), "JPEG"), "png": saved(mask, "PNG")})
    whole = first(dataset.decode())["jpg"][:, 8:24, 20:44]
    parts = cut(dataset, ["jpg", "png"], Span((8, 20), (24, 44), (0, 1)))
    assert np.array_equal(first(parts.decode())["jpg"], whole)
    for spec in "pil", "rgb8":
        assert np.array_equal(first(parts.decode(spec))["jpg"], whole.permute(1, 2, 0))
    result = first(parts.transform("jpg", T.CenterCrop(8), masks="png"))
    assert np.array_equal(result["jpg"], whole[:, 4:12, 8:16])
    assert np.array_equal(result["png"][0], labels[12:20, 28:36])


def test_refusals(store):
    dataset = store({"a.npy": noise(8, 3), "b.npy": noise(9, 3), "txt": "text"})
    for names, span, message in [
        (["a.npy", "b.npy"], Span((0,), (4,)), "cannot be cut alike along axis 0"),
        (["a.npy"], Span((6,), (9,)), "outside axis 0"),
        (["a.npy"], Span((0,), (1,), (2,)), "cuts axis 2"),
        (["a.npy", "txt"], Span((0,), (1,)), "cannot cut a field of this kind"),
    ]:
        with pytest.raises(SampleError, match=message):
            first(cut(dataset, names, span).decode())
    with pytest.raises(UsageError, match="whole files"):
        first(cut(dataset, ["a.npy"], Span((0,), (1,))).decode(lambda name, data: data))
