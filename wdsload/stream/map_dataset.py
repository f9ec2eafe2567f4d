"""MapDataset: random access through the index."""

import copy
import mmap
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from torch.utils.data import Dataset as TorchDataset
from torch.utils.data import get_worker_info
from xxhash import xxh3_64_intdigest

from wdsload.arguments import whole_number
from wdsload.codecs.limits import MAX_PIXELS, Limits
from wdsload.columns.saving import open_view
from wdsload.errors import NoSuchIndexError, NoSuchKeyError, UsageError
from wdsload.format import MAX_MEMBER_SIZE, Record, Sample, Shard
from wdsload.format.classes import SPANS_FIELD
from wdsload.plan.hashing import derive
from wdsload.storage import Storage, local_path, redact
from wdsload.stream.batch.batch import merged
from wdsload.stream.dataset import Dataset
from wdsload.stream.description import describe_recipe
from wdsload.stream.methods.choosing import Location
from wdsload.stream.recipe import Recipe
from wdsload.stream.run.epoch_counter import EpochCounter
from wdsload.stream.source import Source
from wdsload.stream.stages.base import FieldNames, Stage
from wdsload.stream.stages.chain import Chain
from wdsload.stream.stages.runner import Runner
from wdsload.stream.stages.transform import Transform
from wdsload.stream.work.context import Executor
from wdsload.threads import Pool

_WORTH_MAPPING = 1 << 20


