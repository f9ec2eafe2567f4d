"""What a field's header says of it, for the columns that packing and indexing record."""

import struct
import zlib

from wdsload.codecs.arrays import npy_header
from wdsload.codecs.extensions import codec_of
from wdsload.codecs.failures import warn_once
from wdsload.codecs.images import image_size
from wdsload.codecs.jpeg.markers import read_header
from wdsload.codecs.media.values import media_facts
from wdsload.errors import UsageError

Facts = dict[str, int | float]

_HEADER_BYTES = 1 << 14  # inflated from a compressed array
_ANY_SIZE = 1 << 62


def facts_of(field: str, data: bytes) -> Facts:
    """An image's `width` and `height`; the `length` of an array's first axis; a sound's `duration`
    in seconds and `sample_rate`; a video's `duration`, `frame_rate`, `width` and `height`.

    The result is empty if the field is of another kind, or unreadable.
    """
    kind = codec_of(field).raster
    if kind is None:
        return {}
    try:
        if kind == "array":
            if field.endswith(".gz"):
                data = zlib.decompressobj(wbits=31).decompress(data, _HEADER_BYTES)
            shape = npy_header(data).shape
            return {"length": shape[0]} if shape else {}
        if kind != "volume" and not field.endswith(".gz"):
            return _image_facts(data) if kind == "image" else media_facts(kind, data)
    except UsageError as error:  # a missing package
        warn_once(f"No duration or size is recorded for {field!r}. {error}")
    except Exception:  # the loader reports a bad field, when someone asks for its value
        pass
    return {}


def _image_facts(data: bytes) -> Facts:
    # Pillow takes longer to open a file than packing takes to copy it.
    if header := read_header(data):
        width, height = header.width, header.height
    elif data[:4] == b"\x89PNG" and data[12:16] == b"IHDR":
        width, height = struct.unpack_from(">II", data, 16)
    else:
        height, width = image_size(data, _ANY_SIZE)
    return {"width": width, "height": height}
