"""Dataset: a description of a stream of samples, which can also be iterated by itself."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from multiprocessing.context import get_spawning_popen
from typing import Any, Literal, NoReturn, Self

from torch.utils.data import IterableDataset, get_worker_info

from wdsload.arguments import whole_number
from wdsload.codecs.limits import MAX_PIXELS, Limits
from wdsload.columns.arrow import Values
from wdsload.columns.saving import open_view
from wdsload.errors import NotIndexableError, UsageError
from wdsload.format import MAX_MEMBER_SIZE, classes
from wdsload.storage import Storage
from wdsload.stream.dataset_iterator import DatasetIterator
from wdsload.stream.description import describe_recipe
from wdsload.stream.methods.batching import Batching
from wdsload.stream.methods.choosing import Choosing, Location
from wdsload.stream.read import reader_for
from wdsload.stream.recipe import MOST_ITEMS, Grouped, Recipe
from wdsload.stream.run.agreement import check_recipe, name_by_caller
from wdsload.stream.run.epoch_counter import EpochCounter
from wdsload.stream.run.pipeline import Pipeline
from wdsload.stream.run.ranks import Place, accelerate_is_running, place_of, stated_place
from wdsload.stream.selection.parts import as_stored
from wdsload.stream.source import Source
from wdsload.stream.stages.functions import Function, GeneratorStage, Select, check_callable


class Dataset(Choosing, Batching, IterableDataset[Any]):
    """Samples from tar shards: dicts of `__key__`, `__url__`, `__padding__` and each field's bytes.

    Each method returns a new dataset with one more step, and reads no samples.

    source            A folder or bucket prefix, an index file, a shard, a brace pattern, a glob, a
                      `pipe:` command, a list of these, or a saved view.
    fields            The fields to read: names, or patterns such as "*.jpg". By default, all.
    seed              Fixes the order and the random draws. Give every rank the same.
    epoch_size        Samples in an epoch, over all ranks. By default, one pass over the data.
    on_error          "skip" logs a bad sample and repeats a good one in its place.
    max_errors        How many samples one worker may skip in an epoch.
    allow_pickle      Lets decode() and transform() load pickles, which can run any code.
    cache_dir         A local folder that keeps what is read, for buckets and network disks.
    cache_size        The most that it keeps, such as "500GB".
    storage_options   Credentials, endpoint, headers and timeouts, as in docs/buckets.md.
    rank, world_size  This process's number, and how many share the data. They are detected.
    group             A DeviceMesh or process group to take those from.
    lanes             A fixed number of readers, for the same batches on any number of ranks.
    max_pixels        The largest image to decode.
    max_member_size   The largest file in a shard, and the most that one may decode to.
    """

    def __init__(
        self,
        source: Location | Iterable[Location],
        *,
        fields: str | Sequence[str] | None = None,
        seed: int = 0,
        epoch_size: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_errors: int = 100,
        allow_pickle: bool = False,
        cache_dir: Location | None = None,
        cache_size: int | str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        group: Any = None,
        lanes: int | None = None,
        max_pixels: int = MAX_PIXELS,
        max_member_size: int | str = MAX_MEMBER_SIZE,
    ) -> None:
        if on_error not in ("raise", "skip"):
            raise UsageError(f'on_error must be "raise" or "skip", not {on_error!r}.')
        rank, world_size, first_rank = stated_place(rank, world_size, group)
        seed = whole_number("seed", seed, 0)
        if epoch_size is not None:
            epoch_size = whole_number("epoch_size", epoch_size, most=MOST_ITEMS)
        lanes = None if lanes is None else whole_number("lanes", lanes)
        max_errors = whole_number("max_errors", max_errors, 0)
        limits = Limits.checked(allow_pickle, max_pixels, max_member_size)

        storage = Storage(storage_options, cache_dir, cache_size)
        view = open_view(source, storage, limits.max_member_size)
        only = as_stored(Source(view, limits, seed, on_error == "skip", max_errors), fields)
        self._start(Recipe((only,), seed, epoch_size, rank, world_size, lanes, group=first_rank), 0)

    def _start(self, recipe: Recipe, epoch: int) -> None:
        _check_can_run(recipe)
        self._recipe = recipe
        self._name = name_by_caller()
        self._epochs = EpochCounter(epoch)
        self._pipeline = Pipeline(reader_for(recipe))
        self._parent: tuple[Place, bool] | None = None  # as a spawned worker's parent saw it

    @classmethod
    def _of(cls, recipe: Recipe, epoch: int = 0) -> Self:
        dataset = cls.__new__(cls)
        dataset._start(recipe, epoch)
        return dataset

    def select(self, predicate: Function) -> "Dataset":
        """Keeps the samples for which `predicate` is true. The stream becomes uncounted."""
        return self._then(Select(predicate, self._stage_index()))

    def compose(self, *stages: Callable[[Iterator[Any]], Iterable[Any]]) -> "Dataset":
        """Runs `stages`, each a generator over the stream. The stream becomes uncounted."""
        functions = [getattr(stage, "run", stage) for stage in stages]  # as webdataset does
        for function in functions:
            check_callable("compose()", function)
        return self._then(*map(GeneratorStage, functions))

    def set_epoch(self, epoch: int) -> None:
        """Chooses the `epoch` of the next loop, which fixes its order and its random draws."""
        check_recipe(self._recipe, self._name)  # here too, since workers cannot ask
        self._epochs.set(whole_number("epoch", epoch, 0))

    @property
    def num_samples(self) -> int | None:
        """The samples in the data, over all ranks. None if the stream is uncounted."""
        if not self._recipe.counted:
            return None
        return sum(source.population.samples for source in self._recipe.leaves)

    @property
    def fields(self) -> list[str] | None:
        """The fields that samples have before any stage. None if no index lists them."""
        lists = [source.fields for source in self._recipe.leaves]
        if any(names is None for names in lists):
            return None
        return list(dict.fromkeys(name for names in lists for name in names or ()))

    @property
    def columns(self) -> Mapping[str, Values]:
        """Small values such as `width`: for each name, a NumPy array in stored order."""
        return self._only_source("columns").columns

    @property
    def classes(self) -> list[str] | None:
        """The class names that wds-pack recorded, in the order of their numbers."""
        names = [source.catalog.classes for source in self._recipe.leaves]
        if None in names or not classes.agree(lists := list(filter(None, names))):
            return None
        return max(lists, key=len, default=None)

    def __len__(self) -> int:
        """How many values this rank gets in an epoch."""
        return self._pipeline.reader.length(*self._situation()[0], workers=0)

    def __bool__(self) -> bool:
        return True  # or Python would ask for the length

    def __iter__(self) -> Iterator[Any]:
        return DatasetIterator(self._pipeline, self._epochs, self._name, *self._situation())

    def __getitem__(self, index: Any) -> NoReturn:
        raise NotIndexableError(
            f"A Dataset is a stream, and has no dataset[{index!r}]. For its first sample, use "
            "next(iter(dataset)). For any sample by position or key, use wdsload.MapDataset."
        )

    def __repr__(self) -> str:
        return describe_recipe("Dataset", self._recipe)

    def _unsplit(self) -> "Dataset":
        """All of it, unless the user has named a rank."""
        if self._recipe.rank is not None and self._recipe.group is None:
            return self
        return self._of(replace(self._recipe, rank=0, world_size=1), self._epochs.epoch)

    def _situation(self) -> tuple[Place, bool]:
        if self._parent and get_worker_info():
            return self._parent
        return place_of(self._recipe), accelerate_is_running()

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has neither its parent's process group nor its Accelerator.
        return vars(self) | {"_parent": self._situation() if get_spawning_popen() else None}

    def _with(self, recipe: Recipe) -> Self:
        return self._of(recipe, self._epochs.epoch)


def _check_can_run(recipe: Recipe) -> None:
    if recipe.makes_batches and recipe.filters:
        raise UsageError(
            "These batches are planned before they are read, so they cannot be used with select() "
            "or compose(), which may change their number. Use where() instead."
        )
    for number, source in enumerate(recipe.sources):
        which = f" (source {number} of the mix)" if recipe.mix else ""
        if isinstance(source, Grouped):
            _check_can_run(source.inner)
        if recipe.epoch_size and recipe.has_counts and not source.spec.population.samples:
            what = "no samples" if isinstance(source, Source) else "no row or full batch"
            raise UsageError(f"epoch_size cannot be met from a dataset with {what}{which}.")
