"""Detection (DETR's resize, a flip, boxes), against the faster form of webdataset + torchvision.

Every loader gives lists: uint8 3 x H x W images with any strides, their boxes, and their labels.
"""

import io
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
import webdataset
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

import wdsload
from tools.bench import data
from tools.bench.contender import Contender, started
from tools.bench.harness import Row, Setup, at_least, compare, rate
from tools.bench.loaders import BUFFER
from tools.bench.slices import in_slices
from tools.bench.usage import cores
from wdsload import transforms as T

_BATCH = 8
_SHORTER_SIDES, _LONGEST = list(range(480, 801, 32)), 1333
_MEAN_BOXES = 7  # as in COCO


def run(setup: Setup) -> list[Row]:
    count = min(data.photo_count(setup), setup.sized(160, 8) * cores())
    source = data.warmed(_shards(setup, count))
    names = "ours", "theirs"
    contenders = {name: Contender("tools.bench.detection:Epochs", source=source) for name in names}
    seconds = dict.fromkeys(names, 1.0)

    def one_round() -> dict[str, float]:
        epochs = in_slices(contenders, seconds)
        for name, epoch in epochs.items():
            if epoch["samples"] != count:
                raise RuntimeError(f"{name} gave {epoch['samples']} of {count} samples.")
            seconds[name] = epoch["seconds"]
        return {name: rate(epoch) for name, epoch in epochs.items()}

    def trial(form: str, workers: int) -> float:
        contenders["theirs"](form=form, workers=workers)
        rates = one_round()
        return rates["theirs"] / rates["ours"]  # so that drift between the trials cancels

    with started(contenders):
        contenders["ours"](form="ours")
        trials = {(form, cores()): trial(form, cores()) for form in ("Pillow", "tensor")}
        form, _ = max(trials, key=trials.__getitem__)
        trials[form, 2 * cores()] = trial(form, 2 * cores())
        form, workers = max(trials, key=trials.__getitem__)
        contenders["theirs"](form=form, workers=workers)
        rounds = [one_round() for _ in range(setup.rounds)]
    ours, theirs = ([rates[name] for rates in rounds] for name in names)
    name = f"Detection, against webdataset + torchvision ({form} form, {workers} workers)"
    return [compare(name, ours, theirs, "images/s", at_least(2.5))]


def _shards(setup: Setup, count: int) -> Path:
    def samples() -> Iterator[dict[str, Any]]:
        rng = np.random.default_rng(0)
        for number, (path, _) in enumerate(data.labelled(data.photo_files(setup))[:count]):
            with Image.open(path) as image:
                corners = np.sort(rng.random((rng.poisson(_MEAN_BOXES), 2, 2)), 1) * image.size
            yield {
                "__key__": f"{number:05}",
                "jpg": path.read_bytes(),
                "boxes.npy": corners.reshape(-1, 4).astype(np.float32),
                "labels.npy": rng.integers(80, size=len(corners)),
            }

    def pack(folder: Path) -> None:
        wdsload.pack(samples(), folder, shard_samples=-(-count // (2 * cores())))

    return setup.cached(data.photo_name(setup, f"detection-{count}"), pack)


def _ours(source: str) -> Iterable[Any]:
    ops = T.RandomShortestSize(_SHORTER_SIDES, _LONGEST), T.RandomHorizontalFlip()
    dataset = wdsload.Dataset(source).shuffle().transform("jpg", *ops, boxes="boxes.npy").decode()
    return wdsload.Loader(dataset.to_tuple("jpg", "boxes.npy", "labels.npy"), _BATCH)


def _theirs(source: str, form: str, workers: int) -> Iterable[Any]:
    # Flipping first is cheaper, since these photos are enlarged.
    ops = [v2.RandomHorizontalFlip(), v2.RandomShortestSize(_SHORTER_SIDES, _LONGEST)]
    recipe = v2.Compose([*ops, v2.PILToTensor()] if form == "Pillow" else ops)
    shards = webdataset.WebDataset(data.tars_in(Path(source)), shardshuffle=100, empty_check=False)
    dataset = shards.shuffle(BUFFER).map(partial(_augmented, recipe, form))
    return DataLoader(
        dataset, _BATCH, num_workers=workers, collate_fn=_as_lists, persistent_workers=True
    )


def _augmented(recipe: Any, form: str, sample: dict[str, Any]) -> tuple[Any, Any, Any]:
    image: Any
    if form == "Pillow":
        image = Image.open(io.BytesIO(sample["jpg"]))
        image = image if image.mode == "RGB" else image.convert("RGB")
    else:
        encoded = torch.frombuffer(bytearray(sample["jpg"]), dtype=torch.uint8)
        image = decode_image(encoded, ImageReadMode.RGB)
    corners, labels = (np.load(io.BytesIO(sample[name])) for name in ("boxes.npy", "labels.npy"))
    boxes = tv_tensors.BoundingBoxes(
        corners, format="XYXY", canvas_size=v2.functional.get_size(image)
    )
    image, boxes = recipe(image, boxes)
    return image, boxes.numpy(), labels  # small arrays leave a worker faster than tensors do


def _as_lists(samples: list[Any]) -> Any:
    return tuple(zip(*samples, strict=True))


class Epochs:
    """Times one whole epoch a call. With `form`, it only builds that loader and starts it."""

    def __init__(self, source: str) -> None:
        warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
        self._source = source
        self._loader: Iterable[Any] = ()

    def __call__(self, form: str | None = None, workers: int = 0) -> dict[str, float]:
        if form:
            self._loader = _theirs(self._source, form, workers) if workers else _ours(self._source)
            next(iter(self._loader))
            return {}
        began, samples = perf_counter(), 0
        for batch in self._loader:
            for image, boxes, labels in zip(*batch, strict=True):
                fits = image.dtype == torch.uint8 and len(image) == 3 and len(boxes) == len(labels)
                if not fits or max(image.shape) < _SHORTER_SIDES[0] - 1:
                    raise ValueError(f"An image is {image.dtype} {tuple(image.shape)}.")
                samples += 1
        return {"samples": samples, "began": began, "seconds": perf_counter() - began}
