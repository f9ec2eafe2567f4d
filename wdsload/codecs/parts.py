"""A part of a stored field, which stands where the field's bytes would until it is decoded."""

from dataclasses import dataclass, field
from typing import NamedTuple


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
