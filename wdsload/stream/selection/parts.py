"""parts(): checks the arguments, and finds each sample's extent in the columns."""

import json
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.arguments import one_of, whole_number
from wdsload.codecs.extensions import codec_of
from wdsload.columns.arrow import field_values, nulls_of, to_numpy
from wdsload.columns.matching import (
    ABSENT,
    Keys,
    describe_table,
    match,
    read_keyed_table,
    some_keys,
)
from wdsload.columns.recording import SPANS
from wdsload.errors import NoSuchKeyError, UsageError
from wdsload.format.classes import SPANS_FIELD
from wdsload.format.fields import matching
from wdsload.plan.hashing import Ints
from wdsload.plan.parts import Grid, Listed
from wdsload.stream.parts.cutting import NANOSECONDS, Parts
from wdsload.stream.source import Source
from wdsload.stream.stages.base import alternatives
from wdsload.stream.stages.token_rows import WHOLE_LENGTH
from wdsload.stream.stages.transform import Transform

Floats = NDArray[np.float64]

_COUNT_OF = {"video": "frames", "audio": "samples", "array": "length", "volume": "length"}
_OVERSHOOT = NANOSECONDS  # times in a table are often rounded up, past a recording's end
_MOST_PARTS = 10**12


def by_size(
    source: Source, fields: Sequence[str], size: Any, step: Any, axes: Any, last: Any
) -> Source:
    one_of("last", last, "overlap", "short", "drop")
    sizes = [whole_number("size", each) for each in _listed(size)]
    steps = sizes if step is None else [whole_number("step", each) for each in _listed(step)]
    if axes is None:
        axes = range(len(sizes))
    axes = tuple(whole_number("An axis", each, -32) for each in _listed(axes))
    if not axes or {len(sizes), len(steps)} - {1, len(axes)} or len(set(axes)) < len(axes):
        raise UsageError(
            f"parts() needs one size and step, or one for each of its different axes {axes}."
        )
    groups = _stored_fields(source, fields)
    extents = _extents(source, groups[0], axes)
    for names in groups[1:]:
        if _is_timed(names) or codec_of(groups[0][0]).raster == "audio":
            continue  # they are matched by time, when they are decoded
        own = _extents(source, names, axes)
        if source.skips:
            extents = extents * own.any(axis=1, keepdims=True)
        if (differs := (own != extents).any(axis=1) & extents.any(axis=1)).any():
            raise UsageError(
                f"{names[0]!r} and {groups[0][0]!r} cannot be cut alike: they differ in length "
                f"along the axes {axes}, in {_some(source, differs)}."
            )
    grid = Grid(extents, np.array(sizes), np.array(steps), last)
    call = f"parts({sizes}, step={steps}, axes={axes}, last={last!r})"
    return _with_parts(source, Parts(call, _flat(groups), grid, axes))


def by_seconds(source: Source, fields: Sequence[str], seconds: Any, step: Any, last: Any) -> Source:
    one_of("last", last, "overlap", "short", "drop")
    size = _nanoseconds("seconds", seconds)
    step = size if step is None else _nanoseconds("step", step)
    groups = _timed_first(_stored_fields(source, fields))
    if not _is_timed(groups[0]):
        raise UsageError("parts(seconds=) needs a sound or a video. For arrays, pass a size.")
    grid = Grid(_durations(source, groups), np.array([size]), np.array([step]), last)
    call = f"parts(seconds={size / NANOSECONDS}, step={step / NANOSECONDS}, last={last!r})"
    return _with_parts(source, Parts(call, _flat(groups), grid, in_seconds=True))


