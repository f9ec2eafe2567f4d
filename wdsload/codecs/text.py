"""Whole numbers, text and JSON."""

import codecs
import json
import operator
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from wdsload.codecs.limits import MAX_DEPTH, Limits, check_depth, too_deep
from wdsload.errors import SampleError


def decode_integer(data: bytes, limits: Limits) -> int:
    number = _whole_number(data)
    if number is None:
        raise SampleError(
            f"its extension stands for one whole number, but it holds {data[:40]!r}. Leave it out "
            "with decode(only=...), or pack it under .txt or .json."
        )
    return number


def decode_integer_or_bytes(data: bytes, limits: Limits) -> int | bytes:
    """A number only if it is spelt as we write one. Other programs put names and codes here."""
    number = _whole_number(data)
    return number if number is not None and data == b"%d" % number else data


def decode_identifier(data: bytes, limits: Limits) -> int | str:
    number = _whole_number(data)
    return decode_text(data, limits) if number is None else number


def _whole_number(data: bytes) -> int | None:
    try:
        return None if b"_" in data else int(data.removeprefix(codecs.BOM_UTF8))
    except ValueError:
        return None


def decode_text(data: bytes, limits: Limits) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise SampleError(
            f"the text is not UTF-8 ({error.reason} at byte {error.start}). Pass decode() a "
            "handler that knows its encoding, or convert it and pack again."
        ) from None


def decode_json(data: bytes, limits: Limits) -> Any:
    try:
        value = json.loads(data)
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise SampleError(f"this is not valid JSON ({error}).") from None
    if len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        check_depth(value)
    return value


def encode_integer(value: Any) -> bytes:
    try:
        number = int(value) if isinstance(value, str) else operator.index(value)
    except (TypeError, ValueError):
        raise ValueError("it takes one whole number. Use .txt, .json or .npy") from None
    if isinstance(value, str) and value.strip() != str(number):
        raise _reads_as_number(value, number)
    return b"%d" % number


def encode_identifier(value: Any) -> bytes:
    if not isinstance(value, str):
        return encode_integer(value)
    data = encode_text(value)
    if (number := _whole_number(data)) is not None:
        raise _reads_as_number(value, number)
    return data


def _reads_as_number(value: str, number: int) -> ValueError:
    return ValueError(
        f"the text {value!r} would be read back as the number {number}. Add .txt to the field's "
        "name to keep it as text, or pass an int"
    )


def encode_text(value: Any) -> bytes:
    if not isinstance(value, str):
        raise ValueError("it takes text. Use .json or .npy")
    return value.encode("utf-8")


def encode_json(value: Any) -> bytes:
    data = None
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(ValueError):
            json.loads(value)
            data = encode_text(value)  # JSON already, which is how webdataset takes text
    data = data or json.dumps(value, default=_plain).encode("utf-8")
    if data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        check_depth(json.loads(data))
    return data


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")
