"""The kinds of op that `transform` takes.

An op holds only its arguments, so threads can share it, and it draws for all the rows of a batch
at once. Neighbouring geometric ops merge into one crop and resize, which the decoder carries out.
The other kinds work on the pixels that result.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from wdsload.errors import UsageError
from wdsload.transforms.callables import Place
from wdsload.transforms.draws import Bools, Draws
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.steps import Steps

_INTERNAL = ("dimensions", "fewest_dimensions", "is_random")

# call(seed, function, *arguments) gives the function's result, with the global generators seeded.
SeededCall = Callable[..., Any]


class Op:
    """The base of all ops. Subclass one of the kinds below."""

    is_random = True
    # True if it moves pixels in a way that masks, boxes and points cannot follow.
    breaks_annotations = False
    # True if it stands for ToTensor or its like: Pillow images and H x W x C arrays become tensors.
    makes_tensors = False
    # True for ToTensor and ToImage themselves, which take any NumPy array for H x W x C.
    moves_channels = False
    # True if it stands for a conversion to RGB, and so leaves an RGB image as it is.
    needs_rgb = False

    def __call__(self, images: Any) -> Any:
        name = type(self).__name__
        raise UsageError(
            f"{name} describes work for transform() and is not called on images. Pass it to the "
            f'dataset: .transform("jpg", T.{name}(...)).'
        )

    def __repr__(self) -> str:
        names = [name for name in vars(self) if not name.startswith("_") and name not in _INTERNAL]
        return f"{type(self).__name__}({', '.join(f'{n}={vars(self)[n]!r}' for n in names)})"


class GeometricOp(Op, ABC):
    """Crops, resizes, pads or flips. It sees only shapes, so it runs before any decoding."""

    dimensions = 2  # how many of an array's last axes it acts on, unless told which; 0 for any
    fewest_dimensions = 2
    reads_masks = False  # the geometry that it gets has the masks, as they are at that point
    adds_fields: Sequence[str] = ()  # what it puts in `geometry.fields`

    @abstractmethod
    def apply(self, geometry: Geometry, draws: Draws) -> None: ...


class PixelOp(Op, ABC):
    """Changes the values of images. Masks, boxes and points stay as they are."""

    takes_floats = False  # it may follow Normalize

    @abstractmethod
    def draw(self, steps: Steps, draws: Draws) -> None:
        """Adds each row's steps, which may be none."""


class ContainerOp(Op, ABC):
    """Chooses among other ops, of any kind."""

    ops: Sequence[Op]

    @abstractmethod
    def choose(self, draws: Draws) -> Sequence[Bools]:
        """For each of `ops`, the rows that it runs on."""


@dataclass(slots=True)
class Scene:
    """The fields of one sample that are transformed together, as `transform` would return them."""

    images: list[Any]
    masks: list[Any] = field(default_factory=list)
    boxes: list[torch.Tensor] = field(default_factory=list)  # N x 4 floats: XYXY pixels
    points: list[torch.Tensor] = field(default_factory=list)  # ... x 2 or more floats: x, y
    mask_fill: float | None = None


class ForeignOp(Op, ABC):
    """Runs code that is not ours on the decoded values. It may change their size and type."""

    name: str  # in errors and statistics
    place: Place

    @abstractmethod
    def run(self, scene: Scene, seed: int, call: SeededCall) -> None:
        """Replaces the values in `scene` by its results."""


class MediaOp(Op):
    """Chooses what is decoded of a sound or a video, and so comes before all other ops."""
