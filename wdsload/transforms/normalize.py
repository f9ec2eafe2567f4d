"""The one op on values, which a Loader runs on whole batches, on their device."""

from collections.abc import Sequence
from typing import Any

import torch

from wdsload.errors import SampleError, UsageError
from wdsload.transforms.op import Op


class Normalize(Op):
    """`(images - mean) / std` for each channel, as floats. uint8 is first scaled to 0..1."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None:
        # `inplace` is torchvision's; the input is never changed, since it may be a repeat.
        self.mean = tuple(torch.as_tensor(mean, dtype=torch.float64).reshape(-1).tolist())
        self.std = tuple(torch.as_tensor(std, dtype=torch.float64).reshape(-1).tolist())
        if len(self.mean) != len(self.std) or not all(self.std):
            raise UsageError(
                f"Normalize needs as many means as stds, and no std of 0, not {mean!r} and {std!r}."
            )

    def check(self, images: Any) -> None:
        if not hasattr(images, "dtype"):
            raise SampleError(
                f"Normalize needs a tensor, not {type(images).__name__}. Put it after transform() "
                "or decode(), in map_dict() or map_tuple()."
            )
        if len(self.mean) > 1 and images.shape[-3:-2] != (len(self.mean),):
            raise SampleError(
                f"Normalize has {len(self.mean)} means, but the images have the shape "
                f"{tuple(images.shape)}. It needs channels, height and width as the last axes."
            )

    def __call__(self, images: Any) -> torch.Tensor:
        self.check(images)
        tensor = torch.as_tensor(images)
        peak = 255 if tensor.dtype == torch.uint8 else 1
        dtype = tensor.dtype if tensor.is_floating_point() else torch.float32
        shape = (-1, 1, 1) if len(self.mean) > 1 else ()
        constants = torch.tensor([self.mean, self.std], dtype=torch.float64, device="cpu") * peak
        mean, std = constants.to(dtype).to(tensor.device)
        return tensor.to(dtype, copy=True).sub_(mean.reshape(shape)).div_(std.reshape(shape))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Normalize) and (self.mean, self.std) == (other.mean, other.std)

    def __hash__(self) -> int:
        return hash((self.mean, self.std))

    def __repr__(self) -> str:
        return f"Normalize(mean={self.mean}, std={self.std})"
