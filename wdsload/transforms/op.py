"""The kinds of op that `transform` takes, and the random numbers that they draw from.

An op holds only its arguments, so threads can share it. For each sample, `transform` first asks
the containers which ops run. It then goes through those in order: neighbouring geometric ops
merge into one crop and resize, which the decoder carries out, and the other kinds work on the
pixels that result.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from wdsload.errors import UsageError
from wdsload.transforms.geometry import Geometry

_INTERNAL = ("dimensions", "fewest_dimensions", "original")


class Draws:
    """One sample's random numbers. Far cheaper to seed than NumPy's or Python's generators."""

    __slots__ = ("_count", "_name")

    def __init__(self, name: bytes) -> None:
        self._name = name
        self._count = 0

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        self._count = count = self._count + 1
        return low + (high - low) * (xxh3_64_intdigest(self._name, count) >> 11) * 2.0**-53

    def below(self, limit: int) -> int:
        self._count = count = self._count + 1
        return xxh3_64_intdigest(self._name, count) % limit

    def seed(self) -> int:
        """A seed for another generator."""
        return self.below(1 << 63)


class Op:
    """The base of all ops. Subclass one of the kinds below.

    They are no ABCs, since `isinstance` on those is slow, and is called for each op of each sample.
    """

    # True if it moves pixels in a way that masks, boxes and points cannot follow.
    breaks_annotations = False
    # True if it stands for ToTensor or its like: Pillow images and H x W x C arrays become tensors.
    makes_tensors = False

    def __call__(self, images: Any) -> Any:
        name = type(self).__name__
        raise UsageError(
            f"{name} describes work for transform() and is not called on images. Pass it to the "
            f'dataset: .transform("jpg", T.{name}(...)).'
        )

    def __repr__(self) -> str:
        names = [name for name in vars(self) if not name.startswith("_") and name not in _INTERNAL]
        return f"{type(self).__name__}({', '.join(f'{n}={vars(self)[n]!r}' for n in names)})"


class GeometricOp(Op):
    """Crops, resizes, pads or flips. It sees only a shape, so it runs before any decoding."""

    dimensions = 2  # how many of an array's last axes it acts on, unless told which; 0 for any
    fewest_dimensions = 2
    reads_masks = False  # the geometry that it gets has the masks, as they are at that point
    adds_fields: Sequence[str] = ()  # what it puts in `geometry.fields`

    @abstractmethod
    def apply(self, geometry: Geometry, draws: Draws) -> None: ...


class PixelStep(ABC):
    """What a PixelOp has drawn. It runs on each image of the sample, and each frame of a clip."""

    @abstractmethod
    def __call__(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Takes contiguous H x W x C uint8, and may change it in place. H and W must stay."""

    def on_floats(self, image: torch.Tensor) -> None:
        """Changes a C x H x W tensor in place, on any device. Only if the op `takes_floats`."""
        raise NotImplementedError

    def followed_by(self, other: "PixelStep") -> "PixelStep | None":
        """One step that does the work of both, if there is a faster way than one by one."""
        return None


class PixelOp(Op):
    """Changes the values of images. Masks, boxes and points stay as they are."""

    takes_floats = False  # it may follow Normalize
    original: "ForeignOp | None" = None  # what it was translated from, for other types than uint8

    @abstractmethod
    def draw(self, draws: Draws, height: int, width: int) -> Sequence[PixelStep]:
        """The steps for one sample, which may be none."""


class ContainerOp(Op):
    """Chooses among other ops, of any kind."""

    ops: Sequence[Op]  # all that it may choose
    is_random = True  # False if it always chooses `ops`

    @abstractmethod
    def choose(self, draws: Draws) -> Sequence[Op]:
        """The ops that run on one sample, in order."""


@dataclass(slots=True)
class Scene:
    """The fields of one sample that are transformed together, as `transform` would return them."""

    images: list[Any]
    masks: list[Any] = field(default_factory=list)
    boxes: list[torch.Tensor] = field(default_factory=list)  # N x 4 floats: XYXY pixels
    points: list[torch.Tensor] = field(default_factory=list)  # ... x 2 or more floats: x, y


class ForeignOp(Op):
    """Runs code that is not ours on the decoded values. It may change their size and type."""

    name: str  # in errors and statistics

    @abstractmethod
    def run(self, scene: Scene, draws: Draws) -> None:
        """Replaces the values in `scene` by its results."""


class MediaOp(Op):
    """Chooses what is decoded of a sound or a video, and so comes before all other ops."""
