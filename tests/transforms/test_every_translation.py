"""Each transform of torchvision that has an equal, against the original.

Their draws differ from ours, so the arguments leave a transform few results, and ours must be one.
"""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from tests.transforms.outcomes import colourful
from tests.transforms.pictures import encoded, npy, pillow, transformed
from wdsload import Dataset, Loader, WdsloadError
from wdsload.transforms.translation import equals

HEIGHT, WIDTH = 20, 26
RGB = colourful(HEIGHT, WIDTH).clip(25, 225)  # the order of bicubic passes shows at pure black
DEEP = RGB[..., 0].astype(np.uint16) * 150 + 9000  # torchvision lets an overshoot wrap round
MASK = (RGB[..., 1] // 64).astype(np.uint8)
MODES = v2.InterpolationMode
CASES = 1  # for each library and kind of input; the two paths get different ones
DRAWS = 400


def size(rng):
    return rng.choice([15, [31], (12, 33), [24, 9]])


def resampling(rng):
    mode = rng.choice([MODES.BILINEAR, MODES.BICUBIC, MODES.NEAREST, MODES.NEAREST_EXACT])
    return {"interpolation": mode, "antialias": rng.random() < 0.8}


def border(rng, library):
    fills = [0, 99, (10, 200, 30)]
    if library is v2:
        fills += [{tv_tensors.Image: 124, tv_tensors.Mask: 255}, {"others": 7}]
        fills += [{Image.Image: 50, "others": 3}, {torch.Tensor: 60, tv_tensors.Mask: 9}]
    mode = rng.choice(["constant"] * 4 + ["edge", "reflect", "symmetric"])
    return {"fill": rng.choice(fills), "padding_mode": mode}


def fixed(rng, low, high):
    return (rng.uniform(low, high),) * 2


def jitter(rng, _):
    name = rng.choice(["brightness", "contrast", "saturation", "hue"])
    return {name: fixed(rng, -0.5, 0.5) if name == "hue" else fixed(rng, 0, 2)}


def always(rng, _):
    return {"p": 1}


def to_dtype(rng, _):
    dtype = rng.choice([torch.float32, torch.float64, torch.float16, torch.uint8])
    by_type = {tv_tensors.Image: dtype, "others": None}
    return {"dtype": rng.choice([dtype, dtype, by_type]), "scale": rng.random() < 0.7}


ARGUMENTS = {
    "CenterCrop": lambda rng, _: {"size": size(rng)},
    "RandomCrop": lambda rng, library: {
        "size": (HEIGHT + 5, WIDTH + 3),
        "padding": rng.choice([None, 3, (2, 3), (1, 2, 3, 4)]),
        "pad_if_needed": True,
        **border(rng, library),
    },
    "RandomResizedCrop": lambda rng, _: {
        "size": size(rng),
        "scale": (0.85, 0.85),
        "ratio": (1.3, 1.3),
        **resampling(rng),
    },
    "Resize": lambda rng, _: (
        rng.choice([{"size": size(rng)}, {"size": 30, "max_size": 33}]) | resampling(rng)
    ),
    "RandomShortestSize": lambda rng, _: {"min_size": [13, 30], "max_size": 35, **resampling(rng)},
    "RandomResize": lambda rng, _: {"min_size": 14, "max_size": 16, **resampling(rng)},
    "ScaleJitter": lambda rng, _: {
        "target_size": (30, 21),
        "scale_range": fixed(rng, 0.5, 2),
        **resampling(rng),
    },
    "Pad": lambda rng, library: {
        "padding": rng.choice([2, [3], (1, 4), (1, 2, 3, 4)]),
        **border(rng, library),
    },
    "RandomHorizontalFlip": always,
    "RandomVerticalFlip": always,
    "ColorJitter": jitter,
    "GaussianBlur": lambda rng, _: {
        "kernel_size": rng.choice([3, (3, 7)]),
        "sigma": fixed(rng, 0.3, 2),
    },
    "RandomGrayscale": always,
    "RandomSolarize": lambda rng, _: {"threshold": rng.choice([0.5, 100, 128.5]), "p": 1},
    "RandomAdjustSharpness": lambda rng, _: {"sharpness_factor": rng.uniform(0, 2), "p": 1},
    "RandomAutocontrast": always,
    "RandomEqualize": always,
    "RandomInvert": always,
    "RandomPosterize": lambda rng, _: {"bits": rng.randint(1, 8), "p": 1},
    "RandomErasing": lambda rng, _: {
        "p": 1,
        "scale": (0.8, 0.8),
        "ratio": (0.77, 0.77),
        "value": rng.choice([0, 1, (1, 2, 3)]),
    },
    "RandomApply": lambda rng, library: {"transforms": [library.RandomInvert(1)], "p": 1},
    "RandomChoice": lambda rng, library: {"transforms": [library.CenterCrop(9), library.Pad(1)]},
    "ToTensor": lambda rng, _: {},
    "ToDtype": to_dtype,
    "ConvertImageDtype": lambda rng, _: {"dtype": rng.choice([torch.float32, torch.float16])},
    "Normalize": lambda rng, _: rng.choice(
        [{"mean": [0.4], "std": [0.5]}, {"mean": (0.1, 0.2, 0.3), "std": (1, 2, 3)}]
    ),
}
# These have too many results. Their distributions are tested with the pixel ops and the boxes.
ELSEWHERE = {"RandAugment", "TrivialAugmentWide", "AutoAugment", "SanitizeBoundingBoxes"}


def image_input(pixels):
    image = Image.fromarray(pixels)
    return "png", encoded(image, "PNG"), image


def tensor_input(pixels):
    return "npy", npy(pixels), tv_tensors.Image(pixels.copy())


def inputs(library):
    """By name: a field, its bytes, what torchvision is given, and the ops before and after."""
    to_bytes = v2.ToImage() if library is v2 else v1.PILToTensor()
    planes = RGB.transpose(2, 0, 1)
    return {
        "PIL": (*image_input(RGB), [], [to_bytes]),
        "PIL, to bytes first": (*image_input(RGB), [to_bytes], []),
        "PIL, to floats first": (*image_input(RGB), [v1.ToTensor()], []),
        "16 bits": (*image_input(DEEP), [], [to_bytes]),
        "16 bits, to a tensor first": (*image_input(DEEP), [to_bytes], []),
        "H x W x C": ("npy", npy(RGB), RGB, [v1.ToTensor()], []),
        "C x H x W": (*tensor_input(planes), [], []),
        "1 x H x W": (*tensor_input(planes[:1]), [], []),
        "T x C x H x W": (*tensor_input(np.stack([planes, planes[::-1]])), [], []),
        "int16": (*tensor_input(planes.astype(np.int16) * 100), [], []),
        "float32": (*tensor_input(planes.astype(np.float32) / 255), [], []),
    }


def is_close(ours, theirs, levels):
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    level = 1 if theirs.dtype == torch.uint8 else theirs.double().abs().max() / 230
    return (ours.double() - theirs.double()).abs().max() <= levels * level + 1e-6


def levels_allowed(name):
    exact = ("CenterCrop", "RandomCrop", "Pad", "Flip", "Invert", "Erasing", "Choice", "Apply")
    return 0 if name.endswith(exact) else 2


def test_every_translated_transform_is_here():
    assert ARGUMENTS.keys() | ELSEWHERE == equals._TORCHVISION.keys()


def applies(name, kind):
    """Not where torchvision's own result depends on the type, or it passes the input by."""
    if name == "ToTensor":
        return kind == "PIL"
    if name in ("ColorJitter", "ToDtype", "ConvertImageDtype"):
        return kind not in ("PIL", "16 bits")
    return True


def cases(name, seed):
    for library in (library for library in (v1, v2) if hasattr(library, name)):
        for kind, (field, data, original, before, after) in inputs(library).items():
            rng = random.Random(f"{name} {library.__name__} {kind} {seed}")
            for _ in range(CASES * applies(name, kind)):
                transform = getattr(library, name)(**ARGUMENTS[name](rng, library))
                yield kind, field, data, original, library.Compose([*before, transform, *after])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ARGUMENTS)
