"""A shortcut for the commonest transform: crops, resizes and flips of one JPEG field.

The kernel takes a few hundred microseconds a photo, and only one thread at a time can run Python,
so the general way's objects would limit how many cores can be used. This gives the same results
in one loop, and leaves every row that is out of the ordinary to the general way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wdsload.format import ENTRY_POINTS
from wdsload.stream.stages.base import Context
from wdsload.stream.stages.deferred import Deferred
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.normalize import Normalize
from wdsload.transforms.op import Draws, GeometricOp
from wdsload.transforms.passes import OpList
from wdsload.transforms.renderer import Renderer, kernel_crop
from wdsload.transforms.rendering import new_result

_UINT8 = np.dtype(np.uint8)


@dataclass(frozen=True)
class PlainPhotos:
    names: Sequence[str]  # of the field: the first that a sample has
    ops: Sequence[GeometricOp]
    normalize: Normalize | None
    turn: int
    max_pixels: int

    @classmethod
    def of(
        cls, names: Sequence[str], ops: OpList, dimensions: int, turn: int, max_pixels: int
    ) -> "PlainPhotos | None":
        """None if `ops` need more than the kernel does."""
        if ops.media or dimensions > 2 or not ops.fixed_passes or len(ops.fixed_passes) > 1:
            return None
        [only] = ops.fixed_passes
        suits_rgb = only.deferred is None or len(only.deferred.mean) in (1, 3)
        if only.pixel or only.after_deferred or not suits_rgb:
            return None
        return cls(names, only.geometric, only.deferred, turn, max_pixels)

    def crop(
        self, values: list[Any], rows: Sequence[int], renderer: Renderer, context: Context
    ) -> Sequence[int]:
        """Transforms as many rows as it can, and gives the others."""
        applies, normalize, max_pixels = (
            [op.apply for op in self.ops],
            self.normalize,
            self.max_pixels,
        )
        claim = context.slots.claim if context.slots else None
        found = []
        for row in rows:
            if type(sample := values[row]) is dict:
                for name in self.names:
                    if name in sample:
                        found.append((row, name, sample[name]))
                        break
        jobs, results = [], []
        sizes = renderer.sizes_for_kernel([data for _, _, data in found])
        for (row, name, data), size in zip(found, sizes, strict=True):
            if isinstance(size, str) or size[0] * size[1] > max_pixels:
                continue
            context.row = row
            geometry, draws = Geometry(size), Draws(context.draw_name("transform", self.turn))
            try:
                for apply in applies:
                    apply(geometry, draws)
            except Exception:  # the general way will meet it again, and report it
                continue
            height, width = geometry.shape
            if height * width > max_pixels or not (crop := kernel_crop(geometry)):
                continue
            shape = height, width, 3
            slot = claim and claim((self.turn, None), row, shape, _UINT8, "image")
            out, value = slot or new_result(shape, _UINT8, "image")
            jobs.append((data, entry_points_of(data, context.records[row]), [(out, *crop)]))
            results.append((row, name, value, geometry.fields))

        done = set()
        paths = renderer.run_kernel(jobs)
        for (row, name, value, fields), path in zip(results, paths, strict=True):
            if path:
                values[row][name] = Deferred(value, normalize) if normalize else value
                if fields:
                    values[row].update(fields)
                done.add(row)
        context.counts.update(filter(None, paths))
        return [row for row in rows if row not in done]


def entry_points_of(jpeg: bytes, record: Any) -> bytes | None:
    """They go by the very object that was read, so they can never be used on other bytes."""
    for data, points in record.get(ENTRY_POINTS, ()) if type(record) is dict else ():
        if data is jpeg:
            return points  # type: ignore[no-any-return]
    return None
