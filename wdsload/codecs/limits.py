"""What decoding may do with data that it has no reason to trust.

A small file can claim any size. Each such claim goes through `check_claim` before memory is taken.
"""

import io
from dataclasses import astuple, dataclass
from itertools import chain
from typing import Any

from zlib_ng import gzip_ng, zlib_ng  # far quicker than zlib, above all on runs of zeros

from wdsload.arguments import parse_size, whole_number
from wdsload.codecs.failures import damaged
from wdsload.errors import SampleError, UsageError
from wdsload.format import MAX_MEMBER_SIZE

MAX_PIXELS = 178_956_970  # where Pillow stops too
MAX_DEPTH = 256  # of lists and dicts. Collation recurses, and Python stops at 1,000 calls
MAX_EMPTY_ITEMS = 1 << 20

_CHUNK = 1 << 20
_KEPT_LEAST, _KEPT_MOST = 1 << 25, 1 << 28  # bytes held before a .gz is known to fit the limit
_USUAL_RATIO = 20


@dataclass(frozen=True)
class Limits:
    allow_pickle: bool = False
    max_pixels: int = MAX_PIXELS
    max_member_size: int = MAX_MEMBER_SIZE

    @classmethod
    def checked(cls, allow_pickle: bool, max_pixels: int, max_member_size: int | str) -> "Limits":
        if not isinstance(allow_pickle, bool):  # the text "false" would be true
            raise UsageError(f"allow_pickle must be True or False, not {allow_pickle!r}.")
        pixels = whole_number("max_pixels", max_pixels)
        return cls(allow_pickle, pixels, parse_size("max_member_size", max_member_size))

    @classmethod
    def strictest(cls, several: "list[Limits]") -> "Limits":
        return cls(*map(min, zip(*map(astuple, several), strict=True)))


def check_claim(claimed: int, limit: int, unit: str, option: str | None = None) -> None:
    if claimed > limit:
        remedy = f" If it really is that large, raise {option}." if option else ""
        raise SampleError(f"it declares {claimed:,} {unit}, above the limit of {limit:,}.{remedy}")


def check_pixels(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        check_claim(width * height, max_pixels, f"pixels ({width:,} x {height:,})", "max_pixels")


def check_bytes(size: int, max_member_size: int) -> None:
    check_claim(size, max_member_size, "or more bytes when decoded", "max_member_size")


def check_depth(value: Any) -> None:
    """For values parsed from JSON and its like, in which no list or dict occurs twice."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [item for item in level if type(item) in (list, dict)]
        if not level:
            return
        level = list(chain.from_iterable(x.values() if type(x) is dict else x for x in level))
    raise too_deep()


def too_deep() -> SampleError:
    return SampleError(
        f"its lists and dicts are nested deeper than the limit of {MAX_DEPTH}. Flatten them, or "
        "keep the field as bytes."
    )


class PickleRefusedError(SampleError):
    """Data that can run code was met without allow_pickle."""


def refuse_pickle(what: str) -> SampleError:
    return PickleRefusedError(
        f"{what} can run code when it is loaded, so it was not unpickled. If you trust this "
        "data, pass allow_pickle=True."
    )


def inflate(field: str, data: bytes, limits: Limits) -> tuple[str, bytes]:
    """The name and bytes of a field without its `.gz`, if it has one."""
    if not field.endswith(".gz"):
        return field, data
    # Output far larger than the input is first only counted, so that refusing it costs no memory.
    keep = min(max(_USUAL_RATIO * len(data), _KEPT_LEAST), _KEPT_MOST)
    try:
        inflated = _inflate(data, limits.max_member_size, keep)
        if inflated is None:
            inflated = _inflate(data, limits.max_member_size, limits.max_member_size)
    except (OSError, EOFError, zlib_ng.error) as error:  # type: ignore[misc]
        raise damaged(".gz file", error) from None
    assert inflated is not None
    return field[:-3], inflated


def _inflate(data: bytes, limit: int, keep: int) -> bytes | None:
    """None if the result is within `limit`, but above `keep`."""
    kept, size = io.BytesIO(), 0
    with gzip_ng.open(io.BytesIO(data)) as stream:  # type: ignore[no-untyped-call]
        while chunk := stream.read(_CHUNK):
            size += len(chunk)
            check_bytes(size, limit)
            if size <= keep:
                kept.write(chunk)
            elif not kept.closed:
                kept.close()
                check_bytes(int.from_bytes(data[-4:], "little"), limit)  # gzip ends with its size
    return None if kept.closed else kept.getvalue()