class MapDataset(Chain, TorchDataset[Any]):
    """Any sample by position or by key, for samplers, debugging and trainers that need that.

    Each sample is one seek or request, so a Dataset is faster on spinning disks and buckets.
    `source`, `fields`, `seed`, `allow_pickle`, `cache_dir`, `cache_size`, `storage_options`,
    `max_pixels` and `max_member_size` are as in Dataset.

    verify_mapped  A large local `.npy` that transform() crops first is memory-mapped. Each process
                   still reads it whole once, for its checksum, unless this is false.
    """

    def __init__(
        self,
        source: Location | Iterable[Location],
        *,
        fields: str | Sequence[str] | None = None,
        seed: int = 0,
        allow_pickle: bool = False,
        cache_dir: Location | None = None,
        cache_size: int | str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        max_pixels: int = MAX_PIXELS,
        max_member_size: int | str = MAX_MEMBER_SIZE,
        verify_mapped: bool = True,
    ) -> None:
        limits = Limits.checked(allow_pickle, max_pixels, max_member_size)
        storage = Storage(storage_options, cache_dir, cache_size)
        view = open_view(source, storage, limits.max_member_size)
        if not view.catalog.seekable:
            raise UsageError(
                "MapDataset needs uncompressed shards with an index. Add one with "
                "`wdsload index`, or pack the shards again with wds-pack."
            )
        if SPANS_FIELD in (view.catalog.fields or ()):
            raise UsageError(
                "These samples are segments of recordings that are stored whole, which only "
                "wdsload.Dataset cuts. Use that, or pack(Dataset(...).decode('audio'), ...) to "
                "store each segment by itself."
            )
        seed = whole_number("seed", seed, 0)
        self._source = Source(view, limits, seed, False, 0).with_fields(fields)
        self._stages: tuple[Stage, ...] = ()
        self._verify_mapped = verify_mapped
        self._epochs = EpochCounter(-1)  # until one is set
        self._local: _ProcessState | None = None

    def __len__(self) -> int:
        return len(self._source.view.selection)

    def __getitem__(self, index: int | str) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int | str]) -> list[Any]:
        """Several samples at once, as torch's DataLoader asks for a batch."""
        local = self._in_this_process()
        numbers = [self._number_of(index, local) for index in indices]
        records = [self._read(number, local) for number in numbers]
        runner = Runner(local.executor, self._source.seed)
        items = [self._item_of(number, local) for number in numbers]
        parts = runner.run(self._stages, runner.start(records, items))
        if runner.errors:
            raise runner.errors[min(runner.errors)]
        return list(merged(parts).values()) if parts else []

    def set_epoch(self, epoch: int) -> None:
        """Fixes each sample's random draws by seed, `epoch` and position. Until then they vary."""
        self._epochs.set(whole_number("epoch", epoch, 0))

    def __repr__(self) -> str:
        recipe = Recipe((self._source,), self._source.seed, None, None, None, None, self._stages)
        return describe_recipe("MapDataset", recipe)

    @property
    def fields(self) -> list[str] | None:
        """The fields that samples have before any stage. None if the index does not list them."""
        return self._source.fields

    @property
    def classes(self) -> list[str] | None:
        """The class names that wds-pack recorded, in the order of their numbers."""
        return self._source.catalog.classes

    def __getattr__(self, name: str) -> Any:
        hint = ""
        if name in ("where", "subset", "join"):
            hint = f" Store Dataset(...).{name}(...) with save(path), and open MapDataset(path)."
        elif not name.startswith("_") and hasattr(Dataset, name):
            hint = " It belongs to Dataset. For a MapDataset, use DataLoader and its samplers."
        raise AttributeError(f"MapDataset has no {name!r}.{hint}")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_local": None}

    def _in_this_process(self) -> "_ProcessState":
        if self._local is None or self._local.pid != os.getpid():
            self._local = _ProcessState(self._source, self._stages)
        return self._local

    def _number_of(self, index: Any, local: "_ProcessState") -> int:
        if isinstance(index, str):
            return local.number_of(index)
        try:
            number = operator.index(index)
        except TypeError:
            raise UsageError(f"A MapDataset takes a position or a key, not {index!r}.") from None
        if not -len(self) <= number < len(self):
            raise NoSuchIndexError(f"There is no sample {number}: the dataset has {len(self):,}.")
        return number % len(self)

    def _item_of(self, number: int, local: "_ProcessState") -> int:
        if (epoch := self._epochs.epoch) >= 0:
            return epoch * len(self) + number
        # Most loops never call set_epoch on a dataset, and must not get the same crop each time.
        return derive(number, getattr(get_worker_info(), "seed", 0), next(local.accesses)) >> 1

    def _read(self, number: int, local: "_ProcessState") -> Any:
        stored = self._source.stored
        number = int(self._source.stored_numbers(np.array([number]))[0])
        shard_number = int(stored.shard_of(np.array(number)))
        shard = self._source.catalog.shards[shard_number]
        row = number - int(stored.starts[shard_number])
        direct = self._source.storage.reads_directly(shard.url) and not shard.class_numbers
        large = stored.sample_bytes[shard_number] >= _WORTH_MAPPING
        sample = large and direct and self._mapped(shard, row, number, local)
        rows = np.array([row])
        records = [Record.of(sample)] if sample else local.reader.records(shard, rows)
        return self._source.view.joined(shard_number, rows, records, None)[0]

    def _mapped(self, shard: Shard, row: int, number: int, local: "_ProcessState") -> Sample | None:
        """The sample with the arrays that are about to be cropped left in the file.

        None where the ordinary read should run: it is also the one that reports damage.
        """
        first = self._stages[0] if self._stages else None
        if not isinstance(first, Transform):
            return None
        key, members = local.reader.members(shard, row)
        if (wanted := self.fields) is not None:
            members = [member for member in members if member.field in wanted]
        cropped = first.cropped_fields([member.field for member in members])
        in_place = {field for field in cropped if field.rpartition(".")[2] == "npy"}
        try:
            with open(local_path(shard.url), "rb") as file:
                if not in_place or os.fstat(file.fileno()).st_size != shard.size:
                    return None
                whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError:
            return None
        sample: Sample = {"__key__": key, "__url__": redact(shard.url), "__padding__": False}
        trusted = not self._verify_mapped or number in local.verified
        for field, offset, size, checksum in members:
            data = whole[offset : offset + size]
            if not (trusted and field in in_place) and xxh3_64_intdigest(data) != checksum:
                return None
            sample[field] = data if field in in_place else bytes(data)
        local.verified.add(number)
        return sample

    def _own_steps(self) -> tuple[Stage, ...]:
        return self._stages

    def _with_steps(self, steps: tuple[Stage, ...]) -> "MapDataset":
        other = copy.copy(self)
        other._stages, other._epochs, other._local = steps, EpochCounter(self._epochs.epoch), None
        return other

    def _known_fields(self) -> FieldNames:
        return frozenset(self.fields) if self.fields else None

    def _decode_limits(self) -> Limits:
        return self._source.limits


class _ProcessState:
    """What one process has learned."""

    def __init__(self, source: Source, stages: Sequence[Stage]) -> None:
        self.pid = os.getpid()
        self.reader = source.shard_reader(stages)
        self.verified: set[int] = set()
        self.accesses = count()
        # Python's and NumPy's generators stay those of the DataLoader's worker.
        self.executor = Executor(Pool(0, "stage"), seeds_all=False)
        self._source = source
        self._numbers: dict[str, int] | None = None  # -1 for a key that several samples have

    def number_of(self, key: str) -> int:
        if self._numbers is None:
            numbers: dict[str, int] = {}
            for number, stored in enumerate(self._source.view.keys()):
                numbers[stored] = -1 if stored in numbers else number
            self._numbers = numbers
        if key not in self._numbers:
            raise NoSuchKeyError(f"No sample has the key {key!r}. `wdsload ls` lists the keys.")
        if self._numbers[key] < 0:
            raise UsageError(f"Several samples have the key {key!r}. Ask for one by position.")
        return self._numbers[key]
