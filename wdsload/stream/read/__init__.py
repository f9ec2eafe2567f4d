"""Readers: from shards to each batch's samples, still encoded."""

from wdsload.stream.read.base import Reader
from wdsload.stream.read.counted import CountedReader
from wdsload.stream.read.uncounted import CyclingReader, OnePassReader
from wdsload.stream.read.varying import VaryingBatchReader
from wdsload.stream.recipe import Recipe


def reader_for(recipe: Recipe) -> Reader:
    """The one place where the kinds of stream part ways."""
    if recipe.makes_batches:
        return VaryingBatchReader(recipe)
    if recipe.counted:
        return CountedReader(recipe)
    return CyclingReader(recipe) if recipe.epoch_size else OnePassReader(recipe)
