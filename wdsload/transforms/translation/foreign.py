"""Runs a callable that we have no equal of, on the type that it expects."""

import functools
import importlib
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image

from wdsload.errors import SampleError, UsageError
from wdsload.transforms.callables import name_of, takes_rng
from wdsload.transforms.op import Draws, ForeignOp, Scene
from wdsload.transforms.randomness import SeededCalls
from wdsload.transforms.randomness.tracing import values_named
from wdsload.transforms.translation.kinds import (
    CONVERSIONS,
    both,
    is_v2,
    kind_of,
    leaves,
)

Form = Literal["pil", "tensor"]

_MOVE_NOTHING = CONVERSIONS | both(
    *("ColorJitter", "GaussianBlur", "Grayscale", "RandomGrayscale", "RandomErasing"),
    *("RandomAdjustSharpness", "RandomAutocontrast", "RandomEqualize", "RandomInvert"),
    *("RandomPosterize", "RandomSolarize"),
)
_REFUSE_ANNOTATIONS = both("AutoAugment", "AugMix", "RandAugment", "TrivialAugmentWide")
_TAKE_PIL = {"ToTensor", "PILToTensor", "ToImage", "to_tensor", "pil_to_tensor"}
_DEEPEST = 5  # of the objects inside a callable that are searched for a sign of PIL


class Foreign(ForeignOp):
    """With no `form`, it gets what the op before it gave. A wrong guess is tried the other way."""

    def __init__(self, function: Any, form: Form | None, is_guess: bool = False) -> None:
        self.function = function
        self.name = name_of(function)
        self.form = form
        self._is_guess = is_guess
        self._takes_rng = takes_rng(function)
        self._calls = SeededCalls(f"{self.name} in transform()")
        inside = list(leaves([function]))
        self._takes_all = is_v2(function) and all(
            is_v2(op) and kind_of(op) not in _REFUSE_ANNOTATIONS for op in inside
        )
        moves_pixels = any(kind_of(op) not in _MOVE_NOTHING for op in inside)
        self.breaks_annotations = moves_pixels and not self._takes_all
        if any(kind_of(op) == "v2.SanitizeBoundingBoxes" for op in inside):
            raise UsageError(
                "This SanitizeBoundingBoxes cannot find the labels among a sample's fields. Use "
                'ours, and name them: T.SanitizeBoundingBoxes(labels="labels.npy").'
            )

    def run(self, scene: Scene, draws: Draws) -> None:
        seed, form = draws.seed(), self.form
        try:
            self._run(scene, seed, form)
        except Exception as error:
            if not self._is_guess or not any(map(_is_picture, scene.images)):
                raise
            other: Form = "pil" if form == "tensor" else "tensor"
            try:
                self._run(scene, seed, other)
            except Exception as second:
                on_tensor, on_pil = (error, second) if form == "tensor" else (second, error)
                raise SampleError(
                    f"{self.name} failed on a uint8 tensor, with {on_tensor!r}, and on a PIL "
                    f"image, with {on_pil!r}."
                ) from error
            self.form = other

    def _run(self, scene: Scene, seed: int, form: Form | None) -> None:
        images = [_as(form, image) for image in scene.images]
        if self._takes_all and (scene.masks or scene.boxes or scene.points):
            self._run_on_all(scene, images, seed)
        else:  # one seed gives each image the same draws
            scene.images[:] = [_plain(self._call(seed, image)) for image in images]

    def _call(self, seed: int, value: Any) -> Any:
        options = {"rng": np.random.default_rng(seed)} if self._takes_rng else {}
        result = self._calls(seed, self.function, value, **options)
        if result is None:
            raise UsageError(f"{self.name} returned None. Return the image.")
        return result

    def _run_on_all(self, scene: Scene, images: list[Any], seed: int) -> None:
        types = importlib.import_module("torchvision.tv_tensors")
        first = (images or scene.masks)[0]
        size = first.size[::-1] if isinstance(first, Image.Image) else tuple(first.shape[-2:])
        images, masks, boxes, points = self._call(
            seed,
            (
                [
                    image if isinstance(image, Image.Image) else types.Image(image)
                    for image in images
                ],
                [types.Mask(mask) for mask in scene.masks],
                [types.BoundingBoxes(box, format="XYXY", canvas_size=size) for box in scene.boxes],
                [types.KeyPoints(p[..., :2].clone(), canvas_size=size) for p in scene.points],
            ),
        )
        if any(box.format != types.BoundingBoxFormat.XYXY for box in boxes):
            raise UsageError(
                f"{self.name} changes the format of the boxes, which is XYXY throughout "
                "transform(). Convert them afterwards, with map_dict()."
            )
        scene.images[:], scene.boxes[:] = map(_plain, images), map(_plain, boxes)
        scene.masks[:] = [
            _plain(new).numpy() if isinstance(old, np.ndarray) else _plain(new)
            for old, new in zip(scene.masks, masks, strict=True)
        ]
        scene.points[:] = [
            torch.cat([_plain(new), old[..., 2:]], -1)
            for old, new in zip(scene.points, points, strict=True)
        ]


def _is_picture(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.dtype == torch.uint8 and value.dim() == 3 and value.shape[0] <= 4
    return isinstance(value, Image.Image)


def _as(form: Form | None, value: Any) -> Any:
    if form == "pil" and isinstance(value, torch.Tensor) and _is_picture(value):
        pixels = value.permute(1, 2, 0).numpy()
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if form == "tensor" and isinstance(value, Image.Image):
        return torch.from_numpy(np.atleast_3d(np.array(value))).permute(2, 0, 1)
    return value


def _plain(value: Any) -> Any:
    """Without torchvision's subclasses of Tensor, which do not survive stacking."""
    is_subclass = isinstance(value, torch.Tensor) and type(value) is not torch.Tensor
    return value.as_subclass(torch.Tensor) if is_subclass else value


def seems_to_need_pil(function: Any) -> bool:
    """Whether it names something of Pillow's or timm's, or holds a transform such as ToTensor."""
    found, seen = [function], set()
    for _ in range(_DEEPEST):
        found = [value for value in found if id(value) not in seen]
        seen |= set(map(id, found))
        if any(map(_is_a_sign_of_pil, found)):
            return True
        found = [part for value in found for part in _parts(value)]
    return False


def _is_a_sign_of_pil(value: Any) -> bool:
    module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
    if str(module).startswith("torchvision."):
        return name_of(value) in _TAKE_PIL
    return str(module).startswith(("PIL.", "timm.data."))


def _named_in(code: CodeType, names: dict[str, Any]) -> Iterator[Any]:
    yield from values_named(code, names)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _named_in(inner, names)


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        yield from filter(callable, value[:100])
    elif isinstance(value, functools.partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif inspect.isfunction(value):
        if not str(value.__module__).startswith(("torch", "numpy", "wdsload")):
            yield from _named_in(value.__code__, value.__globals__)
            yield from inspect.getclosurevars(value).nonlocals.values()
    elif callable(value) and not isinstance(value, type):
        is_module = isinstance(value, torch.nn.Module)
        yield from value.children() if is_module else ()
        yield getattr(type(value), "forward" if is_module else "__call__", None)
        yield from getattr(value, "__dict__", {}).values()
