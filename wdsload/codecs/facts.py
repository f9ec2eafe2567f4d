"""What a field's header says of it, for the columns that packing and indexing record."""

import struct
import zlib

from wdsload.codecs.arrays import npy_header
from wdsload.codecs.extensions import codec_of
from wdsload.codecs.images import image_size
from wdsload.codecs.jpeg.markers import read_header

Facts = dict[str, int | float]

_HEADER_BYTES = 1 << 14  # inflated from a compressed array
_ANY_SIZE = 1 << 62


def facts_of(field: str, data: bytes) -> Facts:
    """`width` and `height` of an image, as stored; `length` of an array's first axis.

    Nothing is decoded. The result is empty if the field is of another kind, or unreadable.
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
        if kind == "image" and not field.endswith(".gz"):
            return _image_facts(data)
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
