"""Each pixel op against torchvision, within the bounds that docs/augmentation.md states."""

from functools import partial
from itertools import permutations

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import chisquare, ks_2samp
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.autoaugment import _apply_op
from torchvision.transforms.v2 import functional as F

from tests.transforms.outcomes import colourful, distance, on_tensor, outcomes
from wdsload import transforms as T
from wdsload.errors import UsageError

IMAGES = {
    "colour": colourful(),
    "grey": colourful()[..., :1].copy(),
    "large": colourful(270, 300),
    "flat": np.full((5, 7, 3), 90, np.uint8),
}
FIXED = [
    *[
        ("ColorJitter", {name: (factor, factor)}, 1)
        for name in ("brightness", "contrast", "saturation")
        for factor in (0, 0.6, 1.4, 1.9)
    ],
    *[("ColorJitter", {"hue": (turns, turns)}, 1) for turns in (-0.5, -0.1, 0.003, 0.3)],
    ("RandomGrayscale", {"p": 1}, 1),
    *[("GaussianBlur", {"kernel_size": 9, "sigma": sigma}, 1) for sigma in (0.1, 0.4, 1, 2, 30)],
    ("GaussianBlur", {"kernel_size": (7, 1), "sigma": 2}, 1),
    *[("RandomSolarize", {"threshold": level, "p": 1}, 0) for level in (0, 128, 191.5, 255)],
    ("RandomAutocontrast", {"p": 1}, 1),
    ("RandomEqualize", {"p": 1}, 0),
    ("RandomInvert", {"p": 1}, 0),
    *[("RandomPosterize", {"bits": bits, "p": 1}, 0) for bits in (0, 3, 8)],
    *[("RandomAdjustSharpness", {"sharpness_factor": f, "p": 1}, 1) for f in (0, 0.5, 1.9)],
]


@pytest.mark.parametrize(("name", "arguments", "bound"), FIXED, ids=str)
def test_fixed_parameters(name, arguments, bound):
    theirs = getattr(v2, name)(**arguments)
    own = [getattr(T, name)(**arguments)] if hasattr(T, name) else []
    for op in (*own, theirs, getattr(v1, name)(**arguments)):
        for label, pixels in IMAGES.items():
            (ours,) = outcomes(op, pixels)
            assert distance(ours, on_tensor(theirs, pixels)).max() <= bound, label


@pytest.mark.parametrize("factors", [(0.7, 0.6, 0.8), (1.4, 0.6, 1.2), (0.6, 1.4, 1.4)])
def test_a_whole_jitter_in_each_order(factors):
    amounts = (*factors, 0.1)
    functions = F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue
    pixels = IMAGES["colour"]
    for order in permutations(range(4)):
        names = [("brightness", "contrast", "saturation", "hue")[n] for n in order]
        ops = [
            T.ColorJitter(**{name: (amounts[n],) * 2}) for name, n in zip(names, order, strict=True)
        ]
        theirs = pixels
        for n in order:
            theirs = on_tensor(lambda image, n=n: functions[n](image, amounts[n]), theirs)
        (ours,) = outcomes(T.Compose(ops), pixels)
        assert distance(ours, theirs).max() <= 8
        assert distance(ours, theirs).mean() < 1


def test_alpha_stays():
    rgba = np.dstack([IMAGES["colour"], IMAGES["grey"]])
    op = T.Compose([T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.RandomSolarize(128, 1)])
    ((four,), (three,)) = outcomes(op, rgba), outcomes(op, IMAGES["colour"])
    assert np.array_equal(four, np.dstack([three, IMAGES["grey"]]))


@pytest.mark.parametrize("shape", [(1, 1, 3), (4, 1, 1), (1, 4, 3), (9, 11, 1), (9, 11, 4)])
def test_any_shape_of_image(shape):
    warps = [T.RandAugment(4, interpolation=mode) for mode in ("nearest", "bilinear", "bicubic")]
    op = T.Compose(
        [T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.GaussianBlur(23), *warps, T.RandomErasing()]
    )
    results = list(outcomes(op, np.full(shape, 99, np.uint8), 30))
    assert {(each.shape, each.dtype.name) for each in results} == {(shape, "uint8")}


def test_a_grey_image_changes_as_each_channel_of_a_grey_rgb_image_does():
    for mode in ("nearest", "bilinear", "bicubic"):
        op, grey = T.RandAugment(1, interpolation=mode, fill=9), IMAGES["grey"]
        pairs = zip(outcomes(op, grey, 60), outcomes(op, grey.repeat(3, 2), 60), strict=True)
        assert max(distance(one.repeat(3, 2), three).max() for one, three in pairs) <= 1


def _menu(policy, bins, pixels, interpolation, fill):
    """Each image that torchvision's policy can give, with its probability."""
    height, width = pixels.shape[:2]
    sizes = [(height, width)] if type(policy) is v1.RandAugment else []
    space = policy._augmentation_space(policy.num_magnitude_bins, *sizes)
    for name, (magnitudes, signed) in space.items():
        amounts = [float(magnitudes[n]) for n in bins] if magnitudes.ndim else [0.0]
        amounts += [-amount for amount in amounts] * signed
        for amount in amounts:
            apply = partial(
                _apply_op, op_name=name, magnitude=amount, interpolation=interpolation, fill=fill
            )
            if interpolation is InterpolationMode.BICUBIC:
                image = np.asarray(apply(Image.fromarray(pixels)))
            else:
                image = on_tensor(apply, pixels)
            yield image, 1 / len(space) / len(amounts)


