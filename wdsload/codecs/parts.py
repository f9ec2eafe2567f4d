"""A part of a stored field, which stands where the field's bytes would until it is decoded."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from wdsload.codecs.arrays import view_npy
from wdsload.codecs.extensions import codec_of
from wdsload.codecs.facts import header_of, stored_shape
from wdsload.codecs.limits import Limits, inflate
from wdsload.codecs.nifti import view_nifti
from wdsload.codecs.remembered import WHOLE_VALUES
from wdsload.errors import SampleError


class Span(NamedTuple):
    """From `starts` up to `stops`, along `axes`.

    Unless it is in seconds, it counts a video's frames, a sound's samples, or the indices of an
    array or a volume as they are stored. An image's axis 0 is its height, and 1 its width.
    """

    starts: tuple[float, ...]
    stops: tuple[float, ...]
    axes: tuple[int, ...] = (0,)
    in_seconds: bool = False


@dataclass(frozen=True)
class Part:
    """A `span` of the stored field `data`. decode() and transform() decode only that span.

    `together` has the name and bytes of every field that is cut alike. The span is measured in the
    first of them.
    """

    data: bytes = field(repr=False)
    span: Span
    together: tuple[tuple[str, bytes], ...] = field(repr=False)

    @property
    def name(self) -> str:
        """Of the field as it is stored, whatever it has been renamed to."""
        same = [name for name, data in self.together if data is self.data]
        return (same or [name for name, data in self.together if data == self.data])[0]

    @property
    def is_timed(self) -> bool:
        """Whether it is cut together with a sound or a video."""
        return any(is_media(name) for name, _ in self.together)


def is_media(field: str) -> bool:
    return codec_of(field).raster in ("audio", "video")


def inflated(field: str, data: bytes, limits: Limits) -> bytes:
    """For the parts of a field, which should not each inflate it again."""
    if not field.endswith(".gz"):
        return data

    def make() -> tuple[bytes, int]:
        _, result = inflate(field, data, limits)
        return result, len(result)

    return WHOLE_VALUES.get(data, f"inflated up to {limits.max_member_size}", make)


def view_of(part: Part, limits: Limits) -> NDArray[Any]:
    """The values of an array or a volume that is cut by its indices. It may be a read-only view."""
    name, data = part.name, inflated(part.name, part.data, limits)
    if codec_of(name).raster == "array":
        array = view_npy(data, limits.allow_pickle)
        return array[box_of(part, array.shape)]
    if codec_of(name).raster != "volume":
        raise SampleError(
            "parts() cannot cut a field of this kind. It takes .npy arrays, NIfTI volumes, images, "
            "sounds and videos."
        )
    first_name, first = part.together[0]
    has_other_first = first is not part.data and codec_of(first_name).raster == "volume"
    like = header_of(first_name, first) if has_other_first else None
    return view_nifti(data, limits, like, lambda shape: box_of(part, shape))


def box_of(part: Part, shape: tuple[int, ...]) -> tuple[slice, ...]:
    """Its span in a value of this `shape`, which must be as long as the first field."""
    span, (first_name, first) = part.span, part.together[0]
    if span.in_seconds:
        raise SampleError("it has no rate to turn seconds into indices. Give parts() a size.")
    wanted = shape if first is part.data else stored_shape(first_name, first)
    box = [slice(None)] * len(shape)
    for start, stop, axis in zip(span.starts, span.stops, span.axes, strict=True):
        if not all(-len(each) <= axis < len(each) for each in (shape, wanted)):
            raise SampleError(f"parts() cuts axis {axis}, but the shapes are {wanted} and {shape}.")
        if shape[axis] != wanted[axis]:
            raise SampleError(
                f"its shape is {shape} and that of {first_name!r} is {wanted}, so they cannot be "
                f"cut alike along axis {axis}. Give them one length, or leave it out of parts()."
            )
        if not 0 <= start <= stop <= shape[axis]:
            raise SampleError(f"the span {start} to {stop} is outside axis {axis} of {shape}.")
        box[axis] = slice(int(start), int(stop))
    return tuple(box)