def by_table(source: Source, fields: Sequence[str], spans: Any, axes: Any) -> Source:
    groups = _timed_first(_stored_fields(source, fields))
    keys, table = read_keyed_table(spans, None, source.storage)
    place, names = describe_table(spans), {name.lower(): name for name in table.column_names}
    bounds = [to_numpy(table[names[name]]) for name in ("start", "end") if name in names]
    if len(bounds) < 2 or any(each.dtype.kind not in "iuf" for each in bounds):
        raise UsageError(
            f"{place} needs the columns key, start and end, the last two with numbers only. It has "
            f"{', '.join(table.column_names)}."
        )
    found = match(keys, source.view.key_array())
    if len(found.repeated):
        raise UsageError(f"Several samples have the key {keys[found.repeated[0]].as_py()!r}.")
    rows = np.flatnonzero(found.rows != ABSENT)
    if not len(rows):
        raise UsageError(f"No key of {place} is in the dataset. `wdsload ls` lists the keys.")
    if len(found.unused) and len(rows) < len(keys):  # either alone is how tables are shared
        _check_keys_are_stored(source, keys, place)
    rows = rows[np.argsort(found.rows[rows], kind="stable")]
    others = [name for name in table.column_names if name not in (names["start"], names["end"])]
    if clash := set(others).intersection(source.fields or ()):
        raise UsageError(f"{place} has the column {min(clash)!r}, which is a field. Rename it.")
    values = {name: field_values(table[name].take(rows)) for name in others}
    axis = 0 if axes is None else whole_number("With spans=, axes", axes, -32)
    parts = _listed_parts(source, groups, axis, found.rows[rows], bounds[0][rows], bounds[1][rows])
    return _with_parts(source, replace(parts, values=values))


def as_stored(source: Source, fields: str | Sequence[str] | None) -> Source:
    """With only `fields`. If packing has listed segments of the samples, those are its parts."""
    if SPANS_FIELD not in (source.catalog.fields or ()):
        return source.with_fields(fields)
    timed = [name for name in source.catalog.fields or () if _is_timed([name])]
    lists = [json.loads(text) if isinstance(text, str) else None for text in source.columns[SPANS]]
    durations = _durations(source, [timed])[:, 0] / NANOSECONDS
    for number in (number for number, spans in enumerate(lists) if spans is None):
        lists[number] = [{"start": 0, "end": durations[number]}]
    rows = [row for spans in lists for row in spans or ()]
    samples = np.repeat(np.arange(len(lists)), [len(spans or ()) for spans in lists])
    starts, stops = (np.array([row.pop(name) for row in rows]) for name in ("start", "end"))
    names = dict.fromkeys(name for row in rows for name in row)
    values = {name: [row.get(name) for row in rows] for name in names}
    if "__key__" in values:  # the manifest's own name for a segment
        values["id.txt"] = values.pop("__key__")
    parts = _listed_parts(source, [timed], 0, samples, starts, stops)
    source = _with_parts(source, replace(parts, values=values, are_stored=True)).with_fields(fields)
    assert source.parts
    chosen = matching(values, source.view.fields or ("*",))
    return replace(source, parts=replace(source.parts, values={n: values[n] for n in chosen}))


def within_length(source: Source, lengths: Floats, length: int) -> Source:
    """Parts that only say which tokens of a document they stand for."""
    extents = np.maximum(1, np.ceil(lengths)).astype(np.int64)[:, None]
    grid = Grid(extents, np.array([length]), np.array([length]), "short")
    return _with_parts(
        source, Parts(f"split({length})", (), grid, values={WHOLE_LENGTH: extents[:, 0].tolist()})
    )


def _check_keys_are_stored(source: Source, keys: Keys, place: str) -> None:
    stored = replace(source.view, kept=None).key_array()
    if len(unknown := np.flatnonzero(match(keys, stored).rows == ABSENT)):
        raise UsageError(
            f"{place} has {some_keys(keys, unknown)} that no sample has, while some samples have "
            "no span. Correct those keys, or take their rows out. `wdsload ls` lists the keys."
        )


def _check_uncut(source: Source) -> None:
    if source.parts:
        raise UsageError(
            f"The samples are parts already, from {source.parts.call}, and cannot be cut again."
        )