def _is_near(ours, theirs):
    """Nearest sampling can fall either way at a tie, and borders are blended differently."""
    return (distance(ours, theirs) > 2).mean() < 0.03 and distance(ours, theirs).mean() < 1.5


@pytest.mark.parametrize(
    ("name", "arguments", "bins"),
    [
        ("RandAugment", {"num_ops": 1}, [9]),
        ("RandAugment", {"num_ops": 1, "magnitude": 23, "fill": [9, 99, 199]}, [23]),
        ("RandAugment", {"num_ops": 1, "interpolation": InterpolationMode.BILINEAR}, [9]),
        ("RandAugment", {"num_ops": 1, "interpolation": InterpolationMode.BICUBIC}, [9]),
        ("TrivialAugmentWide", {"num_magnitude_bins": 4}, [0, 1, 2, 3]),
    ],
    ids=str,
)
def test_policies_give_torchvisions_images_as_often(name, arguments, bins):
    pixels, theirs = colourful(37, 45), getattr(v1, name)(**arguments)
    images, chances = [], []
    for image, chance in _menu(theirs, bins, pixels, theirs.interpolation, theirs.fill):
        same = [n for n, other in enumerate(images) if _is_near(image, other)]
        if same:
            chances[same[0]] += chance
        else:
            images, chances = [*images, image], [*chances, chance]
    counts, places = np.zeros(len(images)), {}
    for ours in outcomes(getattr(T, name)(**arguments), pixels, 1500):
        if (key := ours.tobytes()) not in places:
            places[key] = np.argmin([distance(ours, image).mean() for image in images])
            assert _is_near(ours, images[places[key]])
        counts[places[key]] += 1
    assert chisquare(counts, np.array(chances) * counts.sum()).pvalue > 0.001


def _features(image):
    changed = (image != colourful(20, 28)).any(2)
    rows, columns = changed.any(1), changed.any(0)
    roughness = np.abs(np.diff(image.astype(int), axis=1)).mean()
    return *image.mean((0, 1)), image.std(), roughness, rows.sum(), columns.sum(), rows.argmax()


def _recipes(t):
    jitter, blur = t.ColorJitter(0.4, 0.4, 0.2, 0.1), t.GaussianBlur(7)
    return {
        "ColorJitter": t.ColorJitter(0.8, (0.9, 1.6), 0.4, 0.2),
        "RandomGrayscale": t.RandomGrayscale(0.3),
        "GaussianBlur": t.GaussianBlur(7, (0.5, 2)),
        "RandomSolarize": t.RandomSolarize(128, 0.2),
        "RandomErasing": t.RandomErasing(0.7, (0.1, 0.9), (0.2, 2), value=251),
        "RandomErasing with noise": t.RandomErasing(1, value="random"),
        "RandAugment": t.RandAugment(3, 15),
        "RandomApply": t.RandomApply([jitter, t.RandomGrayscale(0.5)], 0.8),
        "RandomChoice": t.RandomChoice([jitter, t.Compose([blur, t.RandomSolarize(9)])], [3, 1]),
    }


@pytest.mark.parametrize("name", [*_recipes(T), "AutoAugment"])
def test_same_distribution(name):
    theirs = _recipes(v2).get(name, v2.AutoAugment())
    pixels, count = colourful(20, 28), 400
    torch.manual_seed(0)
    expected = np.array([_features(on_tensor(theirs, pixels)) for _ in range(count)])
    found = np.array(list(map(_features, outcomes(_recipes(T).get(name, theirs), pixels, count))))
    # The noise hides differences of a level, which would part values that many draws share.
    noise = np.random.default_rng(0).normal(0, 1.5, (2, *found.shape))
    assert ks_2samp(found + noise[0], expected + noise[1]).pvalue.min() > 0.001


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("ColorJitter", {"brightness": -1}, "brightness must be a number of at least 0"),
        ("ColorJitter", {"hue": 0.6}, "hue must be a number from 0 to 0.5"),
        ("ColorJitter", {"contrast": (2, 1)}, "the smaller first"),
        ("ColorJitter", {"saturation": "0.4"}, "saturation must be"),
        ("ColorJitter", {"saturation": float("nan")}, "saturation must be"),
        ("RandomGrayscale", {"p": 2}, "p must be"),
        ("GaussianBlur", {"kernel_size": 22}, "odd"),
        ("GaussianBlur", {"kernel_size": 3, "sigma": 0}, "sigma"),
        ("RandomSolarize", {"threshold": 0.5}, "Pass 128"),
        ("RandomSolarize", {"threshold": 300}, "threshold"),
        ("RandomErasing", {"scale": (0.5, 2)}, "scale"),
        ("RandomErasing", {"value": "noise"}, "random"),
        ("RandAugment", {"magnitude": 31}, "less than num_magnitude_bins"),
        ("RandAugment", {"num_ops": -1}, "num_ops"),
        ("RandAugment", {"fill": 300}, "fill"),
        ("TrivialAugmentWide", {"interpolation": "lanczos"}, "interpolation"),
        ("RandomApply", {"transforms": T.RandomGrayscale()}, "a list"),
        ("RandomChoice", {"transforms": [T.RandomGrayscale()], "p": [1, 2]}, "a weight for each"),
        ("RandomChoice", {"transforms": []}, "a weight for each"),
        ("Compose", {"transforms": [224]}, "a list of ops"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_arguments(name, arguments, message):
    with pytest.raises(UsageError, match=message):
        getattr(T, name)(**arguments)
