"""Samples that Python code hands over, as a key and encoded fields."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from wdsload.codecs.encode import encode_field
from wdsload.errors import UsageError
from wdsload.format import escape_key, unescape_key


def is_metadata(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("__") and name.endswith("__")


def legal_key(name: Any) -> str:
    """Escapes a name. A key that was read from a shard comes back as it is."""
    if not isinstance(name, str | int | np.integer | os.PathLike) or name == "":
        raise UsageError(f"A sample's __key__ must be text or a whole number, not {name!r}.")
    text = os.fsdecode(name).replace(os.sep, "/") if isinstance(name, os.PathLike) else str(name)
    return text if escape_key(unescape_key(text)) == text else escape_key(text)


def encode_sample(sample: Mapping[str, Any]) -> dict[str, bytes]:
    fields = {}
    for name, value in sample.items():
        if not isinstance(name, str):
            raise UsageError(f"A field's name must be text, such as 'jpg', not {name!r}.")
        if not is_metadata(name):
            fields[name] = encode_field(name, value)
    if not fields:
        raise UsageError(f"The sample {sample.get('__key__', '')!r} has no fields.")
    return fields
