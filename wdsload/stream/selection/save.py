"""save(): stores which samples a dataset keeps, and its joins, as a view."""

import os

import numpy as np

from wdsload.columns.saving import save_view
from wdsload.errors import UsageError
from wdsload.plan.stored_groups import StoredGroups
from wdsload.stream.growth import GROWTH
from wdsload.stream.recipe import Recipe


def save(recipe: Recipe, path: "str | os.PathLike[str]", overwrite: bool) -> None:
    (source,), inner = recipe.leaves, recipe.inner
    is_cut = source.parts and not (
        source.parts.are_stored and source.parts.kept is None and not source.parts.joined
    )
    if source.weights or source.echo > 1 or recipe.filters or is_cut:
        raise UsageError(
            "A view stores fields=, where(), subset() and join(). It cannot store weights, echo(), "
            "parts(), select() or compose(): save the dataset before those, and apply them to the "
            "view. To keep a choice of parts, store their keys, for subset(keys=...)."
        )
    arrays = source.view.arrays | {GROWTH: np.array([source.growth])}
    if inner and inner.grouping and isinstance(groups := inner.groups, StoredGroups):
        arrays = arrays | inner.grouping.to_store(source, groups)  # for this shuffle(buffer=)
    elif source.shuffle or inner or recipe.sample_stages or recipe.batch_stages:
        raise UsageError(
            "A view stores neither shuffle() nor stages, so it would give other samples than this "
            "dataset. Save the dataset before those, and apply them to the view. To store what "
            "the stages make, use wdsload.pack(dataset, path)."
        )
    save_view(source.view, os.fspath(path), arrays, overwrite)
