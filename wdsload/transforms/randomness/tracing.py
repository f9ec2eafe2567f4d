"""Finds out whether a call uses a generator that all threads share.

That the generator moved during a call proves nothing, since any thread may have moved it. So the
call is traced, and the code that it ran must also name one of that generator's methods.
"""

import dis
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import isroutine
from types import CodeType, FrameType, ModuleType
from typing import Any

import numpy as np
import torch

PYTHON, NUMPY = "Python's `random`", "`np.random`"

_OWNERS = {
    id(random.getstate.__self__): PYTHON,  # type: ignore[attr-defined]
    id(np.random.get_state.__self__): NUMPY,  # type: ignore[attr-defined]
}
_USUAL_IMPORTS = {"random": random, "np": np, "numpy": np}  # for those inside a function
_SETTING_TORCH = {"manual_seed", "seed", "set_rng_state"}

Trace = dict[CodeType, dict[str, Any]]  # the code that ran, with its globals


def shared_states() -> dict[str, object]:
    numpy: Any = np.random.get_state(legacy=False)["state"]
    return {PYTHON: random.getstate(), NUMPY: [np.asarray(n).tobytes() for n in numpy.values()]}


@contextmanager
def traced(on_torch_seeded: Callable[[], None]) -> Iterator[Trace]:
    trace: Trace = {}

    def see(frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            trace[frame.f_code] = frame.f_globals
            if frame.f_globals is vars(torch.random) and frame.f_code.co_name in _SETTING_TORCH:
                on_torch_seeded()

    if sys.getprofile():  # the user's profiler has the hook
        yield trace
        return
    sys.setprofile(see)
    try:
        yield trace
    finally:
        sys.setprofile(None)


def generators_named(trace: Trace) -> set[str]:
    owners = (
        _OWNERS.get(id(getattr(value, "__self__", None)))
        for code, names in trace.items()
        if code.co_name != "<module>"
        for value in values_named(code, names)
        if isroutine(value)
    )
    return {owner for owner in owners if owner}


def values_named(code: CodeType, names: dict[str, Any]) -> Iterator[Any]:
    """The globals that `code` loads, and the attributes that it loads from modules."""
    value = None
    for instruction in dis.get_instructions(code):
        kind, name = instruction.opname, instruction.argval
        if kind in ("LOAD_ATTR", "LOAD_METHOD"):
            value = vars(value).get(name) if isinstance(value, ModuleType) else None
        elif kind == "LOAD_GLOBAL":
            value = names.get(name)
        elif kind != "EXTENDED_ARG":
            is_local = kind.startswith(("LOAD_FAST", "LOAD_DEREF"))
            value = _USUAL_IMPORTS.get(name) if is_local else None
        if value is not None:
            yield value
