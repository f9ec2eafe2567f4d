"""save(): stores which samples a dataset keeps, and its joins, as a view."""

import os

import numpy as np

from wdsload.columns.saving import save_view
from wdsload.errors import UsageError
from wdsload.stream.growth import GROWTH
from wdsload.stream.recipe import Recipe


def save(recipe: Recipe, path: "str | os.PathLike[str]", overwrite: bool) -> None:
    (source,) = recipe.sources
    if source.weights or source.echo > 1 or recipe.filters:
        raise UsageError(
            "A view stores fields=, where(), subset() and join(). It cannot store weights, echo(), "
            "select() or compose(): save the dataset before those, and apply them to the view."
        )
    arrays = source.view.arrays | {GROWTH: np.array([source.growth])}
    if source.grouping and source.groups:  # whose counts depend on shuffle(buffer=)
        arrays = arrays | source.grouping.to_store(source.view, source.groups)
    elif source.shuffle or recipe.sample_stages or recipe.batch_stages:
        raise UsageError(
            "A view stores neither shuffle() nor stages, so it would give other samples than this "
            "dataset. Save the dataset before those, and apply them to the view. To store what "
            "the stages make, use wdsload.pack(dataset, path)."
        )
    save_view(source.view, os.fspath(path), arrays, overwrite)
