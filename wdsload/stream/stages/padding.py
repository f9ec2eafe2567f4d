"""Pads arrays of different lengths, or images of different sizes, into one batch."""

from typing import Any, NamedTuple

import numpy as np
import torch

from wdsload.errors import UsageError
from wdsload.transforms.draws import Floats
from wdsload.transforms.normalize import Empty
from wdsload.transforms.steps import FILL


class Padded(NamedTuple):
    """A padded batch of arrays, and the length of each."""

    values: Any
    lengths: torch.Tensor


class PaddedImages(NamedTuple):
    """A batch of images, padded below and to the right."""

    values: Any
    sizes: torch.Tensor  # N x 2: the height and width of each
    mask: torch.Tensor  # N x H x W: True on the image, False on its padding


def is_image(value: Any) -> bool:
    """As transform() and decode() give them. A spectrogram is floats, in one or two channels."""
    if not isinstance(value, torch.Tensor) or value.dim() != 3 or len(value) > 4:
        return False
    return len(value) > 2 or not value.is_floating_point()


def pad_images(images: list[torch.Tensor], empty: Empty) -> PaddedImages:
    shapes = _shapes_of(images)
    channels, height, width = shapes.amax(0).tolist()
    batch = empty((len(images), height, width, channels), _type_of(images))
    batch = batch.permute(0, 3, 1, 2)
    mask = empty((len(images), height, width), torch.bool).zero_()
    for row, image in enumerate(images):
        _copy_padded(image, batch[row])
        mask[row, : image.shape[1], : image.shape[2]] = True
    return PaddedImages(batch, shapes[:, 1:].contiguous(), mask)


def zeros_beyond(size: list[int], largest: tuple[int, ...], steps: Floats | None) -> Floats:
    """`steps`, and then two that make an image's padding 0 again after a Normalize."""
    (height, width), rows = size, [] if steps is None else steps.tolist()
    rows += [[FILL, height, 0, *largest, 1, 0], [FILL, 0, width, *largest, 1, 0]]
    longest = max(map(len, rows))
    return np.array([row + [0] * (longest - len(row)) for row in rows], np.float64)


def pad_arrays(
    arrays: list[torch.Tensor], empty: Empty, name: Any, axis: int | None, usual_axis: int
) -> Padded:
    """The lengths are those along `axis`. If none is named, only `usual_axis` may vary."""
    shapes = _shapes_of(arrays)
    largest = shapes.amax(0)
    if axis is None:
        axis = usual_axis % len(largest)
        varying = (shapes != largest).any(0).nonzero().flatten().tolist()
        if others := [other for other in varying if other != axis]:
            raise UsageError(
                f"The arrays of {name!r} vary along axis {others[0]}, and pad=True pads only their "
                f"axis {axis}. If that is their length, pass pad={{{name!r}: {others[0]}}}. If it "
                "is their channels, make those alike first, as Resample(rate, mono=True) does."
            )
    elif not -len(largest) <= axis < len(largest):
        raise UsageError(f"pad names axis {axis} of {name!r}, which has {len(largest)} axes.")
    batch = empty((len(arrays), *largest.tolist()), _type_of(arrays))
    for row, array in enumerate(arrays):
        _copy_padded(array, batch[row])
    return Padded(batch, shapes[:, axis].contiguous())


def _shapes_of(tensors: list[torch.Tensor]) -> torch.Tensor:
    return torch.tensor([tensor.shape for tensor in tensors], device="cpu")


def _type_of(tensors: list[torch.Tensor]) -> torch.dtype:
    dtype, *others = {tensor.dtype for tensor in tensors}
    for other in others:
        dtype = torch.promote_types(dtype, other)
    return dtype


def _copy_padded(tensor: torch.Tensor, out: torch.Tensor) -> None:
    for axis, length in enumerate(tensor.shape):
        if rest := out.shape[axis] - length:
            out.narrow(axis, length, rest).zero_()
            out = out.narrow(axis, 0, length)
    out.copy_(tensor.detach())
