"""Carries out the ops on time for one sample, before any other op sees its fields."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from wdsload.codecs.arrays import NPY_MAGIC, owned, view_npy
from wdsload.codecs.decode import decode_field
from wdsload.codecs.extensions import codec_of, extension_of
from wdsload.codecs.failures import in_field
from wdsload.codecs.limits import Limits
from wdsload.codecs.media.packets import Track
from wdsload.codecs.media.sound import Sound
from wdsload.codecs.media.video import Clip
from wdsload.codecs.parts import Part, inflated, is_media
from wdsload.codecs.timeline import Timeline, names_a_sound
from wdsload.errors import SampleError, UsageError
from wdsload.transforms.draws import Draws
from wdsload.transforms.media import TimeOp
from wdsload.transforms.op import MediaOp

_MOST_CHANNELS = 4


class Cut(NamedTuple):
    values: dict[str, Any]  # sounds are decoded, arrays are cut, and videos are Clips
    groups: list[list[str]]  # the fields that the other ops act on, by their size
    span: tuple[float, float] | None


def has_time(field: str, value: Any) -> bool:
    if isinstance(value, Part):
        return value.is_timed
    return isinstance(value, bytes) and is_media(field)


def cut_in_time(
    values: Mapping[str, Any],
    masks: Collection[str],
    ops: Sequence[MediaOp],
    has_other_ops: bool,
    draws: Draws,
    limits: Limits,
) -> Cut:
    steps = [op for op in ops if isinstance(op, TimeOp)]
    timed = {
        field: value
        for field, value in values.items()
        if has_time(field, value) or (steps and codec_of(field).raster != "image")
    }
    if not timed:
        raise UsageError(f"{steps[0]!r} needs a sound, a video or an array, not {list(values)}.")
    results, span = dict(values), None
    with Timeline(limits) as timeline:
        _add_fields(timeline, timed, steps)
        for op in steps:
            span = op.apply(timeline, draws) or span
        for field in timed:
            with in_field(field):
                value = timeline.value(field)
                results[field] = value.whole() if isinstance(value, Sound) else value

    pictures = [
        field for field in values if field in masks or _is_picture(field, results, timeline)
    ]
    if not has_other_ops:
        groups = [[field] for field in pictures]
    elif pictures:
        groups = _by_size(pictures, masks, results)
    else:
        groups = [list(timeline.arrays if _has_only_arrays(timeline) else timeline.tracks)]
    for field in set(timeline.arrays).difference(*groups):
        results[field] = owned(results[field])
    for field in timeline.arrays:
        if isinstance(values[field], torch.Tensor) or extension_of(field) in ("pt", "pth"):
            results[field] = torch.from_numpy(results[field])
    return Cut(results, groups, span)


def _add_fields(timeline: Timeline, values: Mapping[str, Any], ops: Sequence[TimeOp]) -> None:
    files, limits = {}, timeline.limits
    for field, value in values.items():
        with in_field(field):
            if isinstance(value, bytes):
                value = _array_or_file(field, value, limits)
            if isinstance(value, bytes | Part):
                files[field] = value
            elif _is_decoded_array(field, value):
                timeline.arrays[field] = np.asarray(value)
            elif codec_of(field).decode:
                raise SampleError(f"only arrays have rows to cut, not a {type(value).__name__}.")
            else:
                raise UsageError(
                    f"{type(ops[0]).__name__} chooses what is decoded, but this field is decoded "
                    "already. Put this transform() before the stage that decodes it."
                )
    media = {f: v for f, v in files.items() if not isinstance(v, Part) or is_media(v.name)}
    all_as_sound = any(op.wants_sound for op in ops) and (
        len(media) == 1 or all(_gives_pictures(*each, limits) for each in media.items())
    )
    pictured = [value for field, value in media.items() if not names_a_sound(field)]
    for field, value in files.items():
        with in_field(field):
            timeline.add(field, value, all_as_sound, not all_as_sound and value in pictured)
    if ops and not timeline.tracks:
        timeline.count_rows()


def _array_or_file(field: str, data: bytes, limits: Limits) -> Any:
    if is_media(field):
        return data
    plain = inflated(field, data, limits)
    if plain.startswith(NPY_MAGIC):
        return view_npy(plain, limits.allow_pickle)
    return decode_field(field, data, limits) if codec_of(field).decode else data


def _is_decoded_array(field: str, value: Any) -> bool:
    """A decoded sound or video has lost its times, so it must not pass for an array."""
    if isinstance(value, torch.Tensor):
        return codec_of(field).decode is not None
    return isinstance(value, np.ndarray) and not is_media(field)


def _gives_pictures(field: str, value: bytes | Part, limits: Limits) -> bool:
    if names_a_sound(field):
        return False
    name, data = (value.name, value.data) if isinstance(value, Part) else (field, value)
    with in_field(field):
        return Track(inflated(name, data, limits), "video", limits).stream is not None


def _has_only_arrays(timeline: Timeline) -> bool:
    return set(timeline.tracks) <= set(timeline.arrays)


def _is_picture(field: str, values: Mapping[str, Any], timeline: Timeline) -> bool:
    """Crops are not for sounds, nor for rows of actions or poses."""
    if field in timeline.arrays:
        return sum(length > _MOST_CHANNELS for length in values[field].shape[1:]) >= 2
    return field not in timeline.tracks or isinstance(values[field], Clip)


def _by_size(
    fields: list[str], masks: Collection[str], values: Mapping[str, Any]
) -> list[list[str]]:
    """Cameras may differ in size. All else must fit the first field."""
    groups: dict[Any, list[str]] = {}
    first = getattr(values[fields[0]], "shape", None)
    for field in fields:
        value = values[field]
        is_camera = isinstance(value, Clip) and isinstance(values[fields[0]], Clip)
        groups.setdefault(value.shape if is_camera and field not in masks else first, []).append(
            field
        )
    return list(groups.values())
