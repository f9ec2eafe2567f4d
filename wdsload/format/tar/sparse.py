"""Sparse members, as GNU tar and bsdtar write them. A malformed map raises ValueError."""

from collections.abc import Callable
from typing import NamedTuple

from wdsload.format.tar.header import BLOCK, number, pax_records

_MOST_MAP_BLOCKS = 2048  # 1 MiB, as for any extended header


class SparseMap(NamedTuple):
    size: int  # with the holes filled in
    pieces: list[int] | None  # offset, size, offset, size...; None if they lead the member's data


def gnu_map(
    header: bytes, take: Callable[[int, int], bytes], position: int
) -> tuple[SparseMap, int]:
    """Also the position after the blocks in which the header's map goes on."""
    fields, goes_on = [header[386:482]], header[482]
    while goes_on:
        block = take(position, BLOCK)
        if len(block) < BLOCK or len(fields) > _MOST_MAP_BLOCKS:
            raise ValueError("it is cut short, or over 1 MiB")
        fields.append(block[:504])
        goes_on = block[504]
        position += BLOCK
    text = b"".join(fields)
    pieces = [number(text[start : start + 12]) for start in range(0, len(text), 12)]
    return SparseMap(number(header[483:495]), pieces), position


def pax_map(body: bytes) -> SparseMap:
    records = list(pax_records(body))
    named = dict(records)
    if named.get(b"GNU.sparse.major") == b"1":
        return SparseMap(int(named.get(b"GNU.sparse.realsize", b"")), None)
    if b"GNU.sparse.map" in named:  # version 0.1
        pieces = named[b"GNU.sparse.map"].split(b",")
    else:  # version 0.0
        pieces = [
            v for name, v in records if name in (b"GNU.sparse.offset", b"GNU.sparse.numbytes")
        ]
    return SparseMap(int(named.get(b"GNU.sparse.size", b"")), list(map(int, pieces)))


def fill(layout: SparseMap, stored: bytes) -> bytes:
    """The member's data, with zeros in its holes."""
    pieces, position = layout.pieces, 0
    if pieces is None:
        count, _, rest = stored[: _MOST_MAP_BLOCKS * BLOCK].partition(b"\n")
        lines = rest.split(b"\n", 2 * min(int(count), len(rest)))[:-1]
        if len(lines) != 2 * int(count):
            raise ValueError("it is cut short, or over 1 MiB")
        pieces = list(map(int, lines))
        position = (sum(len(line) + 1 for line in (count, *lines)) + BLOCK - 1) & -BLOCK
    parts: list[bytes] = []
    end = 0
    for offset, size in zip(pieces[::2], pieces[1::2], strict=True):
        if size:
            if size < 0 or offset < end or offset + size > layout.size:
                raise ValueError("its pieces overlap, or lie outside the file")
            parts += (bytes(offset - end), stored[position : position + size])
            position, end = position + size, offset + size
    if position != len(stored) or layout.size < 0:
        raise ValueError("its pieces do not add up")
    return b"".join([*parts, bytes(layout.size - end)])
