"""A whole 16-bit FLAC in one call to FFmpeg, which is quicker than libsndfile.

libsndfile also takes the GIL for each piece that it reads from memory.
"""

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.limits import Limits
from wdsload.codecs.media.ffmpeg import import_media


def decode_flac(
    data: bytes, channels: int, length: int, limits: Limits
) -> NDArray[np.float32] | None:
    """Channels x time. None if anything is irregular, so that libsndfile decides."""
    av = import_media("av")
    # FFmpeg decodes every frame that it is given, whatever length the header declares.
    largest_frame = int.from_bytes(data[10:12], "big")
    most_frames = np.count_nonzero(np.frombuffer(data, np.uint8) == 0xFF)  # each starts so
    if 4 * channels * largest_frame * int(most_frames) > limits.max_member_size:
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
