"""Whether a media file is as long as it says. The decoders play a cut one without complaint."""

import math
import re
import struct
from contextlib import suppress
from typing import Literal

from wdsload.codecs.failures import damaged

_UNKNOWN_SIZE = 0x7F000000  # a program that writes to a pipe puts this or more for a size
_OGG_PAGE = 27 + 255 + 255 * 255  # the longest


def check_complete(data: bytes) -> None:
    declared = 0
    with suppress(IndexError, struct.error):  # no header at all, which the decoder reports
        declared = _declared_size(data)
    if declared > len(data):
        raise damaged("file", f"it is truncated: {len(data):,} of at least {declared:,} bytes")


def _declared_size(data: bytes) -> int:
    magic = data[:4]
    if magic == b"RIFF":
        return _chunk_end(data, (b"data", b"LIST"), "little")
    if magic in (b"FORM", b"RIFX"):
        return _chunk_end(data, (b"SSND", b"data"), "big")
    if magic == b"RF64":
        return int(struct.unpack_from("<Q", data, 20)[0]) + 8
    if magic == b"NIST" and b"shorten" not in data[:1024]:
        sizes = re.findall(rb"(?:sample_count|sample_n_bytes|channel_count) -i (\d+)", data[:1024])
        return 1024 + math.prod(map(int, sizes))
    if magic == b"OggS":
        return _ogg_end(data)
    if magic == b"\x1a\x45\xdf\xa3":
        return _matroska_end(data)
    if data[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free"):
        return _mp4_end(data)
    return _mp3_size(data) or 0


def _chunk_end(data: bytes, names: tuple[bytes, ...], order: Literal["little", "big"]) -> int:
    """Where the samples of a WAV, AVI or AIFF end. Programs often miscount the whole file."""
    at = end = 12
    while at + 8 <= len(data) and (name := data[at : at + 4]).isascii() and name[0]:
        size = int.from_bytes(data[at + 4 : at + 8], order)
        if name in names and size < _UNKNOWN_SIZE:
            end = at + 8 + size
        if name in (b"data", b"SSND"):
            break
        at += 8 + size + size % 2
    return end


def _mp4_end(data: bytes) -> int:
    at = end = 0
    while at + 8 <= len(data):
        size, name = struct.unpack_from(">I4s", data, at)
        if size == 1:
            (size,) = struct.unpack_from(">Q", data, at + 8)
        if size < 8:  # the box runs to the end of the file
            break
        at += size
        if name in (b"mdat", b"moov", b"moof"):  # phones append other things, which are no boxes
            end = at
    return end


def _matroska_end(data: bytes) -> int:
    """A recorder cannot know a segment's or cluster's size, so then their contents are followed."""
    at = 0
    while at < len(data) and data[at] >= 0x10:
        is_segment = data.startswith(b"\x18\x53\x80\x67", at)
        at += 9 - data[at].bit_length()
        width = 9 - data[at].bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(data[at : at + width], "big") & unknown
        at += width + (0 if size == unknown else size)
        if is_segment and size != unknown:
            break
    return at


def _ogg_end(data: bytes) -> int:
    page = data.rfind(b"OggS\0", max(0, len(data) - 2 * _OGG_PAGE))
    if page < 0:
        return 0
    table = page + 27
    if table > len(data):
        return table
    end = table + data[table - 1] + sum(data[table : table + data[table - 1]])
    is_last = data[page + 5] & 4
    return end if is_last or end >= len(data) else len(data) + 1  # cut inside the next page's mark


def size_without_tags(data: bytes) -> int:
    """FFmpeg would take most tags at the end of an MP3 or a raw AAC for a damaged frame."""
    end = len(data)
    while data.startswith((b"ID3", b"\xff")) and 0 < (size := _end_tag_size(data, end)) < end:
        end -= size
    return end


def _end_tag_size(data: bytes, end: int) -> int:
    tail = data[max(0, end - 5200) : end]
    if tail[-32:].startswith(b"APETAGEX"):
        has_header = tail[-9] >> 7
        return int.from_bytes(tail[-20:-16], "little") + 32 * has_header
    if tail.endswith(b"LYRICS200") and tail[-15:-9].isdigit():
        return int(tail[-15:-9]) + 15
    if tail.endswith(b"LYRICSEND") and b"LYRICSBEGIN" in tail:
        return len(tail) - tail.rindex(b"LYRICSBEGIN")
    if tail[-10:].startswith(b"3DI\x04"):
        return _id3_size(tail[-10:]) + 10
    if tail[-128:].startswith(b"TAG"):
        return 355 if tail[-355:].startswith(b"TAG+") else 128
    return 0


def _id3_size(header: bytes) -> int:
    return 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(header[6:10])))


def _mp3_size(data: bytes) -> int | None:
    """From the header that most encoders put in the first frame. None if there is none."""
    start = _id3_size(data[:10]) if data.startswith(b"ID3") else 0
    if data[start : start + 1] != b"\xff":
        return None
    at = max(data.find(name, start, start + 44) for name in (b"Xing", b"Info"))
    if at < 0 or data[at + 7] & 3 != 3:  # the flags for a count of frames and of bytes
        return None
    # Some encoders count a tag at either end too, so `start` is left out and a tag's size spared.
    return int.from_bytes(data[at + 12 : at + 16], "big") - 128