def test_it_gives_a_result_of_the_original(name, path, seeded):
    compared = 0
    for kind, field, data, original, recipe in cases(name, path):
        try:
            recipe(original)
        except (TypeError, ValueError, RuntimeError, AttributeError, OSError):
            continue  # torchvision does not take this input
        ours = torch.as_tensor(transformed({field: data}, recipe)[field])
        results = (recipe(original) for _ in range(DRAWS))
        assert any(is_close(ours, theirs, levels_allowed(name)) for theirs in results), (
            f"{kind}: {recipe}"
        )
        compared += 1
    assert compared


@pytest.mark.parametrize(
    "fill", [5, {"others": 7}, {tv_tensors.Image: 124, tv_tensors.Mask: 255}, {tv_tensors.Mask: 9}]
)
@pytest.mark.parametrize("pads_first", [False, True])
def test_a_mask_is_padded_as_in_torchvision(fill, pads_first):
    for pad in (v2.Pad((1, 2), fill), v2.RandomCrop((HEIGHT + 4, WIDTH + 4), 2, fill=fill)):
        recipe = v2.Compose([pad, v2.ToImage()] if pads_first else [v2.ToImage(), pad])
        image, mask = recipe(Image.fromarray(RGB), tv_tensors.Mask(MASK))
        sample = {"png": image_input(RGB)[1], "mask.png": image_input(MASK)[1]}
        ours = transformed(sample, recipe, masks=["mask.png"])
        assert torch.equal(ours["png"], image)
        assert torch.equal(torch.as_tensor(ours["mask.png"]).reshape(mask.shape), mask)


