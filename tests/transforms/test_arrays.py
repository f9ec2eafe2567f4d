"""Geometry on arrays, and on fields that are decoded already."""

import tracemalloc

import numpy as np
import pytest
import torch

from tests.transforms.pictures import encoded, hwc, npy, picture, transformed
from wdsload import WdsloadError
from wdsload import transforms as T
from wdsload.codecs.decode import decode_field
from wdsload.codecs.limits import Limits

VOLUME = np.arange(2 * 20 * 30 * 40, dtype=np.float32).reshape(2, 20, 30, 40)


@pytest.mark.parametrize("stored", [VOLUME, np.asfortranarray(VOLUME), VOLUME.astype(">f4")])
def test_a_volume_and_its_mask_get_one_patch(stored):
    sample = {"scan.npy": npy(stored), "mask.npy": npy(VOLUME[0].astype(np.int32))}
    corners = set()
    for item in range(10):
        out = transformed(sample, T.RandomCrop((4, 5, 6)), masks=["mask.npy"], item=item)
        z, y, x = corner = np.unravel_index(out["mask.npy"][0, 0, 0], (20, 30, 40))
        assert np.array_equal(out["scan.npy"], VOLUME[:, z : z + 4, y : y + 5, x : x + 6])
        assert out["scan.npy"].flags.writeable and out["scan.npy"].dtype == np.float32
        corners.add(corner)
    assert len(corners) == 10


def test_a_patch_costs_no_copy_of_the_whole():
    sample = {"npy": npy(np.zeros((128, 128, 128), np.float32))}
    tracemalloc.start()
    transformed(sample, T.RandomCrop((16, 16, 16)), T.RandomHorizontalFlip(1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(sample["npy"]) / 20


def test_axes_name_the_spatial_axes():
    channels_last = np.moveaxis(VOLUME, 0, -1)
    ops = T.CenterCrop(4), T.RandomHorizontalFlip(1)
    out = transformed({"npy": npy(channels_last)}, *ops, axes=(0, 1, 2))["npy"]
    assert np.array_equal(out, channels_last[8:12, 13:17, 18:22][:, :, ::-1])


def test_a_volume_resizes_as_torch_does():
    out = transformed({"npy": npy(VOLUME)}, T.Resize((30, 45, 50)))["npy"]
    theirs = torch.nn.functional.interpolate(
        torch.tensor(VOLUME)[None], (30, 45, 50), mode="trilinear"
    )
    np.testing.assert_allclose(out, theirs[0], rtol=1e-4, atol=0.01)


@pytest.mark.parametrize("spec", [(), ("pil",), ("rgb8",), ("torchrgb8",)])
def test_decoded_images_give_the_same_pixels_in_their_own_type(spec):
    file, ops = encoded(picture(60, 80)), (T.RandomResizedCrop(48), T.RandomHorizontalFlip(1))
    decoded = decode_field("jpg", file, Limits(), spec)
    out = transformed({"jpg": decoded}, *ops)["jpg"]
    assert isinstance(decoded, type(out))
    pixels = hwc(out) if isinstance(out, torch.Tensor) else np.asarray(out)
    assert np.array_equal(pixels, hwc(transformed({"jpg": file}, *ops)["jpg"]))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (npy(VOLUME)[:-8], "too short"),
        (npy(np.zeros(9)), "lacks the axes"),
        (npy(np.zeros((2, 2))), "pad_if_needed"),
        (npy(np.array([{}])), "allow_pickle"),
        ({"a": 1}, "holds a dict"),
    ],
)
def test_bad_arrays_name_the_cause(value, message):
    with pytest.raises(WdsloadError, match=message):
        transformed({"npy": value}, T.RandomCrop(4))


@pytest.mark.parametrize("shape", [(30, 40, 3), (8, 30, 40, 3), (2, 8, 30, 40, 1)])
@pytest.mark.parametrize("op", [T.Resize(224), T.RandomHorizontalFlip(1)])
@pytest.mark.parametrize("form", [npy, np.asarray, torch.from_numpy])
def test_channels_are_never_taken_for_a_spatial_axis(shape, op, form):
    spatial = rf"axes=\({len(shape) - 3}, {len(shape) - 2}\)"
    with pytest.raises(WdsloadError, match=f"channels last.*{spatial}"):
        transformed({"npy": form(np.zeros(shape, np.uint8))}, op)


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        ([T.RandomHorizontalFlip(1, axis=-3)], VOLUME[:, ::-1]),
        ([T.RandomVerticalFlip(1, axis=1)], VOLUME[:, ::-1]),
        ([T.CenterCrop((20, 30, 2)), T.RandomHorizontalFlip(1, 0)], VOLUME[:, ::-1, :, 19:21]),
    ],
)
def test_a_flip_along_any_axis(ops, expected):
    assert np.array_equal(transformed({"npy": npy(VOLUME)}, *ops)["npy"], expected)


def test_planes_of_bytes_resize_as_an_image_does():
    file, op = encoded(picture(60, 80), "PNG"), T.RandomResizedCrop(30, interpolation="bicubic")
    planes = transformed({"png": file})["png"].numpy().copy()
    expected = transformed({"png": file}, op)["png"].numpy()
    assert np.abs(transformed({"npy": npy(planes)}, op)["npy"].astype(int) - expected).max() <= 1


@pytest.mark.parametrize("p", [0, 0.5, 1])
def test_a_crop_prefers_the_foreground_with_its_probability(p):
    mask = np.zeros((20, 30, 40), np.uint8)
    mask[0, 0, 39], mask[12, 20, 9] = 1, 2
    sample, op = {"npy": npy(VOLUME), "mask.npy": npy(mask)}, T.RandomForegroundCrop((4, 4, 4), p)
    found = []
    for item in range(200):
        out = transformed(sample, T.RandomHorizontalFlip(), op, masks=["mask.npy"], item=item)
        assert np.array_equal(out["mask.npy"], mask.ravel()[out["npy"][0].astype(int)])
        found.append(out["mask.npy"].max())
    assert np.bincount(found, minlength=3)[1:] / 200 == pytest.approx([p / 2] * 2, abs=0.09)


def test_a_foreground_crop_of_a_small_volume_with_an_empty_mask():
    sample = {"npy": npy(VOLUME), "mask.npy": npy(np.zeros((20, 30, 40), np.uint8))}
    op = T.RandomForegroundCrop((24, 8, 8), 1, fill=-1)
    out = transformed(sample, op, masks=["mask.npy"], mask_fill=9)
    assert out["mask.npy"][:, 0, 0].tolist() == [9] * 2 + [0] * 20 + [9] * 2
    assert out["npy"].shape == (2, 24, 8, 8) and (out["npy"][:, :2] == -1).all()


def test_the_spatial_axes_of_nifti_are_the_first_three():
    nibabel = pytest.importorskip("nibabel")
    voxels = np.moveaxis(VOLUME, 0, -1)
    file = nibabel.Nifti1Image(voxels, np.eye(4)).to_bytes()
    out = transformed({"nii": file}, T.CenterCrop((4, 4, 4)))["nii"]
    assert np.array_equal(out, voxels[8:12, 13:17, 18:22])
