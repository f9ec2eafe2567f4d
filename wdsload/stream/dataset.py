"""Dataset: a description of a stream of samples, which can also be iterated by itself."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from multiprocessing.context import get_spawning_popen
from typing import Any, Literal, NoReturn

from torch.utils.data import IterableDataset, get_worker_info

from wdsload.arguments import parse_size, whole_number
from wdsload.codecs.limits import MAX_PIXELS, Limits
from wdsload.columns.arrow import Values
from wdsload.columns.evaluation import PerSample
from wdsload.columns.joining import JoinRules
from wdsload.columns.saving import open_view
from wdsload.errors import NotIndexableError, UsageError
from wdsload.format import MAX_MEMBER_SIZE, classes
from wdsload.plan.planner import Shuffle
from wdsload.storage import Storage
from wdsload.stream.dataset_iterator import DatasetIterator
from wdsload.stream.description import describe_recipe
from wdsload.stream.read import reader_for
from wdsload.stream.recipe import MOST_ECHOES, MOST_ITEMS, Recipe, Source, Step
from wdsload.stream.run.agreement import check_recipe, name_by_caller
from wdsload.stream.run.epoch_counter import EpochCounter
from wdsload.stream.run.pipeline import Pipeline
from wdsload.stream.run.ranks import Place, accelerate_is_running, place_of, stated_place
from wdsload.stream.selection import batching, join, save, subset, weighting, where
from wdsload.stream.stages.base import FieldNames, Stage
from wdsload.stream.stages.chain import Chain, field_names, fields_after
from wdsload.stream.stages.collate import Batched, Pad
from wdsload.stream.stages.decoding import Decode
from wdsload.stream.stages.functions import Function, GeneratorStage, Select, check_callable
from wdsload.stream.stages.token_rows import TokenRow
from wdsload.transforms.aspect_ratios import ResizeToNearest

Location = str | os.PathLike[str]


class Dataset(Chain, IterableDataset[Any]):
    """Samples from tar shards: dicts of `__key__`, `__url__`, `__padding__` and each field's bytes.

    `source` is a folder or bucket prefix, an index file, a shard, a brace pattern, a glob, a
    `pipe:` command, a list of these, or a saved view. With `fields`, the other fields are not read.
    Each method returns a new dataset.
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
        only = Source(view, limits, seed, on_error == "skip", max_errors).with_fields(fields)
        self._start(Recipe((only,), seed, epoch_size, rank, world_size, lanes, group=first_rank), 0)

    def _start(self, recipe: Recipe, epoch: int) -> None:
        if recipe.epoch_size and recipe.has_counts:
            for number, source in enumerate(recipe.sources):
                if not source.population.samples:
                    which = f" (source {number} of the mix)" if recipe.mix else ""
                    raise UsageError(
                        f"epoch_size cannot be met from a dataset with no samples{which}."
                    )
        batching.check_combination(recipe)
        self._recipe = recipe
        self._name = name_by_caller()
        self._epochs = EpochCounter(epoch)
        self._pipeline = Pipeline(reader_for(recipe))
        self._parent: tuple[Place, bool] | None = None  # as a spawned worker's parent saw it

    @classmethod
    def _of(cls, recipe: Recipe, epoch: int = 0) -> "Dataset":
        dataset = cls.__new__(cls)
        dataset._start(recipe, epoch)
        return dataset

    def shuffle(self, samples: int | None = None, *, buffer: int | str = "256MB") -> "Dataset":
        """A new order in each epoch. Each lane's buffer holds `samples`, or else `buffer` bytes."""
        if any(isinstance(step, GeneratorStage) for step in self._recipe.steps):
            raise UsageError(
                "shuffle() mixes the stored samples, not what compose() makes of them. Put it "
                "before compose(); to mix the new values too, shuffle them in a compose() stage."
            )
        if samples is None:
            size = Shuffle(parse_size("buffer", buffer), in_samples=False)
        else:
            size = Shuffle(whole_number("samples", samples), in_samples=True)
        return self._with_each_source(lambda source: replace(source, shuffle=size))

    def subset(
        self, *, indices: Iterable[int] | None = None, keys: Iterable[str] | None = None
    ) -> "Dataset":
        """Only the samples at these positions, or with these keys, in the order they are stored."""
        if (indices is None) == (keys is None):
            raise UsageError("subset() takes indices= or keys=, and not both.")
        source = self._only_source("subset()")
        if keys is None:
            return self._with_source(subset.by_indices(source, indices))
        return self._with_source(subset.by_keys(source, keys))

    def where(
        self, test: PerSample, *, nulls: Literal["error", "drop", "keep"] = "error"
    ) -> "Dataset":
        """Only the samples that pass a test of the columns, as in `lambda c: c["score"] > 0.3`."""
        return self._with_source(where.where(self._only_source("where()"), test, nulls))

    def weighted(
        self, weights: PerSample, *, nulls: Literal["error", "drop"] = "error"
    ) -> "Dataset":
        """Each sample comes in proportion to its weight: a column, or a function of the columns."""
        source = self._only_source("weighted()")
        return self._with_source(weighting.weighted(source, weights, nulls))

    def balanced(self, by: PerSample, *, nulls: Literal["error", "drop"] = "error") -> "Dataset":
        """Each value of the column `by` comes equally often."""
        return self._with_source(weighting.balanced(self._only_source("balanced()"), by, nulls))

    def join(
        self,
        source: Any,
        *,
        on: str | None = None,
        missing: Literal["error", "drop", "keep"] = "error",
        repeated: Literal["error", "first", "last"] = "error",
        clash: Literal["error", "replace", "keep"] = "error",
    ) -> "Dataset":
        """More fields, by key: from a table, or from a dataset that is stored in the same order."""
        other = source._recipe if isinstance(source, Dataset) else source
        rules = JoinRules(missing, repeated, clash)
        return self._with_source(join.join(self._only_source("join()"), other, on, rules))

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Stores the choice of samples and the joins as a view, which `Dataset(path)` opens."""
        self._only_source("save()")
        save.save(self._recipe, path, overwrite)

    def echo(self, n: int) -> "Dataset":
        """Reads each sample once and emits it `n` times, each time with its own random draws."""
        n = whole_number("echo's n", n)
        whole_number("echo's n", n * max(s.echo for s in self._recipe.sources), most=MOST_ECHOES)
        return self._with_each_source(lambda source: replace(source, echo=source.echo * n))

    def batched(
        self,
        n: int | None = None,
        *,
        max_total: float | None = None,
        by: str | None = None,
        too_long: Literal["error", "drop", "alone"] = "error",
        drop_last: bool = False,
        even: bool = True,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pad: Pad = False,
        lists: bool = False,
    ) -> "Dataset":
        """Batches of `n`, as many on every rank. Later stages see whole batches.

        With `max_total` in place of `n`, a batch has samples that are alike in the column `by`,
        and its count times its longest is at most `max_total`.
        """
        if self._on_batches():
            raise UsageError("The dataset is batched already. Use batched() or batch_size, once.")
        if collate_fn is not None:
            check_callable("collate_fn", collate_fn)
        if max_total is None and by is None:
            dataset, size = self, whole_number("The batch size", n)
        elif n is None:
            source = self._only_source("batched(max_total=)")
            dataset, size = (
                self._with_source(batching.by_length(source, max_total, by, too_long)),
                0,
            )
            lists = lists or not (pad or collate_fn)
        else:
            raise UsageError("batched() takes a batch size, or max_total= and by=, but not both.")
        return dataset._then(Batched(size, bool(drop_last), bool(even), collate_fn, pad, lists))

    def bucketed(
        self,
        field: str,
        sizes: Sequence[Sequence[int]],
        batch_size: int,
        *ops: Any,
        random_crop: bool = True,
        interpolation: Any = "bilinear",
        masks: str | Sequence[str] = (),
        boxes: str | Sequence[str] = (),
        points: str | Sequence[str] = (),
        drop_last: bool = False,
        even: bool = True,
        collate_fn: Callable[[list[Any]], Any] | None = None,
    ) -> "Dataset":
        """Batches of images of one size: the (height, width) in `sizes` nearest to their shape.

        Each image is resized to cover that size and cropped to it, and then goes through `ops`.
        The fields `original_size` and `crop_offset` say how.
        """
        resize = ResizeToNearest(sizes, random_crop, interpolation)
        size, steps = whole_number("batch_size", batch_size), self._recipe.steps
        batching.check_not_resized(steps, field)
        source = batching.by_shape(
            self._only_source("bucketed()"), field, resize.sizes, size, bool(drop_last)
        )
        if steps and isinstance(steps[-1], Decode):  # which would decode all of each image
            steps = (*steps[:-1], steps[-1].leaving([field]))
        dataset = self._with_source(source)._with_steps(steps)
        dataset = dataset.transform(field, resize, *ops, masks=masks, boxes=boxes, points=points)
        return dataset.batched(size, drop_last=drop_last, even=even, collate_fn=collate_fn)

    def packed(
        self,
        field: str | Sequence[str],
        length: int,
        *,
        by: str | None = None,
        too_long: Literal["error", "drop", "cut"] = "error",
        pad_value: float = 0,
    ) -> "Dataset":
        """Rows of `length` tokens, each filled with whole documents. Later stages see rows.

        A row has the tokens under `field`, `position_ids`, `cu_seqlens`, and a list for each other
        field of its documents. Several fields of one length, such as labels, are packed alike.
        """
        fields, length = field_names("field", field), whole_number("length", length)
        source, steps = self._only_source("packed()"), self._recipe.steps
        earlier = [step for step in steps if isinstance(step, Stage)]
        if self._recipe.filters or len(earlier) < len(steps) or not fields:
            raise UsageError(
                "packed() needs a field, and plans its rows from columns, so it must come before "
                "batched(), select() and compose(). Choose documents with where()."
            )
        source = batching.into_rows(source, fields[0], length, by, too_long)
        earlier = [*source.stages, *earlier]
        row = TokenRow(fields, length, pad_value, too_long == "cut", source.skips, earlier)
        return self._with_steps(())._with_source(replace(source, stages=(row,)))._then()

    def select(self, predicate: Function) -> "Dataset":
        """Keeps the samples for which `predicate` is true. The stream becomes uncounted."""
        return self._then(Select(predicate, self._stage_index()))

    def compose(self, *stages: Callable[[Iterator[Any]], Iterable[Any]]) -> "Dataset":
        """Adds generator stages, such as webdataset's filters. The stream becomes uncounted."""
        functions = [getattr(stage, "run", stage) for stage in stages]  # as webdataset does
        for function in functions:
            check_callable("compose()", function)
        return self._then(*map(GeneratorStage, functions))

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next loop, in DataLoader workers too."""
        check_recipe(self._recipe, self._name)  # here too, since workers cannot ask
        self._epochs.set(whole_number("epoch", epoch, 0))

    @property
    def num_samples(self) -> int | None:
        """The samples in the data, over all ranks. None if the stream is uncounted."""
        if not self._recipe.counted:
            return None
        return sum(source.population.samples for source in self._recipe.sources)

    @property
    def fields(self) -> list[str] | None:
        """The fields that samples have before any stage. None if no index lists them."""
        lists = [source.fields for source in self._recipe.sources]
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
        names = [source.catalog.classes for source in self._recipe.sources]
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

    def _with_each_source(self, change: Callable[[Source], Source]) -> "Dataset":
        return self._of(self._recipe.with_each_source(change), self._epochs.epoch)

    def _with_source(self, source: Source) -> "Dataset":
        return self._of(replace(self._recipe, sources=(source,)), self._epochs.epoch)

    def _only_source(self, name: str) -> Source:
        source, *others = self._recipe.sources
        if others:
            raise UsageError(f"A mix has no positions of its own. Use {name} before mix().")
        if not self._recipe.has_counts:
            raise UsageError(f"{name} needs an index. Add one with `wdsload index`.")
        return source

    def _own_steps(self) -> tuple[Step, ...]:
        return self._recipe.steps

    def _with_steps(self, steps: tuple[Step, ...]) -> "Dataset":
        return self._of(replace(self._recipe, steps=steps), self._epochs.epoch)

    def _earlier_stages(self) -> Sequence[Step]:
        return self._recipe.all_steps

    def _known_fields(self) -> FieldNames:
        sources = self._recipe.sources
        each = [fields_after(source.stages, frozenset(source.fields or ())) for source in sources]
        return frozenset().union(*filter(None, each)) if all(each) else None

    def _decode_limits(self) -> Limits:
        return Limits.strictest([source.limits for source in self._recipe.sources])