def test_an_array_stays_an_array_and_must_have_its_channels_first():
    blur = v2.GaussianBlur(3, 1)
    planes = RGB.transpose(2, 0, 1).astype(np.float32)
    ours = transformed({"npy": npy(planes)}, blur)["npy"]
    assert type(ours) is np.ndarray and np.allclose(ours, blur(torch.from_numpy(planes)))
    with pytest.raises(WdsloadError, match="channels first"):
        transformed({"npy": npy(planes.transpose(1, 2, 0))}, blur, axes=(0, 1))


@pytest.mark.parametrize(
    "options",
    [
        {"is_train": True},
        {"is_train": True, "aug_cfg": {"color_jitter": (0.3,) * 4, "color_jitter_prob": 0.8}},
        {"is_train": True, "aug_cfg": {"gray_scale_prob": 0.2, "scale": (0.4, 1)}},
        {"is_train": True, "aug_cfg": {"use_timm": True, "re_prob": 0.3}},
        {"is_train": False, "resize_mode": "longest"},
        {"is_train": False, "resize_mode": "shortest"},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Unused augmentation")  # it uses them all the same
def test_open_clips_transform_runs_wholly_on_the_fast_path(jpegs, path, options):
    open_clip = pytest.importorskip("open_clip")
    recipe = open_clip.image_transform(32, **options)
    loader = Loader(Dataset(jpegs).transform("jpg", recipe).to_tuple("jpg"), 24)
    ((batch,),) = loader
    assert (batch.shape, batch.dtype) == ((24, 3, 32, 32), torch.float32)
    paths = loader.stats()["paths"]
    assert sum(paths.values()) == 24 and all(name.startswith(path) for name in paths), paths
    if not options["is_train"]:
        first = pillow(next(iter(Dataset(jpegs)))["jpg"])
        torch.testing.assert_close(batch[0], recipe(first), rtol=0, atol=2.01 / 255 / 0.26)
