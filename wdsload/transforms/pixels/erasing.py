"""The op that covers a random box."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from wdsload.errors import SampleError, UsageError
from wdsload.transforms.op import Draws, PixelOp, PixelStep
from wdsload.transforms.pixels.checks import number_in, numbers_in, span_in
from wdsload.transforms.pixels.opencv import Pixels


@dataclass(slots=True)
class Erase(PixelStep):
    top: int
    left: int
    height: int
    width: int
    value: tuple[float, ...] | None  # None for normal noise
    seed: int
    one_colour: bool = False  # of noise

    def __call__(self, pixels: Pixels) -> Pixels:
        # Negative values wrap round, as they do when torchvision erases bytes.
        patch = self._patch(pixels.shape[2]).astype(np.int64).astype(np.uint8)
        pixels[self.top : self.top + self.height, self.left : self.left + self.width] = patch
        return pixels

    def on_floats(self, image: torch.Tensor) -> None:
        box = image[..., self.top : self.top + self.height, self.left : self.left + self.width]
        if self.value and len(self.value) == 1:
            box.fill_(self.value[0])
        else:
            box.copy_(torch.from_numpy(self._patch(image.shape[-3]).transpose(2, 0, 1)))

    def _patch(self, channels: int) -> Pixels:
        """H x W x C floats, or one row of them. Noise is made here, to be alike on any device."""
        if self.value is None:
            shape = (1, 1) if self.one_colour else (self.height, self.width)
            generator = torch.Generator().manual_seed(self.seed)
            return torch.randn(*shape, channels, generator=generator, device="cpu").numpy()
        if len(self.value) not in (1, channels):
            raise SampleError(
                f"RandomErasing has {len(self.value)} values, but the image has {channels} "
                "channels. Give one value, or one for each channel."
            )
        return np.full((1, self.width, channels), self.value, np.float32)


class RandomErasing(PixelOp):
    """With probability `p`, sets a random box to `value`, or to normal noise for "random"."""

    takes_floats = True

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0.0,
        inplace: bool = False,  # torchvision's; the stored sample is never changed
    ) -> None:
        self.p = number_in("p", p, 0, 1)
        self.scale = span_in("scale", scale, 0, 1)
        self.ratio = span_in("ratio", ratio, 1e-9)
        if isinstance(value, str) and value != "random":
            raise UsageError(f'value must be numbers or "random", not {value!r}.')
        self.value = None if isinstance(value, str) else numbers_in("value", value)

    def draw(self, draws: Draws, height: int, width: int) -> Sequence[PixelStep]:
        return self.draw_box(draws, height, width, 1) if draws.uniform() < self.p else ()

    def draw_box(self, draws: Draws, height: int, width: int, share: float) -> list[Erase]:
        """No box, if ten tries give none that fits."""
        flattest, tallest = self.ratio
        for _ in range(10):
            area = height * width * share * draws.uniform(*self.scale)
            aspect = flattest * (tallest / flattest) ** draws.uniform()
            rows, columns = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if rows < height and columns < width:
                top, left = draws.below(height - rows + 1), draws.below(width - columns + 1)
                return [Erase(top, left, rows, columns, self.value, draws.seed())]
        return []
