"""The ops for `Dataset.transform`, with torchvision's arguments and distributions."""

from wdsload.transforms.containers import Compose, RandomApply, RandomChoice
from wdsload.transforms.crops import CenterCrop, RandomCrop, RandomResizedCrop
from wdsload.transforms.flips import RandomHorizontalFlip, RandomVerticalFlip
from wdsload.transforms.normalize import Normalize
from wdsload.transforms.pixels.erasing import RandomErasing
from wdsload.transforms.pixels.photometric import (
    ColorJitter,
    GaussianBlur,
    RandomGrayscale,
    RandomSolarize,
)
from wdsload.transforms.pixels.policies import RandAugment, TrivialAugmentWide
from wdsload.transforms.resizes import RandomShortestSize, Resize

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "GaussianBlur",
    "Normalize",
    "RandAugment",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "TrivialAugmentWide",
]
