"""A whole 16-bit FLAC in one call to FFmpeg, which is quicker than libsndfile.

libsndfile also takes the GIL for each piece that it reads from memory.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.limits import Limits
from wdsload.codecs.media.ffmpeg import import_media

_STARTS = (b"fLaC\0\0\0\x22", b"fLaC\x80\0\0\x22")  # and then the 34 bytes of STREAMINFO
_SHORTEST_FRAME = 9  # bytes


class StreamInfo(NamedTuple):
    rate: int
    channels: int
    length: int


def stream_info(data: bytes) -> StreamInfo | None:
    """None unless it is a 16-bit FLAC that states its length."""
    if len(data) < 42 or not data.startswith(_STARTS):
        return None
    bits = int.from_bytes(data[18:26], "big")
    info = StreamInfo(bits >> 44, (bits >> 41 & 7) + 1, bits & (1 << 36) - 1)
    return info if (bits >> 36 & 31) + 1 == 16 and all(info) else None


def decode_flac(data: bytes, info: StreamInfo, limits: Limits) -> NDArray[np.float32] | None:
    """Channels x time. None if anything is irregular, so that libsndfile decides."""
    av = import_media("av")
    _, channels, length = info
    # FFmpeg decodes every frame that it is given, whatever length the header declares.
    largest_frame = 4 * channels * max(1, int.from_bytes(data[10:12], "big"))
    if _may_have_more_frames(data, limits.max_member_size // largest_frame):
        return None
    at, is_last = 4, False
    while not is_last and at < len(data):  # the blocks of metadata
        is_last, at = data[at] >= 0x80, at + 4 + int.from_bytes(data[at + 1 : at + 4], "big")
    decoder = av.CodecContext.create("flac", "r")
    decoder.extradata, decoder.thread_count = data[8:42], 1
    decoder.options = {"err_detect": "crccheck+explode"}
    try:
        frames = decoder.decode(av.Packet(data[at:]))
    except av.FFmpegError:
        return None
    parts = [memoryview(frame.planes[0])[: 2 * channels * frame.samples] for frame in frames]
    whole = b"".join(parts)
    if len(whole) != 2 * channels * length:
        return None
    samples = np.frombuffer(whole, np.int16).reshape(length, channels).T
    return np.asarray(np.multiply(samples, np.float32(2**-15), order="C"))


def _may_have_more_frames(data: bytes, allowed: int) -> bool:
    if len(data) // _SHORTEST_FRAME <= allowed:
        return False
    return bool(np.count_nonzero(np.frombuffer(data, np.uint8) == 0xFF) > allowed)  # each starts so
