"""One field's values, opened: their shapes are known, and nothing is decoded yet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wdsload import kernel
from wdsload.codecs.failures import field_error
from wdsload.plan.hashing import Ints
from wdsload.transforms.engine.context import Context, UnlikeRowsError
from wdsload.transforms.engine.rasters import Form, Opener, Raster

_JPEG = b"\xff\xd8"
_MASK = Form(other_axes=(1,))


@dataclass
class Sources:
    opener: Opener
    values: Sequence[Any]
    entry_points: Sequence[bytes | None]
    owners: Ints  # each one's row in the batch
    shapes: Ints  # of the spatial axes; ones where it has failed
    rasters: dict[int, Raster]  # for all that are sound but the files that the kernel decodes

    @property
    def kernel_form(self) -> Form:
        return _MASK if self.opener.is_mask else Form()

    def form_of(self, number: int) -> Form:
        return self.rasters[number].form if number in self.rasters else self.kernel_form

    def forms(self, numbers: Sequence[int]) -> set[Form]:
        """Of the sources with these numbers."""
        if not self.rasters:
            return {self.kernel_form}
        return {self.form_of(number) for number in numbers}

    def raster(self, number: int, why_not_kernel: str) -> Raster:
        return self.rasters.get(number) or self.opener.open(self.values[number], why_not_kernel)


def open_sources(
    opener: Opener,
    values: Sequence[Any],
    entry_points: Sequence[bytes | None] | None,
    owners: Ints,
    context: Context,
) -> Sources:
    shapes = np.ones((len(values), 2), np.int64)
    if opener.is_mask:
        no_kernel = None if kernel.is_available() else "no kernel"
    else:
        has_jpegs = any(type(value) is bytes and value.startswith(_JPEG) for value in values)
        no_kernel = kernel.why_unavailable() if has_jpegs else "not a JPEG"
    if no_kernel:
        reasons = dict.fromkeys(range(len(values)), no_kernel)
    else:
        outcomes, heights, widths = kernel.read_sizes(values, opener.is_mask).T
        np.maximum(heights, 1, out=shapes[:, 0])
        np.maximum(widths, 1, out=shapes[:, 1])
        is_too_large = shapes[:, 0] * shapes[:, 1] > opener.limits.max_pixels
        others = np.flatnonzero(outcomes | is_too_large).tolist()
        reasons = {number: kernel.OUTCOMES[outcomes[number]] for number in others}

    rasters = {}
    for number, reason in reasons.items():
        row = int(owners[number])
        if row not in context.failed:
            try:
                rasters[number] = opener.open(values[number], reason)
            except Exception as error:
                context.fail(row, field_error(opener.field, error))
    if rasters:
        dimensions = {len(raster.shape) for raster in rasters.values()}
        if len(dimensions | ({2} if len(reasons) < len(values) else set())) > 1:
            raise UnlikeRowsError
        if dimensions != {2}:
            shapes = np.ones((len(values), *dimensions), np.int64)
        shapes[list(rasters)] = [raster.shape for raster in rasters.values()]
    return Sources(opener, values, entry_points or [None] * len(values), owners, shapes, rasters)
