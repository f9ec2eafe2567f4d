"""The ops for `Dataset.transform`, with torchvision's arguments and distributions."""

from wdsload.transforms.annotations import SanitizeBoundingBoxes
from wdsload.transforms.aspect_ratios import ResizeToNearest
from wdsload.transforms.containers import Compose, RandomApply, RandomChoice
from wdsload.transforms.crops import CenterCrop, Pad, RandomCrop, RandomResizedCrop
from wdsload.transforms.erasing import RandomErasing
from wdsload.transforms.flips import RandomHorizontalFlip, RandomVerticalFlip
from wdsload.transforms.media import CenterClip, RandomClip, Resample
from wdsload.transforms.normalize import Normalize
from wdsload.transforms.photometric import (
    ColorJitter,
    GaussianBlur,
    RandomGrayscale,
    RandomSolarize,
)
from wdsload.transforms.policies import RandAugment, TrivialAugmentWide
from wdsload.transforms.resizes import RandomResize, RandomShortestSize, Resize, ScaleJitter
from wdsload.transforms.volumes import RandomForegroundCrop

__all__ = [
    "CenterClip",
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "GaussianBlur",
    "Normalize",
    "Pad",
    "RandAugment",
    "RandomApply",
    "RandomChoice",
    "RandomClip",
    "RandomCrop",
    "RandomErasing",
    "RandomForegroundCrop",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResize",
    "RandomResizedCrop",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resample",
    "Resize",
    "ResizeToNearest",
    "SanitizeBoundingBoxes",
    "ScaleJitter",
    "TrivialAugmentWide",
]
