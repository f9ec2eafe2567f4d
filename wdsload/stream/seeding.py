"""Seeds the global generators that user code may draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(key: int, restore: bool) -> Iterator[None]:
    """With `restore`, the generators are left as they were found: they are the trainer's."""
    if restore:
        states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    # Python and NumPy share an algorithm, and would give the same numbers from the same words.
    random.seed(key)
    np.random.seed([key >> 32, key & 0xFFFFFFFF, 1])
    torch.default_generator.manual_seed(key)
    try:
        yield
    finally:
        if restore:
            random.setstate(states[0])
            np.random.set_state(states[1])
            torch.set_rng_state(states[2])
