"""What a field's header says of it, for the columns that packing and indexing record."""

import gzip
import io
import struct
import zlib

from wdsload.codecs.arrays import npy_header
from wdsload.codecs.extensions import codec_of
from wdsload.codecs.failures import damaged, warn_once
from wdsload.codecs.images import image_size
from wdsload.codecs.jpeg.markers import read_header
from wdsload.codecs.limits import Limits, inflate
from wdsload.codecs.media.values import media_facts
from wdsload.codecs.nifti import nifti_header
from wdsload.errors import UsageError

Facts = dict[str, int | float | str]

_HEADER_BYTES = 1 << 14  # inflated from a compressed array or volume
_ANY_SIZE = 1 << 62


def facts_of(field: str, data: bytes) -> Facts:
    """Empty if the field is of none of these kinds, or unreadable.

    image             `width`, `height`
    array or volume   `length` of its first axis, `shape` as in "64x64x30"
    sound             `samples`, `sample_rate`, `duration` in seconds
    video             `frames`, `frame_rate`, `duration`, `width`, `height`
    """
    kind = codec_of(field).raster
    if kind is None:
        return {}
    try:
        if kind in ("array", "volume"):
            shape = stored_shape(field, data)
            return {"length": shape[0], "shape": "x".join(map(str, shape))} if shape else {}
        _, data = inflate(field, data, Limits())
        if kind == "image":
            height, width = _image_size(data)
            return {"width": width, "height": height}
        return media_facts(kind, data)
    except UsageError as error:  # the columns are then null, which is an error where they are used
        warn_once(f"No columns are recorded for {field!r}. {error} Then run `wdsload index`.")
    except Exception:  # the loader reports a bad field, when someone asks for its value
        pass
    return {}


def stored_shape(field: str, data: bytes) -> tuple[int, ...]:
    """Of an array or a volume; or an image's height and width. Only a header is read."""
    kind = codec_of(field).raster
    if kind == "image":
        return _image_size(inflate(field, data, Limits())[1])
    if kind == "array":
        return npy_header(header_of(field, data)).shape
    return tuple(map(int, nifti_header(header_of(field, data)).get_data_shape()))


def header_of(field: str, data: bytes) -> bytes:
    """The field's start, at least, without its compression."""
    if not field.endswith(".gz"):
        return data
    try:
        with gzip.open(io.BytesIO(data)) as stream:
            return stream.read(_HEADER_BYTES)
    except (OSError, EOFError, zlib.error) as error:
        raise damaged(".gz file", error) from None


def _image_size(data: bytes) -> tuple[int, int]:
    # Pillow takes longer to open a file than packing takes to copy it.
    if header := read_header(data):
        return header.height, header.width
    if data[:4] == b"\x89PNG" and data[12:16] == b"IHDR":
        width, height = struct.unpack_from(">II", data, 16)
        return height, width
    return image_size(data, _ANY_SIZE)
