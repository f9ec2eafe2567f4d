"""Small JPEGs, where Python's share of the work is largest: CIFAR's recipe, and open_clip's."""

import io
import warnings
from collections.abc import Iterable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter
from typing import Any

from PIL import Image, ImageOps
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import wdsload
from tools.bench import data
from tools.bench.contender import Contender, started
from tools.bench.harness import Row, Setup, at_least, compare, rate
from tools.bench.loaders import wds
from tools.bench.slices import in_slices
from tools.bench.usage import cores
from wdsload import transforms as T

_BATCH = 250
_DISTINCT = 200
# Each one's name, the side of its images, their number and its target.
_WORKS = {
    "cifar": (
        "32 px JPEGs, RandomCrop(32, 4) and a flip, against webdataset + Pillow",
        32,
        24_000,
        10,
    ),
    "clip": (
        "256 px JPEGs, open_clip's transform and tokenizer, against its pipeline",
        256,
        3000,
        4,
    ),
}
_CAPTION = "A photograph of {} things, taken on a bright afternoon in the autumn of {}."


def run(setup: Setup) -> list[Row]:
    return [_race(setup, work) for work in _WORKS]


def _race(setup: Setup, work: str) -> Row:
    name, side, count, target = _WORKS[work]
    count = setup.sized(count, 4 * cores() * _BATCH)
    source = data.warmed(_shards(setup, side, count))
    epochs = partial(Contender, "tools.bench.small_photos:Epochs", work=work, source=source)
    contenders = {"0": epochs(workers=0)} | {
        str(n): epochs(workers=n) for n in (cores(), 2 * cores())
    }
    seconds, rounds = dict.fromkeys(contenders, 1.0), []
    with started(contenders):
        for _ in range(1 + setup.rounds):
            results = in_slices(contenders, seconds)
            seconds = {workers: result["seconds"] for workers, result in results.items()}
            rounds.append({workers: rate(result) for workers, result in results.items()})
    rates = {workers: [each[workers] for each in rounds[1:]] for workers in contenders}
    ours = rates.pop("0")
    return compare(name, ours, max(rates.values(), key=sum), "images/s", at_least(target))


def _shards(setup: Setup, side: int, count: int) -> Path:
    def shrunk(path: Path) -> bytes:
        image = ImageOps.fit(Image.open(path).convert("RGB"), (side, side))
        image.save(file := io.BytesIO(), "JPEG", quality=95)  # as img2dataset writes them
        return file.getvalue()

    def pack(folder: Path) -> None:
        jpegs = [shrunk(path) for path, _ in data.labelled(data.photo_files(setup))[:_DISTINCT]]
        samples = (
            {"jpg": jpeg, "cls": n % 10, "txt": _CAPTION.format(n, 1900 + n % 120)}
            for n, jpeg in enumerate(islice(cycle(jpegs), count))
        )
        wdsload.pack(samples, folder, shard_samples=count // (2 * cores()))

    return setup.cached(data.photo_name(setup, f"{side}px-{count}"), pack)


class Epochs:
    """Times one epoch a call: ours with no workers, and the peer's with some."""

    def __init__(self, work: str, source: str, workers: int) -> None:
        warnings.filterwarnings("ignore", "This DataLoader will create|.*pin_memory")
        self._loader = {"cifar": _cifar, "clip": _clip}[work](source, workers)

    def __call__(self) -> dict[str, float]:
        began, samples = perf_counter(), 0
        for batch in self._loader:
            samples += len(batch["text"] if isinstance(batch, dict) else batch[1])
        return {"samples": samples, "began": began, "seconds": perf_counter() - began}


def _cifar(source: str, workers: int) -> Iterable[Any]:
    if not workers:
        ours = wdsload.Dataset(source).shuffle()
        ours = ours.transform("jpg", T.RandomCrop(32, 4), T.RandomHorizontalFlip())
        return wdsload.Loader(ours.decode(only="cls").to_tuple("jpg", "cls"), _BATCH)
    ops = v2.Compose([v2.RandomCrop(32, 4), v2.RandomHorizontalFlip(), v2.PILToTensor()])
    theirs = wds.samples(data.tars_in(Path(source))).decode("pil", only="jpg cls")
    theirs = theirs.to_tuple("jpg", "cls").map_tuple(ops, None)
    return DataLoader(theirs, _BATCH, num_workers=workers, persistent_workers=True)


def _clip(source: str, workers: int) -> Iterable[Any]:
    import open_clip
    from open_clip.model_traits import CLIP_TRAITS
    from open_clip_train import data as theirs
    from open_clip_train.params import parse_args

    transform = open_clip.image_transform(224, is_train=True)
    tokenizer = open_clip.get_tokenizer("ViT-B-32")
    dataset = wdsload.Dataset(source)
    if not workers:
        dataset = dataset.shuffle().transform("jpg", transform).decode(only="txt")
        batches = dataset.rename(image="jpg", text="txt", keep=False).batched(_BATCH)
        return wdsload.Loader(batches.map_dict(text=tokenizer))
    # It fails on the empty dict that webdataset 1.0 puts after each shard.
    expand = theirs.tar_file_expander
    theirs.tar_file_expander = lambda *args, **kwargs: filter(None, expand(*args, **kwargs))
    options = {"train-data": "::".join(data.tars_in(Path(source))), "workers": workers}
    options |= {"train-num-samples": len(dataset), "batch-size": _BATCH}
    arguments = parse_args([f"--{name}={value}" for name, value in options.items()])
    arguments.world_size, arguments.rank, arguments.distributed = 1, 0, False
    loader: Iterable[Any] = theirs.get_wds_dataset(
        arguments, transform, True, tokenizer=tokenizer, model_traits=CLIP_TRAITS
    ).dataloader
    return loader