def _with_parts(source: Source, parts: Parts) -> Source:
    _check_uncut(source)
    if parts.cuts.counts.sum(dtype=np.float64) > _MOST_PARTS:
        raise UsageError(f"That would make over {_MOST_PARTS:,} parts. Take a larger step.")
    weights = source.weights
    if weights:  # each part weighs what its sample did
        weights = weights.narrowed(parts.locate(np.arange(parts.count))[0])
    return replace(source, parts=parts, weights=weights)


def _listed_parts(
    source: Source, groups: list[list[str]], axis: int, samples: Ints, starts: Any, stops: Any
) -> Parts:
    """`samples` ascend. The spans are in seconds for sound and video, and else in indices."""
    in_seconds = _is_timed(groups[0])
    extents = _durations(source, groups) if in_seconds else _extents(source, groups[0], (axis,))
    unit, overshoot = (NANOSECONDS, _OVERSHOOT) if in_seconds else (1, 0)
    low, high, limits = starts * float(unit), stops * float(unit), extents[samples, 0]
    fit = (low >= 0) & (low < np.minimum(high, limits)) & (high <= limits + overshoot)
    if not in_seconds:
        fit &= (low % 1 == 0) & (high % 1 == 0)
    are_skipped = (limits == 0) & source.skips
    if not (fit := fit | are_skipped).all():
        row = int(fit.argmin())
        key = next(source.view.narrowed(samples[row : row + 1]).keys())
        raise UsageError(
            f"{int((~fit).sum()):,} spans do not lie within their samples, such as {starts[row]} "
            f"to {stops[row]} of {key!r}, which ends at {limits[row] / unit:.10g}. Spans count "
            "seconds of a sound or a video, and whole indices of an array."
        )
    low, high = (np.rint(each).astype(np.int64) for each in (low, np.minimum(high, limits)))
    cuts = Listed(extents, np.bincount(samples, minlength=len(extents)), low, high)
    kept = np.flatnonzero(~are_skipped) if are_skipped.any() else None
    return Parts("parts(spans=)", _flat(groups), cuts, (axis,), in_seconds, kept=kept)


def _stored_fields(source: Source, fields: Sequence[str]) -> list[list[str]]:
    """For each field, the stored names that it may have."""
    _check_uncut(source)
    if not source.catalog.seekable:
        raise UsageError(
            "parts() needs uncompressed shards with an index. Run `wdsload index`, or pack the "
            "shards again with wds-pack."
        )
    stored = [name for name in source.fields or () if name not in source.view.table_fields]
    groups = []
    for field in fields or [""]:
        names = matching(stored, alternatives(field))
        if not names or not all(codec_of(name).raster for name in names):
            raise UsageError(
                f"parts() cuts stored arrays, volumes, images, sound and video, and {field!r} is "
                f"none. The stored fields are {stored}."
            )
        groups.append(names)
    return groups


def _timed_first(groups: list[list[str]]) -> list[list[str]]:
    return sorted(groups, key=lambda names: not _is_timed(names))


def _is_timed(names: Sequence[str]) -> bool:
    return codec_of(names[0]).raster in ("audio", "video")


def _extents(source: Source, names: list[str], axes: tuple[int, ...]) -> Ints:
    """Samples x axes, of the first of `names` that each sample has."""
    extents = np.full((source.count, len(axes)), np.nan)
    for name in reversed(names):
        own = _extents_of(source, name, axes)
        extents = np.where(np.isnan(own), extents, own)
    return _known(source, names[0], extents).astype(np.int64)


