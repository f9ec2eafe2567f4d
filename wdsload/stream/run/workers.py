"""Runs a rank's part of an epoch in the worker processes of a stock DataLoader."""

import ctypes
import io
import multiprocessing
import pickle
import sys
import traceback
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from wdsload.errors import UsageError, WdsloadError
from wdsload.stream.batch.columns import Column
from wdsload.stream.read.base import Assignment, Reader
from wdsload.stream.run.batch_builder import BuiltBatch
from wdsload.stream.run.threaded import build_batches
from wdsload.stream.work.memory import Buffer, ReusedMemory, borrowed, shared_memory

_MAILBOX_BYTES = 1 << 16
_WORTH_SHARING = 1 << 16
_IDLE_BUFFERS = 24  # of a worker; those that the parent still uses count too
_BATCHES_MAPPED = 8  # of each worker


class Workers:
    """They stay from one epoch to the next, since spawning them takes seconds."""

    def __init__(self, reader: Reader, count: int) -> None:
        # The latest buffers stay mapped, since touching a page for the first time is slow.
        self._mapped: deque[Any] = deque(maxlen=_BATCHES_MAPPED * count)
        self._mailbox = multiprocessing.RawArray(ctypes.c_char, _MAILBOX_BYTES)
        self._loader = DataLoader(
            _WorkerDataset(reader, self._mailbox),
            batch_size=None,
            num_workers=count,
            collate_fn=_unchanged,
            persistent_workers=True,
            generator=torch.Generator(),  # or it would draw from the trainer's
        )

    def run(self, part: Assignment) -> Generator[BuiltBatch, None, None]:
        self._mailbox.raw = pickle.dumps(part)
        try:
            results = iter(self._loader)  # here, since only the main thread can watch workers
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UsageError(
                f"Workers that are spawned, not forked, need stages that pickle ({error}). Define "
                "functions at the top of a module, not as lambdas, or use threads: num_workers=0."
            ) from error
        return _batches(results, self._mapped)

    def close(self) -> None:
        # DataLoader has no public way to stop persistent workers while an error refers to them.
        results: Any = self._loader._iterator
        self._loader._iterator = None
        self._mapped.clear()
        if results is not None:
            if isinstance(sys.exc_info()[1], KeyboardInterrupt):  # or each stuck one costs 5 s
                for process in results._workers:
                    process.terminate()
            results._shutdown_workers()
            results._data_queue.close()  # or a thread that waits for a batch would poll it for ever


def _batches(results: Iterator[Any], mapped: deque[Any]) -> Generator[BuiltBatch, None, None]:
    try:
        for result in results:
            if isinstance(result, bytes):
                yield _unpickled(result, mapped)
            else:
                error, origin = result
                raise error from (_WorkerTraceback(origin) if origin else None)
    except (RuntimeError, OSError, EOFError) as error:  # the last two while fetching its memory
        last_line = str(error).strip().rpartition("\n")[2]
        raise WdsloadError(
            f"A worker died or failed ({last_line}). If memory ran out, lower num_workers or the "
            "shuffle buffer; if shared memory did, enlarge /dev/shm or use threads."
        ) from error


class _WorkerTraceback(Exception):
    """The cause of an error, which does not pickle."""


class _WorkerDataset(IterableDataset[Any]):
    def __init__(self, reader: Reader, mailbox: Any) -> None:
        self._reader = reader
        self._mailbox = mailbox
        self._memory = ReusedMemory(shared_memory, _IDLE_BUFFERS)

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        assert worker is not None
        part = pickle.loads(self._mailbox.raw)
        return self._results(replace(part, worker=worker.id, workers=worker.num_workers))

    def _results(self, part: Assignment) -> Iterator[Any]:
        try:
            batches = build_batches(self._reader, part, self._memory, makes_floats=False)
            yield from map(partial(_pickled, self._memory), self._reader.caller.serving(batches))
        except WdsloadError as error:  # DataLoader would bury its text in a traceback
            cause = error.__cause__
            yield error, cause and "\n" + "".join(traceback.format_exception(cause))


class _Loan(NamedTuple):
    """Unpickles as the bytes of a buffer, which the worker does not reuse until they are freed."""

    storage: torch.UntypedStorage

    def __reduce__(self) -> tuple[Any, ...]:
        return borrowed, (self.storage,)


class _Pickler(ForkingPickler):
    """Lends the worker's own buffers. Sends small tensors by value: sharing costs a connection."""

    def __init__(self, file: io.BytesIO, memory: ReusedMemory) -> None:
        super().__init__(file)
        self._memory = memory
        self._loans: dict[int, _Loan] = {}
        self.storages: list[torch.UntypedStorage] = []

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Column and value.notes:
            return Column, (value.data,)
        if type(value) is torch.Tensor:
            with suppress(TypeError, RuntimeError):  # not all tensors can be NumPy arrays
                if value.nbytes <= _WORTH_SHARING:
                    return torch.from_numpy, (value.numpy(),)
                if buffer := self._memory.buffer_of(value):
                    layout = value.dtype, value.shape, value.stride(), value.storage_offset()
                    return _tensor_in, (self._loan_of(buffer), *layout)
        return NotImplemented

    def _loan_of(self, buffer: Buffer) -> _Loan:
        if id(buffer) not in self._loans:
            buffer.array[-1] = 1
            self.storages.append(buffer.tensor.untyped_storage())
            self._loans[id(buffer)] = _Loan(self.storages[-1])
        return self._loans[id(buffer)]


def _tensor_in(memory: torch.Tensor, dtype: torch.dtype, *layout: Any) -> torch.Tensor:
    return memory.view(dtype).as_strided(*layout)


def _unpickled(data: bytes, mapped: deque[Any]) -> BuiltBatch:
    found: tuple[BuiltBatch, Any] = pickle.loads(data)
    batch, storages = found
    mapped.append(storages)
    return batch


def _pickled(memory: ReusedMemory, batch: BuiltBatch) -> bytes:
    """If DataLoader's own queue failed to pickle a batch, the parent would wait for ever."""
    try:
        pickler = _Pickler(file := io.BytesIO(), memory)
        pickler.dump((batch, pickler.storages))  # which is filled by the time its turn comes
        return file.getvalue()
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UsageError(
            f"A batch cannot leave its worker, since it does not pickle ({error}). Return tensors "
            "and plain values from the last stage, or use threads: num_workers=0."
        ) from error


def _unchanged(value: Any) -> Any:
    return value
