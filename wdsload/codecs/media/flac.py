"""Any span of a usual FLAC in one call to FFmpeg, which is quicker than libsndfile.

libsndfile also takes the GIL for each piece that it reads from memory. RFC 9639 has the format.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.limits import Limits
from wdsload.codecs.media.ffmpeg import import_media

_STARTS = (b"fLaC\0\0\0\x22", b"fLaC\x80\0\0\x22")  # and then the 34 bytes of STREAMINFO
_SHORTEST_FRAME = 9  # bytes
_SYNC = b"\xff\xf8"  # starts each frame, if they all have one length
_EXTRA_FOR_RATE = {12: 1, 13: 2, 14: 2}  # bytes in a frame's header, by its code for the rate
_EXTRA_FOR_LENGTH = {6: 1, 7: 2}


class StreamInfo(NamedTuple):
    rate: int
    channels: int
    length: int
    bits: int


def stream_info(data: bytes) -> StreamInfo | None:
    """None unless it is a FLAC of 16 or 24 bits that states its length."""
    if len(data) < 42 or not data.startswith(_STARTS):
        return None
    word = int.from_bytes(data[18:26], "big")
    info = StreamInfo(word >> 44, (word >> 41 & 7) + 1, word & (1 << 36) - 1, (word >> 36 & 31) + 1)
    return info if info.bits in (16, 24) and all(info) else None


def decode_flac(
    data: bytes, info: StreamInfo, start: int, stop: int, limits: Limits
) -> NDArray[np.float32] | None:
    """Channels x time. None if anything is irregular, so that libsndfile decides."""
    begin, is_last = 4, False
    while not is_last and begin < len(data):  # the blocks of metadata
        is_last = data[begin] >= 0x80
        begin += 4 + int.from_bytes(data[begin + 1 : begin + 4], "big")
    block = max(1, int.from_bytes(data[10:12], "big"))  # samples in a frame
    frames, first, after = -(-info.length // block), start // block, -(-stop // block)
    # The last frame is always decoded, since the header has no size in bytes to show a cut.
    wanted = (first, after, frames - 1) if after < frames else (first,)
    places = [_find_frame(data, number, begin, frames) if number else begin for number in wanted]
    if -1 in places:
        return None
    chosen, count = data[places[-1] :], info.length - wanted[-1] * block
    if after < frames:
        chosen, count = data[places[0] : places[1]] + chosen, count + (after - first) * block
    samples = _decode_frames(data[8:42], chosen, info, block, limits)
    if samples is None or len(samples) != count:
        return None
    span = samples[start - first * block : stop - first * block].T
    return np.asarray(np.multiply(span, 2.0 ** (1 - 8 * span.itemsize), dtype="f4", order="C"))


def _decode_frames(
    header: bytes, data: bytes, info: StreamInfo, block: int, limits: Limits
) -> NDArray[Any] | None:
    av = import_media("av")
    # FFmpeg decodes every frame that it is given, whatever length the header declares.
    if _may_have_more_frames(data, limits.max_member_size // (4 * info.channels * block)):
        return None
    decoder = av.CodecContext.create("flac", "r")
    decoder.extradata, decoder.thread_count = header, 1
    decoder.options = {"err_detect": "crccheck+explode"}
    try:
        frames = decoder.decode(av.Packet(data))
    except av.FFmpegError:
        return None
    dtype = np.dtype(np.int16 if info.bits == 16 else np.int32)
    width = dtype.itemsize * info.channels
    whole = b"".join([memoryview(frame.planes[0])[: width * frame.samples] for frame in frames])
    if len(whole) % width:
        return None
    return np.frombuffer(whole, dtype).reshape(-1, info.channels)


def _may_have_more_frames(data: bytes, allowed: int) -> bool:
    if len(data) // _SHORTEST_FRAME <= allowed:
        return False
    return bool(np.count_nonzero(np.frombuffer(data, np.uint8) == 0xFF) > allowed)  # each starts so


def _find_frame(data: bytes, wanted: int, begin: int, frames: int) -> int:
    """Where it starts, or -1. The frames from `low` up to `high` start from `begin` up to `end`."""
    low, high, end, tries = 0, frames, len(data), 0
    first_header = data[begin : begin + 4].ljust(4)
    while begin < end and low <= wanted < high:
        # Halving, now and then, bounds the search in a file with long silences.
        share = 0.5 if tries % 3 == 2 else (wanted - low - 0.5) / (high - low)
        guess = begin + max(0, int(share * (end - begin)))
        place, number = _next_frame(data, guess, end, first_header)
        if number == wanted:
            return place
        if place < 0:
            end = guess
        elif not low <= number < high:
            return -1
        elif number < wanted:
            low, begin = number + 1, place + 1
        else:
            high, end = number, guess
        tries += 1
    return -1


def _next_frame(data: bytes, at: int, end: int, first_header: bytes) -> tuple[int, int]:
    """The place and number of the first that starts before `end`, or -1 twice."""
    while (at := data.find(_SYNC, at, end + 1)) >= 0:
        header = data[at : at + 16].ljust(16)
        # All frames agree in their rate and depth.
        if (header[2] ^ first_header[2]) & 15 == 0 and (header[3] ^ first_header[3]) & 15 == 0:
            width = max(1, 8 - (header[4] ^ 255).bit_length())  # the number is coded as in UTF-8
            number = header[4] & 0x7F >> width - 1
            for byte in header[5 : 4 + width]:
                number = number << 6 | byte & 63
            extra = _EXTRA_FOR_LENGTH.get(header[2] >> 4, 0)
            extra += _EXTRA_FOR_RATE.get(header[2] & 15, 0)
            if _crc8(header[: 5 + width + extra]) == 0:
                return at, number
        at += 1
    return -1, -1


def _crc8(data: bytes) -> int:
    crc = 0
    for byte in data:
        crc = _CRC8[crc ^ byte]
    return crc


def _crc8_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = crc << 1 ^ 0x107 * (crc >> 7)
    return crc


_CRC8 = [_crc8_of_byte(byte) for byte in range(256)]
