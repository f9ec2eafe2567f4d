"""Geometry for `Dataset.transform`, with torchvision's arguments and distributions."""

from wdsload.transforms.crops import CenterCrop, RandomCrop, RandomResizedCrop
from wdsload.transforms.flips import RandomHorizontalFlip, RandomVerticalFlip
from wdsload.transforms.normalize import Normalize
from wdsload.transforms.resizes import RandomShortestSize, Resize

__all__ = [
    "CenterCrop",
    "Normalize",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomShortestSize",
    "RandomVerticalFlip",
    "Resize",
]
