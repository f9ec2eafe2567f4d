"""Runs a loader with no model behind it, for `wdsload profile`."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from time import perf_counter, sleep
from typing import Any

from torch.utils.data import DataLoader

from wdsload.codecs.extensions import IMAGE_EXTENSIONS, extension_of
from wdsload.errors import UsageError
from wdsload.format import Record
from wdsload.stream import Dataset, Loader, MapDataset
from wdsload.stream.read.base import size_of
from wdsload.stream.stats import Stats
from wdsload.transforms import RandomHorizontalFlip, RandomResizedCrop

_PICKLES = ("pkl", "pickle", "pyd")
_BATCH_SIZE, _BATCH_BYTES = 64, 32 << 20


def typical_pipeline(
    dataset: Dataset, crop: int, batch_size: int | None, allow_pickle: bool
) -> Dataset:
    """What training on `dataset` is likely to do. Large samples get small batches."""
    source = dataset._recipe.leaves[0]
    if batch_size is None:
        if dataset.num_samples:
            size = source.population.mean_bytes
        else:
            with Loader(dataset, threads=0) as samples:
                size = size_of(Record.of(next(iter(samples), None)))
        batch_size = max(1, min(_BATCH_SIZE, _BATCH_BYTES // size))
    fields = dataset.fields
    present = {*IMAGE_EXTENSIONS, *_PICKLES} if fields is None else set(map(_extension, fields))
    dataset = dataset.shuffle()
    if images := [f"*.{extension}" for extension in sorted(present & IMAGE_EXTENSIONS)]:
        ops = RandomResizedCrop(crop), RandomHorizontalFlip()
        dataset = dataset.transform(images, *ops, each=True)
    handlers = [] if allow_pickle or present.isdisjoint(_PICKLES) else [_leave_pickles]
    return dataset.decode(*handlers).batched(batch_size, lists=not images)


def _extension(field: str) -> str:
    """That of a compressed pickle too. transform() takes no compressed image by a pattern."""
    inner = extension_of(field.removesuffix(".gz"))
    return inner if inner in _PICKLES else extension_of(field)


def _leave_pickles(field: str, data: bytes) -> bytes | None:
    return data if _extension(field) in _PICKLES else None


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
            num_workers=(made._pipeline.workers if threads is None else 0)
            if workers is None
            else workers,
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
