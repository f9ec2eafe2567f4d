"""Whole numbers, text and JSON."""

import json
import operator
from collections.abc import Mapping
from typing import Any


def encode_integer(value: Any) -> bytes:
    try:
        return b"%d" % (int(value) if isinstance(value, str) else operator.index(value))
    except (TypeError, ValueError):
        raise ValueError("it takes one whole number. Use .txt, .json or .npy") from None


def encode_identifier(value: Any) -> bytes:
    return encode_text(value) if isinstance(value, str) else encode_integer(value)


def encode_text(value: Any) -> bytes:
    if not isinstance(value, str):
        raise ValueError("it takes text. Use .json or .npy")
    return value.encode("utf-8")


def encode_json(value: Any) -> bytes:
    if isinstance(value, str):
        try:
            json.loads(value)
            return encode_text(value)  # JSON already, which is how webdataset takes text
        except ValueError:
            pass
    return json.dumps(value, default=_plain).encode("utf-8")


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")
