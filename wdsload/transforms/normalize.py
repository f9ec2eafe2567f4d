"""The op that makes floats, which a Loader runs on whole batches, on their device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from wdsload.errors import SampleError, UsageError
from wdsload.transforms.op import Op

_BLOCK = 1 << 18  # values


class Normalize(Op):
    """`(images - mean) / std` for each channel, as floats. uint8 is first scaled to 0..1."""

    _dtype: torch.dtype | None = None  # of the result, unless it follows from the input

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
        dtype = self._dtype or (tensor.dtype if tensor.is_floating_point() else torch.float32)
        constants = np.array([self.mean, self.std]) * self._peak(tensor.dtype)
        if tensor.dtype == torch.uint8 and dtype == torch.float32 and _is_packed(tensor):
            return _by_rows(tensor, constants)
        shape = (-1, 1, 1) if len(self.mean) > 1 else ()
        exact = torch.promote_types(dtype, torch.float32) if self._dtype else dtype
        mean, std = torch.from_numpy(constants).to(exact).to(tensor.device)
        result = tensor.to(exact, copy=True).sub_(mean.reshape(shape)).div_(std.reshape(shape))
        return result.to(dtype)

    def _peak(self, dtype: torch.dtype) -> int:
        """The value that counts as 1."""
        return 255 if dtype == torch.uint8 else 1

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.mean, self.std))

    def __repr__(self) -> str:
        return f"Normalize(mean={self.mean}, std={self.std})"


class ToFloats(Normalize):
    """torchvision's ToDtype, and the Normalize that may follow it."""

    makes_tensors = True

    def __init__(
        self,
        dtype: torch.dtype,
        scale: bool,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
    ) -> None:
        super().__init__(mean, std)
        self._dtype, self._scale = dtype, scale

    def _peak(self, dtype: torch.dtype) -> int:
        is_scaled = self._scale and not dtype.is_floating_point and dtype != torch.bool
        return torch.iinfo(dtype).max if is_scaled else 1

    @property
    def only_converts(self) -> bool:
        return (self.mean, self.std) == ((0,), (1,))

    def then(self, other: Normalize) -> "ToFloats":
        assert self._dtype
        return ToFloats(self._dtype, self._scale, other.mean, other.std)


def _is_packed(images: torch.Tensor) -> bool:
    """Whether they are on the CPU, and stored channels last."""
    fits = images.is_cpu and images.dim() >= 3 and images.numel() > 0
    return fits and images.movedim(-3, -1).is_contiguous()


def _by_rows(images: torch.Tensor, constants: Any) -> torch.Tensor:
    """Broadcasting would go three values at a time. This goes by rows, within the cache."""
    pixels = images.movedim(-3, -1).numpy()
    width, channels = pixels.shape[-2:]
    mean, std = np.tile(np.broadcast_to(constants, (2, channels)), width).astype(np.float32)
    result = np.empty(pixels.shape, np.float32)
    rows, out = pixels.reshape(-1, len(mean)), result.reshape(-1, len(mean))
    step = max(1, _BLOCK // len(mean))
    for start in range(0, len(rows), step):
        block = out[start : start + step]
        block[...] = rows[start : start + step]
        block -= mean
        block /= std
    return torch.from_numpy(result).movedim(-1, -3)
