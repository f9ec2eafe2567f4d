"""The columns of parts: their samples' columns, with lengths and shapes of their own."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from wdsload.codecs.extensions import codec_of
from wdsload.columns.arrow import Values, objects, table_of, to_numpy
from wdsload.columns.reading import Columns
from wdsload.columns.recording import SPANS
from wdsload.plan.hashing import Ints
from wdsload.plan.parts import Listed
from wdsload.stream.parts.cutting import NANOSECONDS, Parts

_AXIS_OF = {"duration": 0, "length": 0, "frames": 0, "samples": 0}
_IMAGE_AXIS_OF = {"height": 0, "width": 1}


class PartColumns(Mapping[str, Values]):
    def __init__(self, parts: Parts, stored: Columns) -> None:
        self._parts = parts
        self._stored = stored
        self._own_length = "duration" if parts.in_seconds else "length"
        self._converted: dict[str, Values] = {}  # of `_listed`; each window reads a piece

    def __getitem__(self, name: str) -> Values:
        return self.read(name, 0, self._parts.count)

    def __iter__(self) -> Iterator[str]:
        stored = (name for name in self._stored if name != SPANS)
        return iter(dict.fromkeys([*stored, *self._listed, *self._parts.joined, self._own_length]))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __contains__(self, name: object) -> bool:
        is_own = name == self._own_length or name in self._listed or name in self._parts.joined
        return is_own or name in self._stored

    def __repr__(self) -> str:
        return f"Columns({', '.join(self)})"

    def read(self, name: str, start: int, stop: int) -> Values:
        if start >= stop:
            return np.empty(0)
        parts = self._parts
        if name in parts.joined:
            return _as_column(parts.joined[name][start:stop].tolist())
        samples, numbers = parts.locate(np.arange(start, stop, dtype=np.int64))
        if name == self._own_length:
            lengths = self._lengths(samples, numbers)[:, 0]
            return lengths / NANOSECONDS if parts.in_seconds else lengths
        if name in self._listed and isinstance(parts.cuts, Listed):
            if name not in self._converted:
                self._converted[name] = _as_column(self._listed[name])
            return self._converted[name][parts.cuts.rows(samples, numbers)]
        first = int(samples[0])
        values = self._stored.read(name, first, int(samples[-1]) + 1)[samples - first]
        if name == "key":
            return objects([f"{key}#{n}" for key, n in zip(values, numbers.tolist(), strict=True)])
        field, _, fact = name.rpartition(".")
        if field and field not in parts.fields:
            return values
        if fact == "shape" and not parts.in_seconds:
            lengths = self._lengths(samples, numbers).tolist()
            return objects(list(map(self._shape, values, lengths)))
        axis = self._axis_of.get(fact)
        if axis not in parts.axes or values.dtype.kind not in "iuf":
            return values
        place = parts.axes.index(axis)
        scaled = values * (self._lengths(samples, numbers) / parts.cuts.extents[samples])[:, place]
        return scaled if fact == "duration" else np.rint(scaled).astype(values.dtype)

    def _lengths(self, samples: Ints, numbers: Ints) -> Ints:
        starts, stops = self._parts.cuts.spans(samples, numbers)
        return stops - starts

    def _shape(self, whole: str | None, lengths: list[int]) -> str | None:
        if whole is None:
            return None
        sizes = whole.split("x")
        for axis, length in zip(self._parts.axes, lengths, strict=True):
            sizes[axis] = str(length)
        return "x".join(sizes)

    @cached_property
    def _axis_of(self) -> dict[str, int]:
        are_images = all(codec_of(name).raster == "image" for name in self._parts.fields)
        return _IMAGE_AXIS_OF if self._parts.fields and are_images else _AXIS_OF

    @cached_property
    def _listed(self) -> dict[str, Any]:
        """The table's columns; of stored spans, also the entries of their `json`."""
        listed = dict(self._parts.values) if isinstance(self._parts.cuts, Listed) else {}
        entries = listed.pop("json", ()) if self._parts.are_stored else ()
        entries = [each if isinstance(each, dict) else {} for each in entries]
        for name in dict.fromkeys(name for each in entries for name in each):
            listed.setdefault(name, [each.get(name) for each in entries])
        return listed


def _as_column(values: Any) -> Values:
    return to_numpy(table_of({"values": values})["values"])
