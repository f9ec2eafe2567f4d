"""The opt-in conversions, applied to one sample at a time."""

from wdsload.packing.convert.conversions import Conversions, convert
from wdsload.packing.convert.image_options import ImageOptions
from wdsload.packing.convert.precheck import prechecked

__all__ = ["Conversions", "ImageOptions", "convert", "prechecked"]
