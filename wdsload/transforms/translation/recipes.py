"""Goes through a recipe, and follows what type the image would have in torchvision."""

import copy
from collections.abc import Sequence
from typing import Any, Literal

import torch

from wdsload.errors import UsageError
from wdsload.transforms.annotations import SanitizeBoundingBoxes
from wdsload.transforms.containers import Compose
from wdsload.transforms.normalize import Normalize, ToFloats
from wdsload.transforms.op import ContainerOp, ForeignOp, GeometricOp, Op, PixelOp
from wdsload.transforms.translation import kinds
from wdsload.transforms.translation.equals import equal_of
from wdsload.transforms.translation.foreign import Foreign, Form, seems_to_need_pil
from wdsload.transforms.translation.kinds import both, conversions_in, flattened, kind_of, leaves

_LINEAR = both("RandomHorizontalFlip", "RandomVerticalFlip", "CenterCrop", "RandomCrop", "Pad")
_LINEAR |= both("RandomResizedCrop", "Resize", "RandomShortestSize", "RandomResize", "ScaleJitter")
_LINEAR |= {"v2.SanitizeBoundingBoxes"}
_MAKE_ANYTHING = both("Lambda", "FiveCrop", "TenCrop")


def translate(ops: Sequence[object], are_ordinary: bool = True) -> list[Op]:
    """The ops that do what `ops` say. These may be ours, other libraries', or any callables.

    Unless the images `are_ordinary` (uint8, and RGB where a conversion asks for it), the other
    libraries' transforms that depend on that run as they are.
    """
    for op in flattened(ops):
        if not callable(op) or isinstance(op, type):
            raise UsageError(
                f"transform() takes ops and functions, one argument each, not {op!r}. For "
                'example: transform("jpg", T.RandomResizedCrop(224), T.RandomHorizontalFlip()).'
            )
    return _Translator(ops, are_ordinary).translated(ops, ())


class AsTensor(Compose):
    """What is left of ToImage and its like: a field that came as a PIL image becomes a tensor."""

    makes_tensors = True

    def __init__(self, moves_channels: bool) -> None:
        super().__init__([])
        self.moves_channels = moves_channels


