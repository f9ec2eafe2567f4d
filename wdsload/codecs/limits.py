"""What decoding may do with data that it has no reason to trust."""

import gzip
import io
from dataclasses import astuple, dataclass

from wdsload.arguments import parse_size, whole_number
from wdsload.errors import SampleError, UsageError
from wdsload.format import MAX_MEMBER_SIZE

MAX_PIXELS = 178_956_970  # where Pillow stops too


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


def check_pixels(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise SampleError(
            f"the image declares {width:,} x {height:,} pixels, above the limit of "
            f"{max_pixels:,}. If it really is that large, raise max_pixels."
        )


def too_large(max_size: int) -> SampleError:
    return SampleError(
        f"it inflates to more than {max_size:,} bytes. If it really is that large, raise "
        "max_member_size."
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
    inflated = io.BytesIO()
    with gzip.open(io.BytesIO(data)) as stream:
        while chunk := stream.read(1 << 22):
            inflated.write(chunk)
            if inflated.tell() > limits.max_member_size:
                raise too_large(limits.max_member_size)
    return field[:-3], inflated.getvalue()
