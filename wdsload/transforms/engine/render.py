"""Makes the pixels. This is the one place that chooses between the kernel and the plain path.

The JPEGs and PNG masks that the kernel takes go to it together, with no Python for any one of them.
Every other source is read by its raster on a thread, and then cropped by the kernel if it can be.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload import kernel
from wdsload.codecs.failures import in_field
from wdsload.plan.hashing import Ints
from wdsload.transforms.draws import Floats
from wdsload.transforms.engine.context import Context
from wdsload.transforms.engine.plain_crops import Axis, crop
from wdsload.transforms.engine.plain_steps import run_steps
from wdsload.transforms.engine.rasters import ArrayRaster
from wdsload.transforms.engine.results import Results
from wdsload.transforms.engine.sources import Sources
from wdsload.transforms.erasing import check_levels
from wdsload.transforms.geometry import Padding, Window
from wdsload.transforms.steps import StepTable

_WORTH_A_THREAD = 400_000  # bytes of JPEG: a few milliseconds
_NO_STEPS = np.empty((0, 1))
_ONE_JOB = np.arange(2)


@dataclass
class Request:
    """One window of one field, for some rows."""

    sources: Sources
    numbers: Ints  # the source of each row of the window
    window: Window
    paddings: Sequence[Padding]  # with the fill that this field gets
    steps: StepTable | None
    results: Results

    @classmethod
    def of(
        cls,
        sources: Sources,
        numbers: Ints,
        window: Window,
        paddings: Sequence[Padding],
        steps: StepTable | None,
        stacking: Context | None,
    ) -> "Request":
        """`numbers` has a source for every row, of the window or not."""
        if sources.opener.is_mask:
            window = window._replace(filters=kernel.NEAREST * (window.filters != 0))
        chosen = numbers[window.rows]
        results = Results(sources, chosen, window.rows, window.shapes, len(numbers), stacking)
        return cls(sources, chosen, window, paddings, steps, results)

    def as_sources(self, numbers: Ints) -> Sources:
        """A source for each row: its result, or the one in `numbers` if it is not in the window."""
        old, picked = self.sources, numbers.tolist()
        rasters = {row: old.rasters[n] for row, n in enumerate(picked) if n in old.rasters}
        for row, number in zip(self.window.rows.tolist(), self.numbers.tolist(), strict=True):
            rasters[row] = ArrayRaster(self.results.spatial_first(row), range(old.shapes.shape[1]))
            rasters[row].form = old.form_of(number)
        values, points = ([each[n] for n in picked] for each in (old.values, old.entry_points))
        owners = old.owners[numbers]
        return replace(old, values=values, entry_points=points, owners=owners, rasters=rasters)


def render(requests: Sequence[Request], context: Context) -> None:
    """A source is decoded once, however many of the requests have crops of it."""
    by_field: dict[int, list[Request]] = {}
    for request in requests:
        by_field.setdefault(id(request.sources), []).append(request)
    fields = [_FieldRenderer(own, context) for own in by_field.values()]
    context.share([task for field in fields for task in field.tasks()])
    context.share([task for field in fields for task in field.tasks_handed_back()])


class _FieldRenderer:
    """The crops of one field, in a table that is sorted by source."""

    def __init__(self, requests: Sequence[Request], context: Context) -> None:
        self._requests, self._context = requests, context
        self._sources = requests[0].sources
        self._outs: list[NDArray[np.uint8]] = []
        self._step_tables: list[Floats] = []
        numbers = np.concatenate([request.numbers for request in requests])
        self._order = numbers.argsort(kind="stable")
        self._numbers = numbers[self._order]
        self._counts = np.bincount(numbers, minlength=len(self._sources.values))
        self._stops = self._counts.cumsum()
        self._is_flat = self._sources.shapes.shape[1] == 2 and kernel.is_available()
        if self._is_flat:
            self._table = np.concatenate(list(map(self._table_of, requests)))[self._order]
            self._steps = _stacked(self._step_tables)
        self._jobs: kernel.Jobs | None = None
        self._job_numbers: list[int] = []

    def tasks(self) -> list[Callable[[], object]]:
        sources, are_jobs = self._sources, self._counts > 0
        are_jobs[list(sources.rasters)] = False
        if are_jobs.any():
            (channels,) = sources.kernel_form.other_axes
            is_suitable = self._suit_kernel(self._table, channels) & self._have_rgb_steps()
            are_jobs[self._numbers[~is_suitable]] = False
        others = np.flatnonzero((self._counts > 0) & ~are_jobs).tolist()
        tasks = [self._task(number, "unusual resize") for number in others]
        if are_jobs.any():
            self._job_numbers = numbers = np.flatnonzero(are_jobs).tolist()
            files, points = sources.values, sources.entry_points
            table, firsts = self._table, np.append(0, self._stops[are_jobs])
            if len(numbers) < len(files):
                files, points = [files[n] for n in numbers], [points[n] for n in numbers]
                table = table[are_jobs[self._numbers]]
                firsts = np.append(0, self._counts[are_jobs].cumsum())
            self._jobs = kernel.Jobs(files, points, self._outs, firsts, table, self._steps)
            work = sum(map(len, files)) + sum(out.size for out in self._outs) // 4
            threads = min(self._context.threads, len(files), math.ceil(work / _WORTH_A_THREAD))
            tasks += [self._jobs.run] * threads
        return tasks

    def tasks_handed_back(self) -> list[Callable[[], object]]:
        outcomes = self._jobs.outcomes() if self._jobs else []
        for outcome, images in Counter(outcomes).items():
            if outcome < kernel.DONE:
                self._context.count(kernel.OUTCOMES[outcome], images)
        if max(outcomes, default=0) < kernel.DONE:
            return []
        jobs = zip(self._job_numbers, outcomes, strict=True)
        return [self._task(n, kernel.OUTCOMES[why]) for n, why in jobs if why >= kernel.DONE]

    def _table_of(self, request: Request) -> Ints:
        rows, spans, filters, paddings = request.window
        table = np.zeros((len(rows), kernel.CROP_COLUMNS), np.int64)
        table[:, kernel.DOWN], table[:, kernel.ACROSS] = spans.transpose(2, 1, 0)
        table[:, kernel.FILTER] = np.maximum(filters, kernel.BILINEAR)
        for number, (mode, fill, _) in enumerate(request.paddings[1:], 1):
            table[paddings == number, kernel.PADDING] = kernel.PADDING_MODES.index(mode)
            table[paddings == number, kernel.FILL] = _levels(fill)
        if request.steps:
            before = sum(map(len, self._step_tables))
            table[:, kernel.FIRST_STEP] = before + request.steps.firsts[rows]
            table[:, kernel.STEPS] = np.diff(request.steps.firsts)[rows]
            self._step_tables.append(request.steps.table)
        if len(self._sources.rasters) < len(self._sources.values):  # the kernel decodes some
            arrays = request.results.arrays
            table[:, kernel.OUT] = len(self._outs)
            if isinstance(arrays, list):
                table[:, kernel.OUT] += np.arange(len(rows))
                self._outs += [arrays[row][None] for row in rows.tolist()]
            else:
                table[:, kernel.FRAME] = rows
                self._outs.append(arrays)
        return table

    def _have_rgb_steps(self) -> bool:
        return all(not each.steps or each.steps.level_counts <= {3} for each in self._requests)

    def _suit_kernel(self, table: Ints, channels: int) -> Any:
        suit = table[:, kernel.FILTER] <= kernel.NEAREST
        if any(len(request.paddings) > 1 for request in self._requests):
            suit &= table[:, kernel.FILL][:, channels - 1] >= 0
        if max(table.max(), -table.min()) > kernel.LONGEST_SIDE:
            suit &= np.abs(table[:, : kernel.FILTER]).max(1) <= kernel.LONGEST_SIDE
        return suit

    def _task(self, number: int, why_not_kernel: str) -> Callable[[], object]:
        row = int(self._sources.owners[number])
        return partial(self._context.attempt, row, self._render_source, number, why_not_kernel)

    def _render_source(self, number: int, why_not_kernel: str) -> None:
        stop = int(self._stops[number])
        places = range(stop - int(self._counts[number]), stop)
        crops = [self._crop_at(int(self._order[place])) for place in places]
        spans = [[Axis(*axis) for axis in r.window.spans[:, at].T.tolist()] for r, at in crops]
        box = [
            (min(axis.start for axis in axes), max(axis.stop for axis in axes))
            for axes in zip(*spans, strict=True)
        ]
        with in_field(self._sources.opener.field):
            raster = self._sources.raster(number, why_not_kernel)
            values = raster.read(box)
            for place, (request, at), axes in zip(places, crops, spans, strict=True):
                corner = zip(axes, box, strict=True)
                part = values[tuple(slice(a.start - top, a.stop - top) for a, (top, _) in corner)]
                self._render_crop(part, place, request, at, axes)
        if raster.path:
            self._context.count(raster.path, 1)

    def _crop_at(self, index: int) -> tuple[Request, int]:
        for request in self._requests:
            if index < len(request.numbers):
                break
            index -= len(request.numbers)
        return request, index

    def _render_crop(
        self, part: NDArray[Any], place: int, request: Request, at: int, axes: Sequence[Axis]
    ) -> None:
        """`part` is the crop's `start:stop`, with its spatial axes first."""
        row, filter = int(request.window.rows[at]), int(request.window.filters[at])
        padding = request.paddings[request.window.paddings[at]]
        out = request.results.spatial_first(row)
        steps = request.steps.of_row(row) if request.steps else _NO_STEPS
        channels = part.shape[-1] if part.ndim > len(axes) else 1
        for count in request.steps.level_counts if request.steps and len(steps) else ():
            check_levels(count, channels)
        if self._is_flat and part.dtype == np.uint8 and part.size:
            # Planes are resized one by one, unless steps or a fill need a pixel's channels.
            is_packed = channels <= kernel.MOST_CHANNELS and part.strides[-1] == 1
            channels = channels if is_packed or len(steps) or len(padding.fill) > 1 else 1
            table = self._table[place : place + 1].copy()
            fits = channels <= kernel.MOST_CHANNELS and len(padding.fill) in (1, channels)
            if fits and self._suit_kernel(table, channels)[0]:
                _with_kernel(part, out, channels, table, self._steps)
                return
        out[...] = crop(part, axes, filter, padding)
        if len(steps):
            run_steps(out, len(axes), steps)


