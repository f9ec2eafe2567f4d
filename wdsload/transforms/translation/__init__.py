"""Turns torchvision's and timm's transforms into our ops, and wraps all other callables.

Neither library is imported: their classes are known by module and name.
"""

from wdsload.transforms.translation.recipes import translate

__all__ = ["translate"]
