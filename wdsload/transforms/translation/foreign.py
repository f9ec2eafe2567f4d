"""Runs a callable that we have no equal of, on the type that it expects."""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from wdsload.errors import SampleError, UsageError
from wdsload.kernel import MOST_CHANNELS
from wdsload.transforms.callables import mentions, name_of, takes_rng
from wdsload.transforms.op import ForeignOp, Scene, SeededCall
from wdsload.transforms.translation.kinds import (
    CONVERSIONS,
    FROM_PIL,
    TO_PIL,
    both,
    conversions_in,
    is_v2,
    kind_of,
    leaves,
    place_of,
)

Form = Literal["pil", "tensor"]

_MOVE_NOTHING = CONVERSIONS | both(
    *("ColorJitter", "GaussianBlur", "Grayscale", "RandomGrayscale", "RandomErasing"),
    *("RandomAdjustSharpness", "RandomAutocontrast", "RandomEqualize", "RandomInvert"),
    *("RandomPosterize", "RandomSolarize"),
)
_REFUSE_ANNOTATIONS = both("AutoAugment", "AugMix", "RandAugment", "TrivialAugmentWide")
_TAKE_PIL = {"ToTensor", "PILToTensor", "ToImage", "to_tensor", "pil_to_tensor"}
_MARK = 113  # a level that nobody fills with


class Foreign(ForeignOp):
    """With no `form`, it gets what the op before it gave. A wrong guess is tried the other way."""

    wraps_tensors = False  # a v2 transform gets them as tv_tensors.Image

    def __init__(self, function: Any, form: Form | None, is_guess: bool = False) -> None:
        self.function = function
        self.name = name_of(function)
        self.form = form
        self._is_guess = is_guess
        self._takes_rng = takes_rng(function)
        self.place = place_of(function)
        self.is_random = self._takes_rng or "Rand" in repr(function)
        self.makes_tensors = self.moves_channels = kind_of(function) in FROM_PIL
        inside = list(leaves([function]))
        self._takes_all = is_v2(function) and all(
            is_v2(op) and kind_of(op) not in _REFUSE_ANNOTATIONS for op in inside
        )
        self._needs_tensors = all(map(_needs_tensors, inside))
        self._converts = bool(conversions_in(inside))
        moves_pixels = any(kind_of(op) not in _MOVE_NOTHING for op in inside)
        self.breaks_annotations = moves_pixels and not self._takes_all
        if any(kind_of(op) == "v2.SanitizeBoundingBoxes" for op in inside):
            raise UsageError(
                "This SanitizeBoundingBoxes cannot find the labels among a sample's fields. Use "
                'ours, and name them: T.SanitizeBoundingBoxes(labels="labels.npy").'
            )

    def run(self, scene: Scene, seed: int, call: SeededCall) -> None:
        form, seeded = self.form, functools.partial(self._call, call, seed)
        try:
            self._run(scene, seeded, form)
        except Exception as error:
            if not self._is_guess or not any(map(_is_picture, scene.images)):
                raise
            other: Form = "pil" if form == "tensor" else "tensor"
            try:
                self._run(scene, seeded, other)
            except Exception as second:
                on_tensor, on_pil = (error, second) if form == "tensor" else (second, error)
                raise SampleError(
                    f"{self.name} failed on a uint8 tensor, with {on_tensor!r}, and on a PIL "
                    f"image, with {on_pil!r}."
                ) from error
            self.form = other

    def _run(self, scene: Scene, seeded: Callable[[Any], Any], form: Form | None) -> None:
        arrays = [self._needs_tensors and isinstance(i, np.ndarray) for i in scene.images]
        images = [
            self._from_array(image) if is_array else _as(form, image)
            for image, is_array in zip(scene.images, arrays, strict=True)
        ]
        if self._takes_all and (scene.masks or scene.boxes or scene.points):
            self._run_on_all(scene, images, seeded)
        else:
            if self.wraps_tensors and is_v2(self.function):
                images = list(map(_as_tv_image, images))
            scene.images[:] = [_plain(seeded(image)) for image in images]  # with the same draws
        for number, image in enumerate(scene.images):
            if arrays[number] and not self._converts and isinstance(image, torch.Tensor):
                scene.images[number] = image.numpy()

    def _from_array(self, array: NDArray[Any]) -> torch.Tensor:
        if array.ndim >= 3 and array.shape[-1] <= MOST_CHANNELS < array.shape[-3]:
            raise SampleError(
                f"{self.name} takes channels first, and this array has the shape {array.shape}. "
                "Put v2.ToImage() before it."
            )
        return torch.from_numpy(array.copy())

    def _call(self, call: SeededCall, seed: int, value: Any) -> Any:
        options = {"rng": np.random.default_rng(seed)} if self._takes_rng else {}
        result = call(seed, self.function, value, **options)
        if result is None:
            raise UsageError(f"{self.name} returned None. Return the image.")
        return result

    def _run_on_all(self, scene: Scene, images: list[Any], seeded: Callable[[Any], Any]) -> None:
        types = importlib.import_module("torchvision.tv_tensors")
        first = (images or scene.masks)[0]
        size = first.size[::-1] if isinstance(first, Image.Image) else tuple(first.shape[-2:])
        # One more mask shows where the transform has added pixels, whatever it fills them with.
        marked = [torch.full(size, _MARK, dtype=torch.uint8)] if scene.mask_fill is not None else []
        images, masks, boxes, points = seeded(
            (
                [i if isinstance(i, Image.Image) else types.Image(i) for i in images],
                [types.Mask(mask) for mask in (*scene.masks, *marked)],
                [types.BoundingBoxes(box, format="XYXY", canvas_size=size) for box in scene.boxes],
                [types.KeyPoints(p[..., :2].clone(), canvas_size=size) for p in scene.points],
            )
        )
        masks = list(map(_plain, masks))
        if marked:
            is_new = masks.pop() != _MARK
            masks = [mask.masked_fill(is_new, scene.mask_fill) for mask in masks]
        if any(box.format != types.BoundingBoxFormat.XYXY for box in boxes):
            raise UsageError(
                f"{self.name} changes the format of the boxes, which is XYXY throughout "
                "transform(). Convert them afterwards, with map_dict()."
            )
        scene.images[:], scene.boxes[:] = map(_plain, images), map(_plain, boxes)
        scene.masks[:] = [
            new.numpy() if isinstance(old, np.ndarray) else new
            for old, new in zip(scene.masks, masks, strict=True)
        ]
        scene.points[:] = [
            torch.cat([_plain(new), old[..., 2:]], -1)
            for old, new in zip(scene.points, points, strict=True)
        ]


