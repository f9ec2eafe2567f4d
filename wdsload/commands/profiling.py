"""Runs a loader with no model behind it, for `wdsload profile`."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from time import perf_counter, sleep
from typing import Any

from torch.utils.data import DataLoader

from wdsload.codecs.decode import Limits, extension_of
from wdsload.codecs.images import IMAGE_EXTENSIONS
from wdsload.errors import UsageError
from wdsload.stream.dataset import Dataset
from wdsload.stream.read.base import size_of
from wdsload.stream.loader import Loader
from wdsload.stream.map_dataset import MapDataset
from wdsload.stream.stages.base import DECODING, Context, Stage
from wdsload.stream.stages.collate import Collator
from wdsload.stream.stages.decoding import Decode
from wdsload.stream.stages.slots import private_memory
from wdsload.stream.stages.transform import Transform
from wdsload.stream.stats import Stats
from wdsload.transforms import RandomHorizontalFlip, RandomResizedCrop

_PICKLES = ("pkl", "pickle", "pyd")
_BATCH_SIZE, _BATCH_BYTES = 64, 32 << 20


class _AnySample(Stage):
    """Crops every image and decodes the other fields, whichever a sample has."""

    name = "decode()"
    account = DECODING

    def __init__(self, crop: int, limits: Limits) -> None:
        self._ops = RandomResizedCrop(crop), RandomHorizontalFlip()
        self._limits = limits
        self._stages: dict[str, Stage | None] = {}

    def __call__(self, value: Any, context: Context) -> Any:
        for field in value:
            if field not in self._stages:
                self._stages[field] = self._stage_for(field)
            if stage := self._stages[field]:
                stage(value, context)
        return value

    def _stage_for(self, field: str) -> Stage | None:
        extension = extension_of(field.removesuffix(".gz"))
        if field.startswith("__") or (extension in _PICKLES and not self._limits.allow_pickle):
            return None
        if extension in IMAGE_EXTENSIONS:
            return Transform([field], [], self._ops, None, self._limits, 0)
        return Decode([], [field], self._limits)


def collation(samples: list[dict[str, Any]]) -> dict[str, Any]:
    """Stacks what will stack. Its name is that of the account which its time belongs in."""
    batch: dict[str, Any] = {}
    for sample in samples:
        for field, value in sample.items():
            batch.setdefault(field, []).append(value)
    for field, values in batch.items():
        with suppress(UsageError):
            batch[field] = Collator(samples, private_memory)(values)
    return batch


def typical_pipeline(dataset: Dataset, crop: int, batch_size: int | None) -> Dataset:
    """What training on `dataset` is likely to do. Large samples get small batches."""
    if batch_size is None:
        if dataset.num_samples:
            size = dataset._recipe.sources[0].population.mean_bytes
        else:
            with Loader(dataset, threads=0) as samples:
                size = size_of(next(iter(samples), None))
        batch_size = max(1, min(_BATCH_SIZE, _BATCH_BYTES // size))
    decoded = dataset.shuffle()._then(_AnySample(crop, dataset._decode_limits()))
    return decoded.batched(batch_size, collate_fn=collation)


def loader_of(
    made: Any, batch_size: int | None, threads: int | None, workers: int | None
) -> Iterable[Any]:
    """`made` as a loader, with each setting that is not None in place of its own."""
    unchanged = batch_size is None and threads is None and workers is None
    if isinstance(made, Dataset):
        return Loader(made, batch_size, threads=threads, num_workers=workers or 0)
    if isinstance(made, Loader) and not unchanged:
        recipe = made._recipe
        return Loader(
            Dataset._of(recipe),
            batch_size,
            even=recipe.even or bool(recipe.batched),
            threads=threads,
            num_workers=(made._pipeline.workers if threads is None else 0) if workers is None else workers,
            device=made._pipeline.device,
        )
    if isinstance(made, MapDataset):
        return DataLoader(made, batch_size, shuffle=True, num_workers=workers or 0)
    if not isinstance(made, Iterable) or isinstance(made, str | tuple | dict):
        raise UsageError(
            f"The function returned a {type(made).__name__}. It must return one Loader, Dataset "
            "or other iterable of batches."
        )
    if not unchanged:
        raise UsageError(
            f"--batch-size, --threads and --workers cannot change a {type(made).__name__}. Set "
            "them in your function."
        )
    return made


def profile(
    loader: Iterable[Any], batches: int, seconds: float, step_time: float
) -> dict[str, Any]:
    """The stats of `batches` batches, over several epochs if need be, or of `seconds`."""
    with ExitStack() as cleanup:
        timed = cleanup.enter_context(loader) if isinstance(loader, Loader) else _Timed(loader)
        deadline = perf_counter() + seconds
        taken, finished = 0, False
        while not finished:
            before = taken
            for _ in timed:
                if step_time:
                    sleep(step_time)
                taken += 1
                if finished := taken >= batches or (taken > 1 and perf_counter() > deadline):
                    break
            finished = finished or taken == before
        if not taken:
            raise UsageError("The loader gave no batch, so there is nothing to profile.")
        return timed.stats()


class _Timed:
    """Another library's loader, timed from outside."""

    def __init__(self, loader: Iterable[Any]) -> None:
        self._loader = loader
        self._stats = Stats(0, getattr(loader, "num_workers", 0))

    def __iter__(self) -> Iterator[Any]:
        steps = None
        with suppress(TypeError):
            steps = len(self._loader)  # type: ignore[arg-type]
        self._stats.begin_loop(steps)
        asked = perf_counter()
        for number, batch in enumerate(self._loader):
            handed = perf_counter()
            self._stats.note_wait(handed - asked, is_first=not number)
            yield batch
            asked = perf_counter()
            self._stats.training += asked - handed

    def stats(self) -> dict[str, Any]:
        return self._stats.report() | {"samples": None}
