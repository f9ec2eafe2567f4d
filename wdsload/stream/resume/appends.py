"""A state from before an append: its epoch ends on the shards that there were."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from wdsload.columns.selection import ListedSelection, starts_of
from wdsload.format import Catalog
from wdsload.plan.weighted import Weights
from wdsload.stream.recipe import Recipe
from wdsload.stream.source import Source
from wdsload.stream.state import data_fact


def before_append(recipe: Recipe, saved: Mapping[str, Any]) -> Recipe:
    """With each source that has grown cut back to what the state knows. Else `recipe` itself."""
    mix, known = saved.get("mix"), defaultdict(set)
    records = [saved["dataset"]]
    if mix:
        active = {cursor[0] for cursor in mix["cursors"]}
        records = [record["facts"] for record in mix["sources"] if record["id"] in active]
    for facts in records:
        if isinstance(facts.get("shards"), int):
            known[facts["shards"]].add(facts["data"])

    def is_known(catalog: Catalog) -> bool:
        return data_fact(catalog, catalog.measure is None) in known.get(len(catalog.shards), ())

    def cut_back(source: Source) -> Source:
        if not source.catalog.seekable or is_known(source.catalog):
            return source
        shorter = (count for count in known if count < len(source.catalog.shards))
        # An append ends the fact that all the shards were shuffled together.
        catalogs = (_first_shards(source.catalog, n, s) for n in shorter for s in (True, False))
        catalog = next(filter(is_known, catalogs), None)
        return _with_catalog(source, catalog) if catalog else source

    return recipe.with_each_source(cut_back)


def with_old_sources(recipe: Recipe, old: Recipe) -> Recipe:
    """A mix in which each grown source is a new one, beside its old form with a weight of 0."""
    mix = recipe.inner or recipe
    assert mix.mix
    pairs = zip((old.inner or old).sources, mix.sources, strict=True)
    replaced = [replace(before, weight=0.0) for before, now in pairs if before is not now]
    unused = (*mix.mix.unused, *enumerate(replaced, len(mix.sources) + len(mix.mix.unused)))
    mix = replace(mix, mix=replace(mix.mix, unused=unused))
    return recipe.with_inner(mix) if recipe.inner else mix


def _first_shards(catalog: Catalog, count: int, shuffled: bool) -> Catalog:
    assert catalog.counts is not None
    return replace(
        catalog,
        shards=catalog.shards[:count],
        counts=catalog.counts[:count],
        sizes=catalog.sizes[:count],
        identities=catalog.identities[:count],
        shuffled=shuffled,
    )


def _with_catalog(source: Source, catalog: Catalog) -> Source:
    samples, kept = int(source.view.selection.starts[len(catalog.shards)]), source.view.kept
    if kept is not None:
        kept = ListedSelection(starts_of(catalog), kept.take(np.arange(samples)))
    view = replace(source.view, catalog=catalog, kept=kept, arrays={})
    old = replace(source, view=view, parts=source.parts and source.parts.of_first(samples))
    first = np.arange(old.count)
    weights = source.weights and source.weights.narrowed(first)
    if weights and weights.classes is not None:  # balanced() had other counts then
        are_drawn = weights.values > 0
        totals = np.bincount(weights.classes, are_drawn).clip(1)
        weights = Weights(are_drawn / totals[weights.classes], weights.classes)
    return replace(old, weights=weights, measure=source.measure and source.measure.narrowed(first))
