"""Turns the transforms of torchvision, timm and open_clip into our ops, and wraps all others.

None of these is imported: their classes are known by module and name.
"""

from wdsload.transforms.translation.recipes import translate

__all__ = ["translate"]
