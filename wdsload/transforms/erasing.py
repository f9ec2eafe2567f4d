"""The op that covers a random box."""

from collections.abc import Sequence

import numpy as np
import torch

from wdsload.errors import SampleError, UsageError
from wdsload.transforms.crops import draw_boxes
from wdsload.transforms.draws import Bools, Draws, Floats
from wdsload.transforms.op import PixelOp
from wdsload.transforms.parameters import TINY, number_in, numbers_in, span_in
from wdsload.transforms.steps import FILL, NOISE, Step, Steps


def erase(images: torch.Tensor, steps: Floats) -> None:
    """Runs FILL and NOISE steps on ... x C x H x W values, in place, on any device."""
    for kind, top, left, height, width, *rest in steps.tolist():
        box = images[..., int(top) : int(top + height), int(left) : int(left + width)]
        channels = box.shape[-3] if box.dim() > 2 else 1
        if kind == NOISE:  # made on the CPU, to be alike on any device
            shape = (1, 1) if rest[1] else box.shape[-2:]
            generator = torch.Generator().manual_seed(int(rest[0]))
            values = torch.randn(*shape, channels, generator=generator, device="cpu")
        elif rest[0] == 1 and box.is_floating_point():
            box.fill_(rest[1])
            continue
        else:
            check_levels(int(rest[0]), channels)
            values = torch.tensor([[rest[1 : 1 + int(rest[0])]]], device="cpu")
        # Negative values wrap round, as they do when torchvision erases bytes.
        values = values if box.is_floating_point() else values.long()
        box.copy_(values.permute(2, 0, 1).squeeze(0))


def check_levels(count: int, channels: int) -> None:
    if count not in (1, channels):
        raise SampleError(
            f"a fill or RandomErasing has {count} values, but the image has {channels} channels. "
            "Give one value, or one for each channel."
        )


class RandomErasing(PixelOp):
    """Covers a random box, with probability `p`. It may stand before or after `Normalize`.

    scale    The least and the most of the image's area that the box covers.
    ratio    The range of the box's height over its width.
    value    One number, one for each channel, or "random" for normal noise. After `Normalize` it is
             in normalised units. Before it, noise is mostly black, as in torchvision.
    inplace  Is accepted as in torchvision, but the stored sample never changes.
    """

    takes_floats = True
    _has_one_colour = False  # of noise

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0.0,
        inplace: bool = False,
    ) -> None:
        self.p = number_in("p", p, 0, 1)
        self.scale = span_in("scale", scale, 0, 1)
        self.ratio = span_in("ratio", ratio, TINY)
        if isinstance(value, str) and value != "random":
            raise UsageError(f'value must be numbers or "random", not {value!r}.')
        self.value = None if isinstance(value, str) else numbers_in("value", value)

    def draw(self, steps: Steps, draws: Draws) -> None:
        self._add_box(steps, draws, draws.chance(self.p), 1.0)

    def _add_box(self, steps: Steps, draws: Draws, rows: Bools, share: float | Floats) -> None:
        """No box, where ten tries give none that fits."""
        height, width = steps.height, steps.width
        largest = np.array([width, height]).T - 1
        columns, lines = draw_boxes(
            height * width * share, largest, self.scale, self.ratio, draws
        ).T
        box = draws.below(height - lines + 1), draws.below(width - columns + 1), lines, columns
        step: Step
        if self.value is None:
            step = NOISE, *box, draws.seeds(), self._has_one_colour
        else:
            step = FILL, *box, *steps.levels(self.value)
        steps.add(step, rows & (lines * columns > 0))
