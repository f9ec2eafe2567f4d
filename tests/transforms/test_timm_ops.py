"""timm's augmentations, as translated, against timm."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from timm.data import auto_augment
from timm.data.random_erasing import RandomErasing

from tests.transforms.outcomes import colourful, distance, outcomes
from tests.transforms.pictures import all_transformed
from wdsload import transforms as T

SETTINGS = {"translate_const": 20, "img_mean": (124, 116, 104), "interpolation": Image.BICUBIC}


@pytest.mark.parametrize("name", sorted(set(auto_augment.NAME_TO_OP) - {"GaussianBlurRand"}))
def test_each_augmentation(name):
    pixels = colourful()
    random.seed(0)
    for magnitude in (3, 9):
        theirs = auto_augment.AugmentOp(name, 1, magnitude, SETTINGS)
        signs = {theirs(Image.fromarray(pixels)).tobytes() for _ in range(12)}
        expected = [np.frombuffer(data, np.uint8).reshape(pixels.shape) for data in signs]
        gaps = [
            [distance(ours, e).max() for e in expected] for ours in outcomes(theirs, pixels, 12)
        ]
        assert np.min(gaps, 0).max() <= 2 and np.min(gaps, 1).max() <= 2


def _features(image):
    image = np.asarray(image, float)
    return *image.mean((0, 1)), image.std(), np.abs(np.diff(image, axis=1)).mean(), *image[1, 1]


@pytest.mark.parametrize(
    "config", ["rand-m9-mstd0.5-inc1", "rand-m12-mmax15-n3-mstd101-p0.9-t3aw", "original", "3a"]
)
def test_same_distribution(config):
    is_random = config.startswith("rand")
    make = auto_augment.rand_augment_transform if is_random else auto_augment.auto_augment_transform
    theirs, pixels, count = make(config, {"translate_const": 9}), colourful(20, 28), 800
    random.seed(0)
    np.random.seed(0)
    expected = np.array([_features(theirs(Image.fromarray(pixels))) for _ in range(count)])
    found = np.array(list(map(_features, outcomes(theirs, pixels, count))))
    noise = np.random.default_rng(0).normal(0, 3, (2, *found.shape))
    assert ks_2samp(found + noise[0], expected + noise[1]).pvalue.min() > 0.001


@pytest.mark.parametrize("mode", ["const", "rand", "pixel"])
def test_erasing_has_the_same_distribution(mode):
    theirs = RandomErasing(0.7, mode=mode, max_count=3, device="cpu")

    def features(image):
        patch = image[image != 9].numpy()
        return len(patch), len(set(patch)), np.square(patch).sum(), (image[0, :10] != 9).sum()

    random.seed(0)
    torch.manual_seed(0)
    expected = [features(theirs(torch.full((3, 20, 28), 9.0))) for _ in range(600)]
    samples = all_transformed(
        [{"pt": torch.full((3, 20, 28), 9.0)}] * 600, T.Normalize([0], [1]), theirs
    )
    found = [features(sample["pt"]) for sample in samples]
    assert ks_2samp(np.array(found, float), np.array(expected, float)).pvalue.min() > 0.001
