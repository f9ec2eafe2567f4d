"""Calls a user's function so that its draws from torch are the sample's own."""

import threading
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from wdsload.transforms.randomness.own_generator import OwnGenerator
from wdsload.transforms.randomness.tracing import Trace, generators_named, shared_states, traced

_TRACED_AT_FIRST = 4  # calls
_TRACED_AT_MOST = 64  # a trainer that draws all the time would keep an innocent stage traced
_CHECKED_AT_FIRST = 64
_CHECKED_LATER = 97  # one call in so many

_push_mode = torch._C._push_on_torch_function_stack
_pop_mode = torch._C._pop_torch_function_stack

_REMEDY = "Pass num_workers=N or threads=0 to the Loader, where that generator is seeded"


class SeededCalls:
    """The calls of one stage. Each draws what it would after `torch.manual_seed(seed)`."""

    def __init__(self, stage: str) -> None:
        self._calls = 0
        self._traces = 0
        self._suspected = False
        self._sets_torch_seed = False
        self._warnings = [stage]  # popping it is atomic, so that one thread warns

    def __call__(self, seed: int, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == threading.main_thread().ident:
            # The trainer's thread, or a worker's: nothing else draws meanwhile.
            generator = torch.default_generator
            state = generator.get_state()
            generator.manual_seed(seed)
            try:
                return function(*args, **kwargs)
            finally:
                generator.set_state(state)
        if self._sets_torch_seed:
            return function(*args, **kwargs)
        calls, mode = self._calls, OwnGenerator(seed)
        _push_mode(mode)  # `with mode` costs more than a small function
        try:
            if self._suspected or calls < _CHECKED_AT_FIRST or not calls % _CHECKED_LATER:
                return self._watched(mode, partial(function, *args, **kwargs))
            self._calls = calls + 1
            return function(*args, **kwargs)
        finally:
            _pop_mode()

    def _watched(self, mode: OwnGenerator, call: Callable[[], Any]) -> Any:
        def leave_torch_alone() -> None:
            # It seeds in order to draw the same twice, which a generator of its own would undo.
            self._sets_torch_seed, mode.generator = True, torch.default_generator

        before, seed = shared_states(), torch.initial_seed()
        trace: Trace = {}
        if self._suspected or self._calls < _TRACED_AT_FIRST:
            self._traces += 1
            with traced(leave_torch_alone) as trace:
                result = call()
        else:
            result = call()
        self._calls += 1
        moved = [name for name, state in shared_states().items() if state != before[name]]
        if self._sets_torch_seed:
            self._warn(
                "seeds torch's global generator, which all threads and the trainer share, so its "
                f"draws get mixed up with theirs. {_REMEDY} for each sample."
            )
        elif moved and (used := sorted(generators_named(trace).intersection(moved))):
            self._warn(
                f"draws from {' and '.join(used)}, which all threads share, so its results are "
                "not reproducible, differ after a resume, and may be the same on every rank. "
                f"{_REMEDY}; or draw from torch; or, in map(), take an `rng` argument."
            )
        suspicious = self._suspected or bool(moved) or seed != torch.initial_seed()
        self._suspected = suspicious and self._traces < _TRACED_AT_MOST and bool(self._warnings)
        return result

    def _warn(self, problem: str) -> None:
        if not threading.current_thread().name.startswith("wdsload-stage"):
            return  # threads=0, in a thread of the user's
        try:
            stage = self._warnings.pop()
        except IndexError:
            return
        warnings.warn(f"{stage} {problem}", stacklevel=1)
