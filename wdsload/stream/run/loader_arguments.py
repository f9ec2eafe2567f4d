"""Checks what a Loader is given."""

from collections.abc import Iterable
from typing import Any

from wdsload.errors import UnknownArgumentError, UsageError
from wdsload.stream.recipe import Recipe

_MOST_SHARDS_CHECKED = 1000
_IN_PLACE_OF = {
    "shuffle": "Call dataset.shuffle() instead.",
    "sampler": "Ranks are split by themselves; see dataset.shuffle(), subset() and weighted().",
    "batch_sampler": "See dataset.batched(), bucketed() and packed().",
    "pin_memory": 'Pass device="cuda", which pins memory and copies ahead.',
    "persistent_workers": "Leave it out: workers always stay until close().",
    "prefetch_factor": "Leave it out: the loader works ahead by itself.",
    "worker_init_fn": "Leave it out: random generators are seeded for you.",
    "generator": "Pass Dataset(..., seed=) instead.",
    "timeout": 'Pass Dataset(..., storage_options={"timeout": seconds}) instead.',
    "multiprocessing_context": "Call multiprocessing.set_start_method() instead.",
    "in_order": "Leave it out: batches always come in order.",
}


def refuse_arguments(names: Iterable[str]) -> None:
    """Those of torch's DataLoader get a word on what to write instead."""
    for name in names:
        advice = _IN_PLACE_OF.get(name, "help(wdsload.Loader) lists its arguments.")
        raise UnknownArgumentError(f"Loader takes no {name}=. {advice}")


def keys_to_exclude(recipe: Recipe, given: Any) -> frozenset[str]:
    """Of one key, or of lists of them. A key that no sample has would exclude nothing."""
    if not (recipe.counted and all(source.catalog.seekable for source in recipe.leaves)):
        raise UsageError(
            "exclude() needs uncompressed shards with an index, and no select() or compose(). "
            "Otherwise, leave the keys out with select()."
        )
    keys = frozenset(_flat(given))
    if sum(len(source.catalog.shards) for source in recipe.leaves) <= _MOST_SHARDS_CHECKED:
        unknown = set(keys - recipe.excluded)
        for source in recipe.leaves:
            stored = set(source.view.keys() if unknown else ())
            unknown -= stored
            unknown -= {key for key in unknown if source.parts and key.rpartition("#")[0] in stored}
        if unknown:
            raise UsageError(
                f"{len(unknown):,} of the keys are not in the dataset, such as {min(unknown)!r}. "
                "They are text, with no extension, as keys_at() gives them."
            )
    return keys


def _flat(given: Any) -> Iterable[str]:
    if isinstance(given, str):
        return [str(given)]
    if isinstance(given, bytes) or not isinstance(given, Iterable):
        raise UsageError(f"exclude() takes keys, which are text, and got {given!r}.")
    return [key for each in given for key in _flat(each)]
