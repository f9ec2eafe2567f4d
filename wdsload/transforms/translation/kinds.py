"""Tells what a transform is, by its exact class. A subclass may do anything."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from wdsload.transforms.callables import Place, seeds_torch
from wdsload.transforms.containers import Compose
from wdsload.transforms.op import ContainerOp

_LIBRARIES = {
    "torchvision.transforms.v2.": "v2",
    "torchvision.transforms.": "v1",
    "timm.data.": "timm",
    "open_clip.transform": "open_clip",
    "torch.nn.modules.": "nn",
}


def kind_of(transform: Any) -> str:
    """Such as "v2.Resize" or "timm.RandAugment"; "" for all that is not from those libraries."""
    cls = transform if inspect.isfunction(transform) else type(transform)
    for module, library in _LIBRARIES.items():
        if str(cls.__module__).startswith(module):
            hooks = (getattr(transform, f"_forward{when}_hooks", None) for when in ("", "_pre"))
            return "" if any(hooks) else f"{library}.{cls.__name__}"
    return ""


def both(*names: str) -> set[str]:
    return {f"{library}.{name}" for name in names for library in ("v1", "v2")}


def is_v2(transform: Any) -> bool:
    """Whether it takes masks, boxes and points too, as subclasses of v2.Transform do."""
    bases = type(transform).__mro__
    return any(base.__module__ == "torchvision.transforms.v2._transform" for base in bases)


PIL_TO_BYTES = {*both("PILToTensor"), "v2.ToImage", "timm.MaybePILToTensor"}
FROM_PIL = {*PIL_TO_BYTES, *both("ToTensor"), "timm.MaybeToTensor", "timm.ToTensor"}
FROM_PIL |= {"open_clip.MaybeToTensor"}
TO_PIL = both("ToPILImage")
NORMALIZE = both("Normalize")
CONVERSIONS = {*FROM_PIL, *TO_PIL, *NORMALIZE, *both("ConvertImageDtype"), "v2.ToDtype"}
_RANDOM_CONTAINERS = both("RandomApply", "RandomChoice", "RandomOrder")


def flattened(transforms: Iterable[Any]) -> Iterator[Any]:
    """With each Compose replaced by its contents."""
    for transform in transforms:
        kind = kind_of(transform)
        if type(transform) is Compose:
            yield from flattened(transform.ops)
        elif kind in both("Compose"):
            yield from flattened(transform.transforms)
        elif kind == "nn.Sequential":
            yield from flattened(transform)
        elif kind != "nn.Identity":
            yield transform


def leaves(transforms: Iterable[Any]) -> Iterator[Any]:
    """With every container replaced by all that it may choose."""
    for transform in flattened(transforms):
        if isinstance(transform, ContainerOp):
            yield from leaves(transform.ops)
        elif kind_of(transform) in _RANDOM_CONTAINERS:
            yield from leaves(transform.transforms)
        else:
            yield transform


def conversions_in(transforms: Iterable[Any]) -> list[str]:
    return [kind for kind in map(kind_of, leaves(transforms)) if kind in CONVERSIONS]


def place_of(function: Any) -> Place:
    if _is_torchvisions_own(function):
        return Place.ANY_THREAD
    return Place.CALLER if seeds_torch(function) else Place.AS_THE_USER_SAYS


def _is_torchvisions_own(transform: Any) -> bool:
    """Whether it holds no code of the user's, and draws from torch alone."""
    kind = kind_of(transform)
    if kind in (*both("Compose", "RandomApply"), "v2.RandomChoice", "v2.RandomOrder"):
        return all(map(_is_torchvisions_own, transform.transforms))
    if kind in (*both("Lambda"), *_RANDOM_CONTAINERS) or inspect.isfunction(transform):
        return False
    return kind.startswith(("v1.", "v2.")) and not callable(getattr(transform, "labels_getter", 0))
