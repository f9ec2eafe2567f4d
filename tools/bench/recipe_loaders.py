"""The DeiT, SimCLR and DINO recipes, in wdsload and in webdataset + torchvision.

Every loader gives, for each batch, a list of views as uint8 N x 3 x H x W with any strides.
"""

import io
import random
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
import webdataset
from PIL import Image, ImageFilter
from torch.utils.data import DataLoader
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

import wdsload
from tools.bench.data import tars_in
from tools.bench.loaders import BUFFER
from wdsload import transforms as T

BATCH = 32
SIDES = {"DeiT": [224], "SimCLR": [224] * 2, "DINO": [224] * 2 + [96] * 8}

Views = dict[str, Any]  # a count and ops for each name


def views_of(recipe: str, t: Any, blur: Any) -> Views:
    """`t` is our transforms module or torchvision's. The numbers are those of the papers' code."""
    flip, grey = t.RandomHorizontalFlip(), t.RandomGrayscale(0.2)
    bicubic = partial(t.RandomResizedCrop, interpolation=v2.InterpolationMode.BICUBIC)
    if recipe == "DeiT":
        colour = [t.RandAugment(2, 9), t.ColorJitter(0.3, 0.3, 0.3)]
        return {"image": (1, [bicubic(224), flip, *colour, t.RandomErasing(0.25)])}
    if recipe == "SimCLR":
        jitter = t.RandomApply([t.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8)
        crop = t.RandomResizedCrop(224)
        return {"pair": (2, [crop, flip, jitter, grey, t.RandomApply([blur], 0.5)])}
    colour = [flip, t.RandomApply([t.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), grey]
    large, small = bicubic(224, (0.4, 1)), bicubic(96, (0.05, 0.4))
    return {
        "first": (1, [large, *colour, blur]),
        "second": (1, [large, *colour, t.RandomApply([blur], 0.1), t.RandomSolarize(128, 0.2)]),
        "small": (8, [small, *colour, t.RandomApply([blur], 0.5)]),
    }


def ours(source: str, recipe: str, form: str, workers: int) -> Iterable[Any]:
    if form == "ours":
        views = views_of(recipe, T, T.GaussianBlur(23))
    else:
        given = views_of(recipe, v2, v2.GaussianBlur(23))
        views = {name: (count, [v2.Compose(ops)]) for name, (count, ops) in given.items()}
    dataset = wdsload.Dataset(source).shuffle()
    if recipe == "DeiT":
        dataset = dataset.transform("jpg", *views["image"][1]).rename(image="jpg")
    else:
        dataset = dataset.views("jpg", **views)
    return wdsload.Loader(dataset.decode().to_tuple(*views, "cls"), BATCH, num_workers=workers)


def _pillow_blur(image: Image.Image) -> Image.Image:
    """As in MoCo's and DINO's code. On a PIL image, torchvision's blur takes many times longer."""
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


def _augmenter(recipe: str, form: str) -> Callable[[dict[str, Any]], Any]:
    blur = _pillow_blur if form == "Pillow" else v2.GaussianBlur(23)
    transforms = []
    for count, ops in views_of(recipe, v2, blur).values():
        if form == "Pillow":  # erasing needs a tensor
            ops.insert(len(ops) - isinstance(ops[-1], v2.RandomErasing), v2.PILToTensor())
        transforms += [v2.Compose(ops)] * count
    return partial(_augmented, transforms, form)


def theirs(source: str, recipe: str, form: str, workers: int) -> Iterable[Any]:
    dataset = webdataset.WebDataset(tars_in(Path(source)), shardshuffle=100, empty_check=False)
    dataset = dataset.shuffle(BUFFER).map(_augmenter(recipe, form))
    return DataLoader(dataset, BATCH, num_workers=workers, persistent_workers=True)


def faster_form(source: str, recipe: str) -> str:
    """By the time for a batch's photos on one thread, as in a worker. The forms take turns."""
    augmenters = {form: _augmenter(recipe, form) for form in ("Pillow", "tensor")}
    seconds = dict.fromkeys(augmenters, 0.0)
    torch.set_num_threads(1)
    for number, sample in enumerate(islice(wdsload.Dataset(source), BATCH)):
        for form, augment in augmenters.items():
            began = perf_counter()
            augment(sample)
            seconds[form] += perf_counter() - began if number else 0  # the first warms it up
    return min(seconds, key=seconds.__getitem__)


def _augmented(transforms: list[Any], form: str, sample: dict[str, Any]) -> tuple[Any, ...]:
    image: Any
    if form == "Pillow":
        image = Image.open(io.BytesIO(sample["jpg"]))
        image = image if image.mode == "RGB" else image.convert("RGB")
    else:
        data = torch.frombuffer(bytearray(sample["jpg"]), dtype=torch.uint8)
        image = decode_image(data, ImageReadMode.RGB)
    # As they lie in memory, so that they stack fastest.
    return *(transform(image).permute(1, 2, 0) for transform in transforms), int(sample["cls"])


class Epochs:
    """Times one whole epoch a call. Each loader is kept, so that its workers start only once."""

    def __init__(self, source: str) -> None:
        warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
        self._source = source
        self._loaders: dict[tuple[str, str, int], Iterable[Any]] = {}
        self._chosen = "", "", 0

    def __call__(self, choose: list[Any] | None = None, form_for: str = "") -> Any:
        """With `choose`, it only notes the recipe, form and number of workers to run next."""
        if form_for:
            return faster_form(self._source, form_for)
        if choose:
            self._chosen = choose[0], choose[1], choose[2]
            build: Callable[..., Any] = ours if choose[1] in ("ours", "Compose") else theirs
            if self._chosen not in self._loaders:
                self._loaders[self._chosen] = build(self._source, *choose)
            return {}
        began, samples = perf_counter(), 0
        for *fields, labels in self._loaders[self._chosen]:
            views = [view for each in fields for view in (each if type(each) is list else [each])]
            found = [(view.dtype, view.numel() // len(labels)) for view in views]
            if found != [(torch.uint8, 3 * side**2) for side in SIDES[self._chosen[0]]]:
                raise ValueError(f"The views of {self._chosen} are {found}.")
            samples += len(labels)
        return {"samples": samples, "began": began, "seconds": perf_counter() - began}
