"""The opt-in conversions, applied to one sample at a time."""

from wdsload.packing.convert.conversions import Conversions, convert
from wdsload.packing.convert.image_conversion import ImageOptions
from wdsload.packing.convert.notes import conversion_notes

__all__ = ["Conversions", "ImageOptions", "conversion_notes", "convert"]