def _needs_tensors(transform: Any) -> bool:
    """Most of torchvision's transforms fail on a NumPy array, or hand it back unchanged."""
    kind = kind_of(transform)
    takes_arrays = kind in FROM_PIL | TO_PIL | both("Lambda") or inspect.isfunction(transform)
    return kind.startswith(("v1.", "v2.")) and not takes_arrays


def _is_picture(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        channels = len(value) if value.dim() == 3 else 0
        return 0 < channels <= (4 if value.dtype == torch.uint8 else value.dtype == torch.uint16)
    return isinstance(value, Image.Image)


def _as(form: Form | None, value: Any) -> Any:
    if form == "pil" and isinstance(value, torch.Tensor) and _is_picture(value):
        pixels = value.permute(1, 2, 0).numpy()
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if form == "tensor" and isinstance(value, Image.Image):
        return torch.from_numpy(np.atleast_3d(np.array(value))).permute(2, 0, 1)
    return value


def _as_tv_image(value: Any) -> Any:
    is_image = isinstance(value, torch.Tensor) and value.dim() >= 3
    return importlib.import_module("torchvision.tv_tensors").Image(value) if is_image else value


def _plain(value: Any) -> Any:
    """Without torchvision's subclasses of Tensor, which do not survive stacking."""
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    is_subclass = isinstance(value, torch.Tensor) and type(value) is not torch.Tensor
    return value.as_subclass(torch.Tensor) if is_subclass else value


def seems_to_need_pil(function: Any) -> bool:
    """Whether it names something of Pillow's or timm's, or holds a transform such as ToTensor."""
    return mentions(function, _is_a_sign_of_pil)


def _is_a_sign_of_pil(value: Any) -> bool:
    module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
    if str(module).startswith("torchvision."):
        return name_of(value) in _TAKE_PIL
    return str(module).startswith(("PIL.", "timm.data."))
