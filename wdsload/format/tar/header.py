"""The fields of a tar header. Malformed ones raise ValueError."""

import re
from collections.abc import Iterator
from functools import lru_cache
from zlib import adler32

BLOCK = 512
ONLY_TIMES = re.compile(rb"(?:\d+ [amc]time=[\d.]+\n)+")  # webdataset's, before every member
_OCTAL = re.compile(rb" *([0-7]*) *(?:\0|\Z)")
_PAX_RECORD = re.compile(rb"(\d{1,9}) ([^=]+)=")
_ADLER_MODULUS = 65521


def number(field: bytes) -> int:
    if field[-1:] == b"\0" and (digits := field[:-1]).isdigit():  # the usual form
        return int(digits, 8)
    if field[:1] == b"\x80":
        return int.from_bytes(field[1:], "big")
    if match := _OCTAL.match(field):
        return int(match[1] or b"0", 8)
    raise ValueError(f"{field!r} is not a number")


def checksum_matches(header: bytes) -> bool:
    field = header[148:156]
    # The low half of Adler-32 is the sum of the bytes, and far quicker to get than sum().
    if adler32(header, 0) & 0xFFFF == _expected_sum(field):
        return True
    # Some old tars add the bytes up as signed.
    return (sum(memoryview(header).cast("b")) % _ADLER_MODULUS) == _expected_sum(field)


@lru_cache(maxsize=8192)
def _expected_sum(field: bytes) -> int:
    """The stated checksum counts its own field as spaces; this counts it as it stands."""
    try:
        stated = number(field)
    except ValueError:
        return -1
    return (stated - 8 * ord(" ") + sum(field)) % _ADLER_MODULUS if stated else -1


def pax_records(body: bytes) -> Iterator[tuple[bytes, bytes]]:
    position = 0
    while position < len(body) and body[position]:
        match = _PAX_RECORD.match(body, position)
        stop = position + int(match[1]) if match else 0
        if not match or stop <= match.end() or body[stop - 1 : stop] != b"\n":
            raise ValueError("a PAX record is malformed")
        yield match[2], body[match.end() : stop - 1]
        position = stop