class _Translator:
    def __init__(self, recipe: Sequence[Any], are_ordinary: bool) -> None:
        self._recipe = recipe
        self._are_ordinary = are_ordinary
        self._is_tv_image = True  # a tensor would be a tv_tensors.Image, as after ToImage
        self._form: Form | None = None  # until a conversion settles it
        self._values: Literal["bytes", "floats", "unknown"] = "bytes"

    def translated(self, ops: Sequence[Any], after: Sequence[Any]) -> list[Op]:
        """`after` is what follows the container that `ops` are in."""
        transforms = list(flattened(ops))
        done: list[Op] = []
        for number, transform in enumerate(transforms):
            self._add(transform, done, [*transforms[number + 1 :], *after])
        return done

    def _add(self, transform: Any, done: list[Op], after: Sequence[Any]) -> None:
        is_ours = isinstance(transform, Op)
        op = transform if is_ours else equal_of(transform)
        last = done[-1] if done else None
        if kind_of(transform) in (*kinds.FROM_PIL, "v2.ToPureTensor"):
            self._is_tv_image = kind_of(transform) == "v2.ToImage"
        if op and not is_ours and self._differs_on_this_type(transform, op, after):
            op = None
        if self._only_changes_the_form(transform):
            self._form = "pil" if kind_of(transform) in kinds.TO_PIL else "tensor"
            if self._form == "tensor" and self._values == "bytes":
                done.append(AsTensor(kind_of(transform) in kinds.FROM_PIL))
        elif isinstance(last, ToFloats) and last.only_converts and type(op) is Normalize:
            done[-1] = last.then(op)
        elif (
            op
            and isinstance(last, ToFloats)
            and last.only_converts
            and _may_go_first(transform, op)
        ):
            done.insert(-1, op)
        elif op is None or not (is_ours or self._can_run(op)):
            done.append(self._foreign(transform, last, after))
        elif isinstance(op, ContainerOp):
            done.append(self._container(op, after))
        else:
            done.append(op)
            if isinstance(op, Normalize):
                self._form, self._values = "tensor", "floats"

    def _differs_on_this_type(self, transform: Any, op: Op, after: Sequence[Any]) -> bool:
        """Whether `op` equals the transform only on another type than it would get here."""
        coming = next(iter(conversions_in(after)), "")
        is_pil = self._form == "pil" or (self._form is None and coming in kinds.FROM_PIL)
        if getattr(getattr(op, "filter", None), "name", "") == "nearest":
            return not (is_pil and self._are_ordinary)  # ours rounds as Pillow does on 8 bits
        has_fills = isinstance(getattr(transform, "fill", None), dict)
        return has_fills and (is_pil or not self._is_tv_image)  # ours has a tv_tensors.Image's

    def _only_changes_the_form(self, transform: Any) -> bool:
        kind = kind_of(transform)
        if self._values == "unknown":
            return False
        if kind in kinds.TO_PIL:
            return self._values == "bytes" and transform.mode is None
        if kind == "v2.ToDtype":
            return self._values == "bytes" and transform.dtype == torch.uint8 and self._are_ordinary
        return kind in kinds.PIL_TO_BYTES or kind == "v2.ToPureTensor"

    def _can_run(self, op: Op) -> bool:
        if not self._are_ordinary and (op.needs_rgb or isinstance(op, PixelOp)):
            return False
        if isinstance(op, ContainerOp):  # a type that depends on the draw cannot be followed
            return self._values == "bytes" and not conversions_in(op.ops)
        if isinstance(op, SanitizeBoundingBoxes):
            return True
        takes_floats = isinstance(op, Normalize) or (isinstance(op, PixelOp) and op.takes_floats)
        return self._values == "bytes" or (self._values == "floats" and takes_floats)

    def _container(self, container: ContainerOp, after: Sequence[Any]) -> Op:
        other = copy.copy(container)
        children = [self.translated([op], after) for op in container.ops]
        other.ops = [ops[0] if len(ops) == 1 else Compose(ops) for ops in children]
        return other

    def _foreign(self, transform: Any, last: Op | None, after: Sequence[Any]) -> Op:
        inside = conversions_in([transform])
        coming = next(iter(inside or conversions_in(after)), "")
        form = self._form
        if form is None and (
            coming in kinds.FROM_PIL or kind_of(transform).startswith("open_clip")
        ):
            form = "pil"
        elif coming and form is None:
            # A Normalize may follow a function that has its own ToTensor inside.
            form = None if coming in kinds.NORMALIZE else "tensor"

        if self._values == "floats" or isinstance(last, ForeignOp):
            op = Foreign(transform, None)
        elif form:
            op = Foreign(transform, form)
        else:
            needs_pil = any(map(seems_to_need_pil, leaves(self._recipe)))
            op = Foreign(transform, "pil" if needs_pil else "tensor", is_guess=True)

        op.wraps_tensors = self._is_tv_image
        if inside and inside[-1] in kinds.TO_PIL:
            self._form, self._values = "pil", "bytes"
        elif inside:
            stays = inside[-1] in kinds.PIL_TO_BYTES or self._values == "unknown"
            self._form, self._values = "tensor", self._values if stays else "floats"
        elif not all(map(_keeps_the_type, leaves([transform]))):
            # Bytes that are yet to be converted will have stayed bytes.
            stays = self._values == "bytes" and bool(coming) and coming not in kinds.NORMALIZE
            self._values = "bytes" if stays else "unknown"
        return op


def _may_go_first(transform: Any, op: Op) -> bool:
    """Whether it gives the same, but for rounding, before bytes become floats as after."""
    if not isinstance(op, GeometricOp) or kind_of(transform) not in _LINEAR:
        return False
    mode = getattr(transform, "interpolation", "")
    overshoots = getattr(mode, "value", mode) in ("bicubic", 3)
    return not overshoots and not getattr(transform, "fill", 0)


def _keeps_the_type(transform: Any) -> bool:
    kind = kind_of(transform)
    return kind.startswith(("v1.", "v2.", "open_clip.")) and kind not in _MAKE_ANYTHING