def _extents_of(source: Source, name: str, axes: tuple[int, ...]) -> Floats:
    kind = str(codec_of(name).raster)
    if kind == "video" and not _has_column(source, f"{name}.frames"):
        kind = "audio" if _has_column(source, f"{name}.samples") else kind  # it has no pictures
    if axes == (0,) and kind in _COUNT_OF:
        return np.asarray(_column(source, name, _COUNT_OF[kind]), np.float64)[:, None]
    if kind in ("audio", "video"):
        raise UsageError(f"parts() cuts {name!r} in time only. Leave axes out.")
    if kind == "image":
        sizes = np.stack([_column(source, name, fact) for fact in ("height", "width")], axis=1)
        if not set(axes) <= {-2, -1, 0, 1}:
            raise UsageError(f"The image {name!r} has the axes 0 (height) and 1 (width) only.")
        return np.asarray(sizes[:, axes], np.float64)
    shapes = _column(source, name, "shape").tolist()
    found = {}
    for text in set(shapes):
        shape = list(map(int, text.split("x"))) if isinstance(text, str) and text else None
        if shape and not all(-len(shape) <= axis < len(shape) for axis in axes):
            raise UsageError(f"{name!r} has the shape {text}, and so not all the axes {axes}.")
        found[text] = [shape[axis] if shape else np.nan for axis in axes]
    unknown = [np.nan] * len(axes)
    return np.array([found.get(text, unknown) for text in shapes], np.float64).reshape(
        -1, len(axes)
    )


def _durations(source: Source, groups: list[list[str]]) -> Ints:
    """Samples x 1, in nanoseconds: as far as all the fields reach."""
    durations = np.full(source.count, np.nan)
    for names in filter(_is_timed, groups):
        for name in names:
            durations = np.fmin(durations, _column(source, name, "duration"))
    known = _known(source, groups[0][0], durations[:, None])
    return np.rint(known * NANOSECONDS).astype(np.int64)


def _has_column(source: Source, name: str) -> bool:
    """`in` does not know a column by its field's name, where the plain name is enough."""
    return source.columns.get(name) is not None


def _column(source: Source, name: str, fact: str) -> Any:
    try:
        return source.columns[f"{name}.{fact}"]
    except NoSuchKeyError:
        raise UsageError(
            f"parts() needs the column {fact!r} of {name!r}. Run `wdsload index` on the dataset, "
            "which adds it."
        ) from None


def _known(source: Source, name: str, extents: Floats) -> Floats:
    """Under on_error="skip", an extent that is not known is 0, which gives no part."""
    if (unknown := nulls_of(extents.sum(axis=1))).any():
        found = f"The length of {name!r} is not known in {_some(source, unknown)}."
        if not source.skips:
            raise UsageError(
                f"{found} The file may be missing or damaged: leave such samples out with where(), "
                'or Dataset(..., on_error="skip"). For older data, run `wdsload index`.'
            )
        logging.getLogger("wdsload").warning("%s They are left out.", found)
    return np.nan_to_num(extents)


def _some(source: Source, chosen: NDArray[np.bool_]) -> str:
    key = next(source.view.narrowed(np.flatnonzero(chosen)[:1]).keys())
    return f"{int(chosen.sum()):,} of {len(chosen):,} samples, such as {key!r}"


def _nanoseconds(name: str, seconds: Any) -> int:
    is_number = isinstance(seconds, Real) and not isinstance(seconds, bool)
    if not (is_number and math.isfinite(seconds) and 1e-6 <= seconds <= 1e9):
        raise UsageError(f"{name} must be a number of seconds above 0, not {seconds!r}.")
    return round(float(seconds) * NANOSECONDS)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Sequence | np.ndarray) else [value]


def _flat(groups: list[list[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for names in groups for name in names))


def check_axes(source: Source, transform: Transform) -> None:
    """A slice keeps the axis that it is cut along, which ops must not take for one of its sides."""
    parts = source.parts
    if transform.names_axes or not (parts and isinstance(parts.cuts, Grid)):
        return
    sizes = np.broadcast_to(parts.cuts.sizes, len(parts.axes))
    sliced = [axis for axis, size in zip(parts.axes, sizes, strict=True) if size == 1 and axis]
    arrays = [name for name in parts.fields if codec_of(name).raster in ("array", "volume")]
    if sliced and transform.cropped_fields(arrays):
        raise UsageError(
            f"These parts are slices, with a length of 1 along axis {sliced[0]}. Tell transform() "
            "which axes the ops should act on, as in axes=(0, 1)."
        )
