"""Seeds the global generators that user code may draw from."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from wdsload.stream.work.own_generator import call_with_own_generator
from wdsload.transforms.op import SeededCall


@contextmanager
def borrowed_generators(seeds_all: bool, needs_global: bool) -> Iterator[SeededCall]:
    """Calls that seed torch's generator, and with `seeds_all` Python's and NumPy's too.

    Afterwards all are as they were found. Beside the main thread, which may be drawing, torch's is
    left alone unless the function `needs_global`.
    """
    generator = torch.default_generator
    is_global = needs_global or threading.current_thread() is threading.main_thread()

    def call(seed: int, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if seeds_all:
            random.seed(seed)
            np.random.seed(seed >> 20 & 0xFFFFFFFF)  # the low bits would give torch's numbers
        if not is_global:
            return call_with_own_generator(seed, function, *args, **kwargs)
        generator.manual_seed(seed)
        return function(*args, **kwargs)

    found = _states() if seeds_all else (None, None, generator.get_state())
    try:
        yield call
    finally:
        if seeds_all:
            random.setstate(found[0])
            np.random.set_state(found[1])
        if is_global:
            generator.set_state(found[2])


class Generators:
    """Global generators of one lane's own, which give the same draws however it is paused."""

    def __init__(self, key: int) -> None:
        # Python and NumPy share an algorithm, and would give the same numbers from the same words.
        self._states: tuple[Any, ...] = (
            random.Random(key).getstate(),
            np.random.RandomState([key >> 32, key & 0xFFFFFFFF, 1]).get_state(),
            torch.Generator().manual_seed(key).get_state(),
        )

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
