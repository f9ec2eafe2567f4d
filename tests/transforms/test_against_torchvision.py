"""The fast path gives what Pillow and torchvision give."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from tests.transforms.pictures import encoded, hwc, npy, picture, pillow, transformed
from wdsload import transforms as T
from wdsload.transforms.draws import Draws
from wdsload.transforms.engine.passes import OpList
from wdsload.transforms.engine.resample import Axis
from wdsload.transforms.geometry import Geometry


def axes_of(op, shape, count):
    """What the op draws for each of the first items."""
    geometry = Geometry(np.tile(shape, (count, 1)))
    [(_, draws)] = OpList([op]).choose(Draws.of(np.arange(count), "transform()", 0, 0))
    op.apply(geometry, draws)
    [window] = geometry.windows(10**9)
    return [[Axis(*axis) for axis in row] for row in window.spans.transpose(1, 2, 0).tolist()]


def shapes_of(op, shape, count):
    return [tuple(axis.high - axis.low for axis in axes) for axes in axes_of(op, shape, count)]


def difference(ours, theirs):
    assert hwc(ours).shape == np.asarray(theirs).shape
    return np.abs(hwc(ours).astype(int) - np.asarray(theirs))


@pytest.mark.parametrize("subsampling", [0, 1, 2])
def test_crops_have_identical_pixels(subsampling):
    file, op = encoded(picture(300, 400), subsampling=subsampling), T.RandomCrop((90, 130))
    for item in range(20):
        down, across = axes_of(op, (300, 400), 20)[item]
        ours = transformed({"jpg": file}, op, T.RandomVerticalFlip(1), item=item)["jpg"]
        theirs = F.vertical_flip(F.crop(pillow(file), down.start, across.start, 90, 130))
        assert not difference(ours, theirs).any()


# The tolerances that docs/transforms.md states, in levels of 255.
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("shape", "size"), [((375, 500), 224), ((900, 700), 64)])
def test_random_resized_crop_on_the_same_box(shape, size, interpolation):
    file, mode = encoded(picture(*shape), quality=90), v2.InterpolationMode(interpolation)
    ops = T.RandomResizedCrop(size, interpolation=mode), T.RandomHorizontalFlip(1)
    for item in range(10):
        down, across = axes_of(ops[0], shape, 10)[item]
        box = down.start, across.start, down.stop - down.start, across.stop - across.start
        theirs = F.horizontal_flip(F.resized_crop(pillow(file), *box, [size, size], mode))
        ours = transformed({"jpg": file}, *ops, item=item)["jpg"]
        assert difference(ours, theirs).max() <= 2


@settings(max_examples=30)
@given(st.integers(130, 500), st.integers(130, 500), st.sampled_from(["bilinear", "bicubic"]))
def test_resize_then_centre_crop(height, width, interpolation):
    file = encoded(picture(height, width), quality=90)
    mode = v2.InterpolationMode(interpolation)
    theirs = v2.CenterCrop(200)(v2.Resize(256, mode)(pillow(file)))
    ours = transformed({"jpg": file}, T.Resize(256, mode), T.CenterCrop(200))["jpg"]
    assert difference(ours, theirs).mean() < 0.4
    assert difference(ours, theirs).max() <= 4


def test_a_crop_after_a_large_reduction():
    file = encoded(picture(1501, 2003), quality=90)
    theirs = v2.CenterCrop(100)(v2.Resize(310)(pillow(file)))
    ours = transformed({"jpg": file}, T.Resize(310), T.CenterCrop(100))["jpg"]
    assert difference(ours, theirs).max() <= 2


steps = st.one_of(
    st.tuples(st.just("CenterCrop"), st.tuples(st.integers(1, 70), st.integers(1, 70))),
    st.tuples(st.just("Resize"), st.integers(20, 70)),
    st.tuples(st.sampled_from(["RandomHorizontalFlip", "RandomVerticalFlip"]), st.just(1.0)),
)


@given(st.lists(steps, max_size=5), st.sampled_from(["png", "npy"]))
def test_any_chain_of_ops(chain, field):
    image = torch.from_numpy(np.array(picture(45, 61))).permute(2, 0, 1).float()
    theirs = image
    for name, argument in chain:
        theirs = getattr(v2, name)(argument)(theirs)
    value = npy(image.numpy()) if field == "npy" else encoded(picture(45, 61), "PNG")
    ours = transformed({field: value}, *[getattr(T, name)(arg) for name, arg in chain])[field]
    assert ours.shape == theirs.shape
    assert (torch.as_tensor(ours) - theirs).abs().mean() < 1


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("padding", [7, (3, 9), (1, 2, 8, 4)])
def test_random_crop_with_padding(mode, padding):
    image, op = picture(20, 30), T.RandomCrop(5, padding, fill=9, padding_mode=mode)
    amounts = list(padding) if isinstance(padding, tuple) else [padding]
    padded = F.pad(image, amounts, fill=9, padding_mode=mode)
    left, top = (amounts * 4)[:2]
    for item in range(60):
        down, across = axes_of(op, (20, 30), 60)[item]
        ours = transformed({"png": encoded(image, "PNG")}, op, item=item)["png"]
        assert not difference(ours, F.crop(padded, down.low + top, across.low + left, 5, 5)).any()


@pytest.mark.parametrize(
    "arguments", [{"size": 33, "max_size": 40}, {"size": None, "max_size": 50}, {"size": [20]}]
)
def test_resize_picks_torchvisions_sizes(arguments):
    for shape in [(45, 61), (100, 37), (64, 64)]:
        theirs = v2.Resize(**arguments)(torch.zeros(1, *shape))
        assert shapes_of(T.Resize(**arguments), shape, 1) == [theirs.shape[1:]]


def assert_same_distributions(ours, theirs):
    for mine, other in zip(np.transpose(ours), np.transpose(theirs), strict=True):
        assert ks_2samp(mine, other).pvalue > 0.001


@pytest.mark.parametrize("shape", [(375, 500), (40, 900)])  # the second often takes the fallback
def test_random_resized_crop_has_torchvisions_distribution(shape):
    torch.manual_seed(0)
    image, reference, op = torch.zeros(1, *shape), v2.RandomResizedCrop(8), T.RandomResizedCrop(8)
    theirs = [reference.make_params([image]) for _ in range(3000)]
    ours = axes_of(op, shape, 3000)
    assert_same_distributions(
        [(y.start, x.start, y.stop - y.start, x.stop - x.start) for y, x in ours],
        [(p["top"], p["left"], p["height"], p["width"]) for p in theirs],
    )


def test_random_crop_has_torchvisions_distribution():
    torch.manual_seed(0)
    arguments = {"size": 12, "padding": 1, "pad_if_needed": True}
    reference, op = v2.RandomCrop(**arguments), T.RandomCrop(**arguments)
    theirs = [reference.make_params([torch.zeros(1, 7, 15)]) for _ in range(3000)]
    ours = axes_of(op, (7, 15), 3000)
    assert_same_distributions(
        [(y.low, x.low) for y, x in ours],
        [(p["top"] - p["padding"][1], p["left"] - p["padding"][0]) for p in theirs],
    )


def test_random_shortest_size_has_torchvisions_distribution():
    torch.manual_seed(0)
    reference, op = (module.RandomShortestSize([20, 31, 90], 100) for module in (v2, T))
    theirs = [reference.make_params([torch.zeros(1, 45, 61)])["size"] for _ in range(2000)]
    ours = shapes_of(op, (45, 61), 2000)
    assert set(ours) == set(theirs)
    assert_same_distributions(ours, theirs)


@pytest.mark.parametrize("p", [0, 0.2, 0.5, 1])
def test_flips_have_their_probability(p):
    op = T.RandomHorizontalFlip(p)
    flips = [across.flip for _, across in axes_of(op, (4, 4), 4000)]
    assert np.mean(flips) == pytest.approx(p, abs=0.025)


def test_normalize():
    batch = torch.randint(0, 256, (2, 3, 4, 5), dtype=torch.uint8)
    mean, std = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)
    theirs = v2.Normalize(mean, std)(batch / 255)
    torch.testing.assert_close(T.Normalize(mean, std)(batch), theirs)
    torch.testing.assert_close(T.Normalize(mean, std)(batch / 255), theirs)
