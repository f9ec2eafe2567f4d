"""The op that makes floats, which a Loader runs on whole batches, on their device."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from wdsload import kernel
from wdsload.errors import SampleError, UsageError
from wdsload.transforms.op import Op

Empty = Callable[[Sequence[int], torch.dtype], torch.Tensor]  # gives an uninitialised tensor


class Normalize(Op):
    """Gives `(images - mean) / std` as floats, after scaling uint8 to the range 0 to 1.

    It runs on the Loader's device, unless a function of yours follows it.

    mean, std  A number for each channel, or one for all.
    inplace    Is accepted as in torchvision, but the input never changes: it may be a repeat.
    """

    is_random = False
    _dtype: torch.dtype | None = None  # of the result, unless it follows from the input

    def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None:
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

    def __call__(self, images: Any, empty: Empty | None = None) -> torch.Tensor:
        self.check(images)
        tensor = torch.as_tensor(images)
        if self._dtype in (None, torch.float32) and _suits_kernel(tensor):
            return self._by_table(tensor, empty)
        return self._computed(tensor)

    def _computed(self, tensor: torch.Tensor) -> torch.Tensor:
        dtype = self._dtype or (tensor.dtype if tensor.is_floating_point() else torch.float32)
        exact = torch.promote_types(dtype, torch.float32) if self._dtype else dtype
        constants = np.array([self.mean, self.std]) * self._peak(tensor.dtype)
        mean, std = torch.from_numpy(constants).to(exact).to(tensor.device)
        shape = (-1, 1, 1) if len(self.mean) > 1 else ()
        result = tensor.to(exact, copy=True).sub_(mean.reshape(shape)).div_(std.reshape(shape))
        return result.to(dtype)

    def _by_table(self, images: torch.Tensor, empty: Empty | None) -> torch.Tensor:
        """The same values as `_computed` gives, in one pass over memory."""
        constants = np.array([self.mean, self.std]) * self._peak(torch.uint8)
        mean, std = constants.astype(np.float32)[..., None]
        tables = (np.arange(256, dtype=np.float32) - mean) / std
        pixels = images.movedim(-3, -1)
        if empty:
            result = empty(pixels.shape, torch.float32)
        else:
            result = torch.empty_like(pixels, dtype=torch.float32)
        kernel.native.look_up_floats(pixels.numpy(), tables, result.numpy())
        return result.movedim(-1, -3)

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
    """torchvision's ToDtype, and the Normalize that may follow it.

    With no `dtype` it is ToTensor, which scales uint8 and leaves all other values as they are.
    """

    makes_tensors = True

    def __init__(
        self,
        dtype: torch.dtype | None,
        scale: bool,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
    ) -> None:
        super().__init__(mean, std)
        self._dtype, self.moves_channels = dtype, dtype is None
        self.scales_by_type = scale and dtype is not None

    def _computed(self, tensor: torch.Tensor) -> torch.Tensor:
        stays = self._dtype is None and self.only_converts and tensor.dtype != torch.uint8
        return tensor if stays else super()._computed(tensor)

    def _peak(self, dtype: torch.dtype) -> int:
        if self._dtype is None:
            return super()._peak(dtype)
        is_scaled = self.scales_by_type and not dtype.is_floating_point and dtype != torch.bool
        return torch.iinfo(dtype).max if is_scaled else 1

    @property
    def only_converts(self) -> bool:
        return (self.mean, self.std) == ((0,), (1,))

    def then(self, other: Normalize) -> "ToFloats":
        return ToFloats(self._dtype, self.scales_by_type, other.mean, other.std)


def _suits_kernel(images: torch.Tensor) -> bool:
    """Whether they are bytes on the CPU, stored channels last."""
    fits = images.dtype == torch.uint8 and images.is_cpu and images.dim() >= 3 and images.numel()
    if not (fits and images.shape[-3] <= kernel.MOST_CHANNELS and kernel.is_available()):
        return False
    return images.movedim(-3, -1).is_contiguous()
