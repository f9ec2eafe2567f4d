"""Geometric ops, colour ops, foreign functions and Normalize run in the order they are given."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.transforms import v2

from tests.transforms.pictures import encoded, npy, picture, pillow, transformed
from wdsload import transforms as T

JPEG = encoded(picture(48, 64))
PIXELS = v2.functional.pil_to_tensor(pillow(JPEG))
NORMALIZE = T.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))


def roll(image):
    return torch.roll(image, 3, -1)[:, 1:]


PAIRS = {
    "crop": (T.CenterCrop((20, 26)), v2.CenterCrop((20, 26))),
    "flip": (T.RandomHorizontalFlip(1), v2.RandomHorizontalFlip(1)),
    "pad": (T.Pad((1, 2, 3, 4), 200), v2.Pad([1, 2, 3, 4], 200)),
    "solarize": (T.RandomSolarize(100, 1), v2.RandomSolarize(100, 1)),
    "foreign": (roll, roll),
    "never": (T.RandomApply([T.Resize(9), roll], 0), v2.Identity()),
    "always": (T.RandomApply([roll, T.Pad(1)], 1), v2.Compose([roll, v2.Pad(1)])),
}


@settings(max_examples=60)
@given(st.lists(st.sampled_from(sorted(PAIRS)), max_size=6), st.booleans())
def test_any_order(names, normalizes):
    theirs = PIXELS
    for name in names:
        theirs = PAIRS[name][1](theirs)
    ops = [PAIRS[name][0] for name in names] + [NORMALIZE] * normalizes
    ours = transformed({"jpg": JPEG}, *ops)["jpg"]
    assert torch.equal(ours, NORMALIZE(theirs) if normalizes else theirs)


def test_geometry_after_normalize_works_on_the_floats():
    ours = transformed({"jpg": JPEG}, NORMALIZE, T.Pad(2), T.RandomVerticalFlip(1))["jpg"]
    assert torch.equal(ours, v2.Pad(2)(NORMALIZE(PIXELS)).flip(1))


@pytest.mark.parametrize("after", [[], [torch.clone]])
def test_erasing_after_normalize_writes_normalised_values(after):
    ours = transformed({"jpg": JPEG}, NORMALIZE, T.RandomErasing(1, value=7), *after)["jpg"]
    erased = ours == 7
    assert 0.01 < erased.float().mean() < 0.4
    assert torch.equal(ours[~erased], NORMALIZE(PIXELS)[~erased])


def test_colour_ops_move_no_crop_and_leave_masks_alone():
    sample = {"a.jpg": JPEG, "b.jpg": JPEG, "png": encoded(pillow(JPEG), "PNG")}
    crop, maybe_jitter = T.RandomCrop(16), T.RandomApply([T.ColorJitter(0.9, 0.9)], 1)
    plain = transformed(sample, crop, masks=["png"])
    coloured = transformed(sample, maybe_jitter, crop, masks=["png"])
    assert torch.equal(coloured["png"], plain["png"])
    assert torch.equal(coloured["a.jpg"], coloured["b.jpg"])
    assert not torch.equal(coloured["a.jpg"], plain["a.jpg"])


@pytest.mark.parametrize("form", ["tensor", "pil", "array"])
def test_colour_ops_keep_the_type_of_a_decoded_image_and_leave_it_unchanged(form):
    value = {"tensor": PIXELS.contiguous(), "pil": pillow(JPEG), "array": np.array(pillow(JPEG))}[
        form
    ]
    before = np.asarray(value).copy()
    ours = transformed({"jpg": value}, T.RandomSolarize(100, 1))["jpg"]
    assert isinstance(value, type(ours)) and np.array_equal(value, before)
    assert np.array_equal(ours, np.where(before >= 100, 255 - before, before))


def test_every_frame_of_a_clip_gets_the_same_draw():
    clip = np.stack([np.array(pillow(JPEG))] * 3)
    ops = T.RandomResizedCrop(20), T.RandomHorizontalFlip(), T.ColorJitter(0.5, 0.5, 0.5)
    frames = transformed({"npy": npy(clip)}, *ops, axes=(1, 2))["npy"]
    expected = transformed({"jpg": JPEG}, *ops)["jpg"].permute(1, 2, 0)
    assert frames.shape == (3, 20, 20, 3)
    assert np.abs(frames.astype(int) - expected.numpy()).max() <= 2


def test_random_interpolation_is_bilinear_or_bicubic():
    def resized(interpolation, item=0):
        return transformed({"jpg": JPEG}, T.Resize(100, interpolation), item=item)["jpg"]

    kinds = resized("bilinear"), resized("bicubic")
    drawn = [[torch.equal(resized("random", item), kind) for kind in kinds] for item in range(40)]
    assert all(map(any, drawn)) and 10 < sum(bilinear for bilinear, _ in drawn) < 30
