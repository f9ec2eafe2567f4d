"""Loading a function that the user names on the command line."""

import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import xxhash

from wdsload.errors import UsageError

_loading = threading.RLock()


def load_function(spec: str) -> Callable[..., Any]:
    """The function that `file.py:name` or `package.module:name` names. A file runs only once."""
    place, _, name = spec.rpartition(":")  # the last colon, since Windows paths have one
    if not place or not name.isidentifier():
        raise UsageError(f"{spec!r} does not name a function. Write it as file.py:function.")
    is_file = place.endswith(".py") or not all(part.isidentifier() for part in place.split("."))
    if is_file and not os.path.isfile(place):
        raise UsageError(f"{place} does not exist. Check the path in {spec!r}.")
    try:
        with _loading:
            module = _run_file(place) if is_file else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        raise UsageError(f"Loading {place} failed with {describe(error)}") from error
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        own = [
            candidate
            for candidate, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        raise UsageError(f"{place} has no function {name!r}. It has: {', '.join(own) or 'none'}.")
    return function


def describe(error: BaseException) -> str:
    """An error from user code on one line, with the place in the outermost file of theirs."""
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
    theirs, line, trace = None, 0, error.__traceback__
    while trace:
        file = trace.tb_frame.f_code.co_filename
        if file == theirs or not (theirs or file.startswith((package, "<"))):
            theirs, line = file, trace.tb_lineno
        trace = trace.tb_next
    place = f" ({os.path.basename(theirs)}, line {line})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"


def _run_file(path: str) -> ModuleType:
    path = os.path.abspath(path)
    folder, name = os.path.dirname(path), os.path.splitext(os.path.basename(path))[0]
    if folder not in sys.path:
        sys.path.append(folder)  # it may import its neighbours, and workers may import it
    # Its own name lets spawned workers unpickle its functions, but must not hide another module.
    taken = name in sys.modules or (name.isidentifier() and importlib.util.find_spec(name))
    if not name.isidentifier() or (taken and _origin(name) != path):
        name = f"_wdsload_user_{xxhash.xxh3_64_hexdigest(os.fsencode(path))}"
    if name not in sys.modules:
        module = ModuleType(name)
        module.__file__ = path
        sys.modules[name] = module
        try:
            with open(path, "rb") as file:  # not imported, which would leave __pycache__ behind
                exec(compile(file.read(), path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _origin(name: str) -> str | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None)
    spec = importlib.util.find_spec(name)
    return spec.origin if spec else None
