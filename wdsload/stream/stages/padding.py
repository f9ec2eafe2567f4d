"""Pads arrays of different lengths, or images of different sizes, into one batch."""

import warnings
from typing import Any, NamedTuple

import torch

from wdsload.errors import UsageError
from wdsload.stream.stages.slots import Allocate, empty_batch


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


def pad_images(images: list[torch.Tensor], allocate: Allocate) -> PaddedImages:
    shapes = _shapes_of(images)
    channels, height, width = shapes.amax(0).tolist()
    batch = empty_batch(allocate, (len(images), height, width, channels), _type_of(images))
    batch = batch.permute(0, 3, 1, 2)
    mask = empty_batch(allocate, (len(images), height, width), torch.bool).zero_()
    for row, image in enumerate(images):
        _copy_padded(image, batch[row])
        mask[row, : image.shape[1], : image.shape[2]] = True
    return PaddedImages(batch, shapes[:, 1:].contiguous(), mask)


def pad_arrays(
    arrays: list[torch.Tensor], allocate: Allocate, name: Any, axis: int | None, usual_axis: int
) -> Padded:
    """The lengths are those along `axis`, or else along the axis that varies.

    Where none varies, as in a batch of one, they are those along `usual_axis`.
    """
    shapes = _shapes_of(arrays)
    largest = shapes.amax(0)
    if axis is None:
        usual_axis %= len(largest)
        varying = (shapes != largest).any(0).nonzero().flatten().tolist()
        axis = usual_axis if usual_axis in varying or not varying else varying[0]
        if axis != usual_axis and len(varying) == 1:
            warnings.warn(
                f"The arrays of {name!r} vary along axis {axis}. In a batch where they happen not "
                f"to, their lengths would be taken along axis {usual_axis}. To be sure, pass "
                f"pad={{{name!r}: {axis}}}.",
                stacklevel=1,
            )
    elif not -len(largest) <= axis < len(largest):
        raise UsageError(f"pad names axis {axis} of {name!r}, which has {len(largest)} axes.")
    batch = empty_batch(allocate, (len(arrays), *largest.tolist()), _type_of(arrays))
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
