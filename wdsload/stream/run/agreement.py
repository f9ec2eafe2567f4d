"""Checks that the ranks of a process group read the same data, with one seed, in the same epoch.

The first rank to come leaves its values in the group's store, and the others compare theirs. Nobody
waits, so nothing can hang.
"""

import json
import os
import sys
from collections import Counter
from collections.abc import Mapping
from types import FrameType
from typing import Any

import torch.distributed as dist
from torch.utils.data import get_worker_info
from xxhash import xxh3_64_hexdigest

from wdsload.errors import UsageError
from wdsload.plan.epoch import Position
from wdsload.stream.recipe import Recipe
from wdsload.stream.state import differences, facts_of

_FRAMES = 3
_PACKAGE = __name__.partition(".")[0]
_made = Counter[str]()


def name_by_caller() -> str:
    """The same on every rank for objects that the same lines make, whatever else one rank makes."""
    places: list[tuple[str, int]] = []
    frame: FrameType | None = sys._getframe(1)
    while frame and len(places) < _FRAMES:
        if frame.f_globals.get("__name__", "").partition(".")[0] != _PACKAGE:
            places.append((frame.f_code.co_name, frame.f_lineno))
            if frame.f_code.co_name == "<module>":  # what started the program may differ
                break
        frame = frame.f_back
    site = xxh3_64_hexdigest(repr(places).encode())
    _made[site] += 1
    return f"{site}/{_made[site]}"


def check_recipe(recipe: Recipe, name: str) -> None:
    if _has_peers(recipe):
        remedy = "Give every rank the same data, filters and seed; do not add the rank to the seed."
        _compare(recipe, name, facts_of(recipe), remedy)


def check_position(recipe: Recipe, name: str, position: Position) -> None:
    if _has_peers(recipe):
        # Ranks that are not in step each have a position of their own.
        step = position.steps if position.legs[-1].layout.even else None
        remedy = "Call set_epoch() and load_state_dict() alike on every rank."
        _compare(recipe, name, {"the epoch": position.epoch, "the step": step}, remedy)


def _has_peers(recipe: Recipe) -> bool:
    if not (dist.is_available() and dist.is_initialized()) or get_worker_info():
        return False
    if recipe.group is not None:
        return recipe.world_size != 1
    own = dist.get_rank(), dist.get_world_size()
    return own[1] > 1 and (recipe.rank is None or (recipe.rank, recipe.world_size) == own)


def _compare(recipe: Recipe, name: str, values: Mapping[str, Any], remedy: str) -> None:
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")  # torchrun keeps its store
    key = f"wdsload/{attempt}/{dist.get_world_size()}/{recipe.group}/{name}"
    own = json.dumps([dist.get_rank(), values])
    try:
        store: Any = dist.distributed_c10d._get_default_store()
        rank, theirs = json.loads(store.compare_set(key, "", own))
    except (RuntimeError, ValueError):  # the rank that held the store has ended
        return
    if found := differences(theirs, json.loads(own)[1], f"is {{}} on rank {rank} and {{}} here"):
        raise UsageError(
            f"The ranks disagree, so some samples would come twice and others never: {found}. "
            f"{remedy}"
        )
