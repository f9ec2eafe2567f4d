"""For each transform of torchvision that we have too, the op of ours that equals it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from wdsload.errors import UsageError
from wdsload.transforms import crops, flips, photometric, policies, resizes, steps
from wdsload.transforms.annotations import SanitizeBoundingBoxes
from wdsload.transforms.containers import RandomApply, RandomChoice
from wdsload.transforms.erasing import RandomErasing
from wdsload.transforms.geometry import Padding
from wdsload.transforms.normalize import Normalize, ToFloats
from wdsload.transforms.op import Op
from wdsload.transforms.parameters import fill_of, number_in
from wdsload.transforms.photometric import Sometimes
from wdsload.transforms.translation.kinds import kind_of
from wdsload.transforms.translation.open_clip_ops import OPEN_CLIP
from wdsload.transforms.translation.timm_ops import TIMM


def equal_of(transform: Any) -> Op | None:
    """None if there is none, or ours does not take these arguments."""
    library, _, name = kind_of(transform).partition(".")
    tables = {"v1": _TORCHVISION, "v2": _TORCHVISION, "timm": TIMM, "open_clip": OPEN_CLIP}
    make = tables.get(library, {}).get(name)
    try:
        return make(transform) if make else None
    except (UsageError, AttributeError):  # the latter, for other versions of the library
        return None


@dataclass(frozen=True)
class _Like:
    """Our op, with the arguments that their transform keeps under the same names."""

    op: Callable[..., Op]
    arguments: str

    def __call__(self, theirs: Any) -> Op | None:
        arguments = {name: getattr(theirs, name) for name in self.arguments.split()}
        if "antialias" in arguments:
            # These give one result on PIL images, and another on tensors.
            mode = getattr(theirs.interpolation, "value", theirs.interpolation)
            if mode in ("nearest", 0) or not (theirs.antialias or mode == "nearest-exact"):
                return None
        if isinstance(arguments.get("size"), list | tuple) and len(arguments["size"]) == 1:
            arguments["size"] = arguments["size"][0]
        return self.op(**arguments)


def _random_crop(theirs: Any) -> Op:
    padding = theirs.padding
    if padding and kind_of(theirs) == "v2.RandomCrop":  # it keeps left, right, top, bottom
        padding = [padding[side] for side in (0, 2, 1, 3)]
    op = crops.RandomCrop(theirs.size, padding, theirs.pad_if_needed, 0, theirs.padding_mode)
    op.border = _border(theirs)
    return op


def _pad(theirs: Any) -> Op:
    op = crops.Pad(theirs.padding, 0, theirs.padding_mode)
    op.border = _border(theirs)
    return op


def _border(theirs: Any) -> Padding:
    """v2 pads masks with its fill too, and may have a fill for each type."""
    fills = theirs.fill
    if kind_of(theirs).startswith("v1."):
        return Padding(theirs.padding_mode, fill_of(fills))
    if not isinstance(fills, dict):
        fills = {"others": fills}
    by_name = {getattr(kind, "__module__", kind).rpartition(".")[2]: f for kind, f in fills.items()}
    others = by_name.get("others")
    pillow, image, mask = (by_name.get(name, others) or 0 for name in ("Image", "_image", "_mask"))
    if "torch" in by_name or (pillow != image and ("Image" in by_name or "others" in by_name)):
        raise UsageError("Its fill depends on the type that the image has.")
    return Padding(
        theirs.padding_mode, fill_of(image), fill_of(mask)[0] * (len(fill_of(mask)) == 1)
    )


def _sanitize(theirs: Any) -> Op | None:
    if theirs.labels_getter not in ("default", None):
        return None
    labels = None if theirs.labels_getter else ()
    return SanitizeBoundingBoxes(theirs.min_size, theirs.min_area, labels)


def _erasing(theirs: Any) -> Op:
    value = "random" if theirs.value is None else theirs.value
    return RandomErasing(theirs.p, theirs.scale, theirs.ratio, value)


def _to_dtype(theirs: Any) -> Op | None:
    is_float = isinstance(theirs.dtype, torch.dtype) and theirs.dtype.is_floating_point
    return ToFloats(theirs.dtype, getattr(theirs, "scale", True)) if is_float else None


def _auto_augment(theirs: Any) -> Op:
    rules = theirs.policies if kind_of(theirs) == "v1.AutoAugment" else theirs._policies
    return policies.LearnedPolicy(rules, theirs.interpolation, theirs.fill)


_RESAMPLING = "interpolation antialias"
_POLICY = "num_magnitude_bins interpolation fill"

_TORCHVISION: dict[str, Callable[[Any], Op | None]] = {
    "CenterCrop": _Like(crops.CenterCrop, "size"),
    "RandomCrop": _random_crop,
    "RandomResizedCrop": _Like(crops.RandomResizedCrop, f"size scale ratio {_RESAMPLING}"),
    "Resize": _Like(resizes.Resize, f"size max_size {_RESAMPLING}"),
    "RandomShortestSize": _Like(resizes.RandomShortestSize, f"min_size max_size {_RESAMPLING}"),
    "RandomResize": _Like(resizes.RandomResize, f"min_size max_size {_RESAMPLING}"),
    "ScaleJitter": _Like(resizes.ScaleJitter, f"target_size scale_range {_RESAMPLING}"),
    "Pad": _pad,
    "SanitizeBoundingBoxes": _sanitize,
    "RandomHorizontalFlip": _Like(flips.RandomHorizontalFlip, "p"),
    "RandomVerticalFlip": _Like(flips.RandomVerticalFlip, "p"),
    "ColorJitter": _Like(photometric.ColorJitter, "brightness contrast saturation hue"),
    "GaussianBlur": _Like(photometric.GaussianBlur, "kernel_size sigma"),
    "RandomGrayscale": _Like(photometric.RandomGrayscale, "p"),
    "RandomSolarize": _Like(photometric.RandomSolarize, "threshold p"),
    "RandomAdjustSharpness": lambda t: Sometimes(
        steps.sharpness(number_in("factor", t.sharpness_factor, 0)), t.p
    ),
    "RandomAutocontrast": lambda t: Sometimes((steps.AUTOCONTRAST,), t.p),
    "RandomEqualize": lambda t: Sometimes((steps.EQUALIZE,), t.p),
    "RandomInvert": lambda t: Sometimes(steps.solarize(0), t.p),
    "RandomPosterize": lambda t: Sometimes(steps.posterize(t.bits), t.p),
    "RandomErasing": _erasing,
    "RandAugment": _Like(policies.RandAugment, f"num_ops magnitude {_POLICY}"),
    "TrivialAugmentWide": _Like(policies.TrivialAugmentWide, _POLICY),
    "AutoAugment": _auto_augment,
    "RandomApply": _Like(RandomApply, "transforms p"),
    "RandomChoice": _Like(RandomChoice, "transforms p"),
    "ToTensor": lambda _: ToFloats(None, scale=True),
    "ToDtype": _to_dtype,
    "ConvertImageDtype": _to_dtype,
    "Normalize": _Like(Normalize, "mean std"),
}
