"""Seeds the global generators that user code may draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import torch

# Whose the global generators are: ours, the trainer's (to be put back), or not to be touched.
Seeding = Literal["own", "borrow", "leave"]


@contextmanager
def seeded(key: int, restore: bool) -> Iterator[None]:
    """With `restore`, the generators are left as they were found."""
    found = _states() if restore else None
    # Python and NumPy share an algorithm, and would give the same numbers from the same words.
    random.seed(key)
    np.random.seed([key >> 32, key & 0xFFFFFFFF, 1])
    torch.default_generator.manual_seed(key)
    try:
        yield
    finally:
        if found:
            _set_states(found)


class Generators:
    """Global generators of one lane's own, which give the same draws however it is paused."""

    def __init__(self, key: int) -> None:
        with seeded(key, restore=True):
            self._states = _states()

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()

    def _swap(self) -> None:
        waiting, self._states = self._states, _states()
        _set_states(waiting)


def _states() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def _set_states(states: tuple[Any, ...]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])
    torch.set_rng_state(states[2])
