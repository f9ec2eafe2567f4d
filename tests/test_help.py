"""`help()` explains the arguments of every public name."""

import inspect
import re

import pytest

import wdsload
from wdsload import transforms

# These exist only to be refused, with advice for people who come from another library.
REFUSED = {"handler", "of_dataloader"}


def public_callables():
    named = {name: getattr(wdsload, name) for name in wdsload.__all__}
    named |= {name: getattr(transforms, name) for name in transforms.__all__}
    for kind in wdsload.Dataset, wdsload.Loader, wdsload.MapDataset, wdsload.ShardWriter:
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if method.__module__.startswith("wdsload") and not name.startswith("_"):
                named[method.__qualname__] = method
    del named["transforms"], named["WdsloadError"]
    return named


@pytest.mark.parametrize("name", public_callables())
def test_a_docstring_names_each_argument(name):
    thing = public_callables()[name]
    assert thing.__doc__
    # A name counts as code, or at the head of a row in a list, but not as a word in a sentence.
    text = inspect.getdoc(thing)
    places = re.findall(r"`[^`]+`", text) + re.findall(r"^\w+(?:, \w+)*  ", text, re.MULTILINE)
    explained = set(re.findall(r"\w+", " ".join(places)))
    parameters = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing).parameters
    assert not set(parameters) - explained - REFUSED - {"self"}