def _with_kernel(
    part: NDArray[np.uint8], out: NDArray[np.uint8], channels: int, table: Ints, steps: Floats
) -> None:
    """Each frame or plane is a job. Both arrays have their height and width first."""
    if part.ndim == 2 or part.shape[-1] != channels:
        part, out = part[..., None], out[..., None]
    order = (*range(2, part.ndim - 1), 0, 1, part.ndim - 1)
    part, out = part.transpose(order), out.transpose(order)
    frames = [part] if part.ndim == 3 else [part[place] for place in np.ndindex(part.shape[:-3])]
    target = out if out.flags.c_contiguous else np.empty(out.shape, np.uint8)
    table[0, [kernel.OUT, kernel.FRAME]] = 0
    for span, length in zip((kernel.DOWN, kernel.ACROSS), part.shape[-3:], strict=False):
        table[0, span][:2] = 0, length
    firsts = _ONE_JOB
    if len(frames) > 1:
        firsts, table = np.arange(len(frames) + 1), table.repeat(len(frames), 0)
        table[:, kernel.FRAME] = firsts[:-1]
    outs = [target.reshape(-1, *out.shape[-3:])]
    jobs = kernel.Jobs(frames, [None] * len(frames), outs, firsts, table, steps)
    jobs.run()
    if max(jobs.outcomes()) >= kernel.DONE:
        raise MemoryError
    if target is not out:
        out[...] = target


def _levels(fill: Sequence[float]) -> list[int]:
    """One for each of the kernel's channels, or -1 for an image that `fill` does not suit."""
    if len(fill) > kernel.MOST_CHANNELS or not all(
        0 <= level <= 255 and level == int(level) for level in fill
    ):
        return [-1] * kernel.MOST_CHANNELS
    levels = list(fill) * kernel.MOST_CHANNELS if len(fill) == 1 else [*fill, -1, -1]
    return list(map(int, levels[: kernel.MOST_CHANNELS]))


def _stacked(tables: Sequence[Floats]) -> Floats:
    if len(tables) < 2:
        return tables[0] if tables else _NO_STEPS
    stack, start = np.zeros((sum(map(len, tables)), max(t.shape[1] for t in tables))), 0
    for table in tables:
        stack[start : start + len(table), : table.shape[1]] = table
        start += len(table)
    return stack
