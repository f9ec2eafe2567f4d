"""Encoded images to pixels. The content picks the codec; EXIF orientation is not applied.

`decode_image` gives a picture, for a model to look at. `decode_stored` gives the file's own values.
"""

import io
import math
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs import png, tiff
from wdsload.codecs.failures import damaged, import_extra, unsupported
from wdsload.codecs.jpeg.damage import lost_data
from wdsload.codecs.jpeg.markers import read_header
from wdsload.codecs.jpeg.partial import decode_jpeg
from wdsload.codecs.limits import MAX_PIXELS, check_pixels
from wdsload.errors import SampleError, WdsloadError

if TYPE_CHECKING:
    from PIL.Image import Image

ORIENTATION_TAG = 0x0112
_PNG_METADATA = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")
_PNG_TAIL = 1 << 14  # some programs write EXIF after the pixels
_PNG_EXIF_PLACES = (b"eXIf", b"type exif", b"com.adobe.xmp")
_JPEG_METADATA, _JPEG_SCAN = 0xE1, 0xDA
_NOT_UPRIGHT = {  # the orientation tag with a value other than 1, in EXIF's two byte orders
    b"MM": re.compile(rb"\x01\x12\0[\x03\x04]\0\0\0\x01(?!\0\x01)"),
    b"II": re.compile(rb"\x12\x01[\x03\x04]\0\x01\0\0\0(?!\x01)"),
}
_XMP_NOT_UPRIGHT = re.compile(rb"tiff:Orientation\W+[2-8]")
_SIGNS_OF_NO_SUPPORT = ("support", "not available", "unknown raw mode", "unimplemented")
_UINT8, _DEEP_GREYS = np.dtype(np.uint8), {"I": np.int32, "F": np.float32}
_CONVERT = "Convert it to PNG or JPEG, and pack again."


class Layout(NamedTuple):
    """Of the H x W x C values that a file decodes to."""

    size: tuple[int, int]
    channels: int
    dtype: np.dtype[Any]  # as stored, which may be narrower than what is given to torch


def decode_image(data: bytes, max_pixels: int = MAX_PIXELS) -> NDArray[Any]:
    """H x W x 3 uint8 RGB. What has more than 8 bits, bands or pages keeps its values."""
    if header := read_header(data):
        check_pixels(header.width, header.height, max_pixels)
        if (pixels := decode_jpeg(data, header)) is not None:
            return pixels
    image = read_image(data, max_pixels)
    if isinstance(image, tiff.TiffStack):
        return _for_torch(image.read()[..., :3] if image.is_deep_colour else image.read())
    if is_deep_grey(image):
        return stored_values(image)
    if is_deep_colour(image, data):
        values = deep_colour_values(data, image)
        return _for_torch(values[..., :3] if values.shape[2] > 2 else values[..., :1])
    _refuse_animation(image)
    if image.mode == "P" and "transparency" in image.info:  # Pillow warns on the direct way
        image = image.convert("RGBA")
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def decode_stored(data: bytes, max_pixels: int = MAX_PIXELS) -> NDArray[Any]:
    """H x W x C values as stored: a palette's indices, alpha, and every bit."""
    image = read_image(data, max_pixels)
    if isinstance(image, tiff.TiffStack):
        return _for_torch(image.read())
    if is_deep_colour(image, data):
        return _for_torch(deep_colour_values(data, image))
    _refuse_animation(image)
    return stored_values(unstretched(image, data))


def layout_of(data: bytes, max_pixels: int, as_stored: bool) -> Layout:
    """What `decode_stored` or `decode_image` gives, from the header alone."""
    image = read_image(data, max_pixels, load=False)
    if isinstance(image, tiff.TiffStack):
        channels = 3 if image.is_deep_colour and not as_stored else image.bands
        return Layout(image.size, channels, image.dtype)
    size, bands = image.size[::-1], len(image.getbands())
    if is_deep_grey(image):
        return Layout(size, 1, np.dtype(_DEEP_GREYS.get(image.mode, np.uint16)))
    if not is_deep_colour(image, data):
        return Layout(size, bands if as_stored else 3, _UINT8)
    bands = png.channels_of(data) if image.format == "PNG" else bands
    return Layout(size, bands if as_stored else 3 if bands > 2 else 1, np.dtype(np.uint16))


def _refuse_animation(image: "Image") -> None:
    if is_animation(image):
        raise SampleError(
            "it is an animation, and an image would hold only its first frame. To take that one, "
            'use decode("pil") or decode("torchrgb8"); to use all frames, store a video.'
        )


def unstretched(image: "Image", data: bytes) -> "Image":
    """With the file's own values, where Pillow stretches them to the full range or inverts them."""
    from PIL import Image

    if (greys := _greys_shown(image, data)) is not None:
        value_of = np.zeros(256, np.uint8)
        value_of[greys] = range(len(greys))
        indexed = Image.fromarray(value_of[np.asarray(image.convert("L"))])
        indexed.putpalette(greys.repeat(3).tobytes())  # so that it still looks the same
        indexed.info = image.info
        return indexed
    if image.format != "PPM" or image.mode in ("1", "F"):
        return image
    values = np.asarray(image)
    scale = _largest_in_pnm(data) / (255 if values.dtype == np.uint8 else 65535)
    return Image.fromarray(np.rint(values * scale).astype(values.dtype))


def _greys_shown(image: Any, data: bytes) -> NDArray[np.uint8] | None:
    """The grey that Pillow gives for each value of a PNG or TIFF, if that is not the value."""
    if image.mode not in ("1", "L") or image.format not in ("PNG", "TIFF"):
        return None
    is_png = image.format == "PNG"
    bits = data[24] if is_png else max(image.tag_v2.get(tiff.BITS, (1,)))
    greys = np.linspace(0, 255, 1 << bits).astype(np.uint8)
    if not is_png and image.tag_v2.get(tiff.PHOTOMETRIC, tiff.MIN_IS_WHITE) == tiff.MIN_IS_WHITE:
        return greys[::-1]
    return greys if bits in (2, 4) else None


def check_image(data: bytes) -> None:
    """Raises if the file is damaged."""
    if read_header(data):
        decode_image(data)
    elif isinstance(image := read_image(data, MAX_PIXELS), tiff.TiffStack):
        image.read(first_kind_only=True)


def image_size(data: bytes, max_pixels: int = MAX_PIXELS) -> tuple[int, int]:
    """Height and width, from the header."""
    image = read_image(data, max_pixels, load=False)
    return image.size if isinstance(image, tiff.TiffStack) else image.size[::-1]


def read_image(data: bytes, max_pixels: int, load: bool = True) -> "Image | tiff.TiffStack":
    """From whichever library reads this file rightly."""
    if data.startswith(tiff.TIFF_MAGIC):
        try:
            image: Any = open_image(data, max_pixels, load=False)
        except _UnknownImageError:
            return tiff.TiffStack(data, max_pixels)
        if not tiff.pillow_reads(image, len(data)):
            return tiff.TiffStack(data, max_pixels)
    return open_image(data, max_pixels, load)


class _UnknownImageError(SampleError):
    pass


def open_image(data: bytes, max_pixels: int = MAX_PIXELS, load: bool = True) -> "Image":
    """A Pillow image in the mode in which it was stored. Without `load`, only its header."""
    from PIL import Image, UnidentifiedImageError

    try:
        try:
            return _open(data, max_pixels, load)
        except (ValueError, SyntaxError, UnidentifiedImageError):
            # Pillow refuses a PNG for its metadata, such as an editor's megabytes of history.
            if (bare := _without_png_metadata(data)) == data:
                raise
            return _open(bare, max_pixels, load)
    except UnidentifiedImageError:
        raise _UnknownImageError(
            f"this is no image, or one whose format is not supported: it starts with {data[:12]!r}."
            f" {_CONVERT}"
        ) from None
    except Image.DecompressionBombError as error:
        raise SampleError(
            f"the image has too many pixels ({error}) If it really is that large, raise both "
            "max_pixels and PIL.Image.MAX_IMAGE_PIXELS."
        ) from None
    except (WdsloadError, MemoryError):
        raise
    except Exception as error:  # Pillow's codecs raise many kinds
        said = str(error).lower()
        if isinstance(error, NotImplementedError) or any(s in said for s in _SIGNS_OF_NO_SUPPORT):
            raise unsupported(f"this kind of image ({error})", _CONVERT) from error
        raise damaged("image", error) from error


def _open(data: bytes, max_pixels: int, load: bool) -> "Image":
    from PIL import Image, ImageFile

    if header := read_header(data):
        check_pixels(header.width, header.height, max_pixels)
    stream = io.BytesIO(data)
    image: Any = Image.open(stream)
    check_pixels(image.width, image.height, max_pixels)
    if load:
        is_jpeg = image.format in ("JPEG", "MPO")
        if is_jpeg:  # libjpeg cannot pause in the middle of arithmetic coding
            image.decodermaxblock = len(data)
        # Other libraries switch this on for the whole process, and Pillow then fills in grey.
        if ImageFile.LOAD_TRUNCATED_IMAGES:
            _refuse_truncation(image, stream, data, is_jpeg)
        if header and (cause := lost_data(data, header)):
            raise OSError(cause)
        image.load()
    return image  # type: ignore[no-any-return]


def _refuse_truncation(image: Any, stream: io.BytesIO, data: bytes, is_jpeg: bool) -> None:
    truncated = OSError("image file is truncated")

    def read_or_raise(size: int) -> bytes:
        if chunk := stream.read(size):
            return chunk
        raise truncated

    if is_jpeg and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
        raise truncated
    if image.format == "PNG" and data.rfind(b"IEND") < 0:
        raise truncated
    if image.format in ("BMP", "GIF", "PCX", "PPM", "TGA", "TIFF"):
        image.load_read = read_or_raise  # Pillow's hook for the bytes that it feeds a decoder


def _without_png_metadata(data: bytes) -> bytes:
    if not data.startswith(png.MAGIC):
        return data
    kept = [data[a:b] for name, a, b in png.chunks(data) if name not in _PNG_METADATA]
    return b"".join([png.MAGIC, *kept])


def is_animation(image: "Image") -> bool:
    # The further pictures of a TIFF that Pillow reads, or of a camera's JPEG, are previews.
    return image.format not in ("TIFF", "MPO") and getattr(image, "is_animated", False)


def is_deep_grey(image: "Image") -> bool:
    return image.mode.startswith(("I", "F"))


def is_deep_colour(image: Any, data: bytes) -> bool:
    """Whether the file has more bits than the 8 a channel that Pillow gives of it."""
    if is_deep_grey(image):
        return False
    if image.format == "PNG":
        return data[24] > 8
    if image.format == "TIFF":
        return bool(max(image.tag_v2.get(tiff.BITS, (1,))) > 8)
    if image.format == "PPM" and image.mode == "RGB":
        return _largest_in_pnm(data) > 255
    if image.format == "JPEG2000":  # the first component's precision, in the SIZ segment
        return data[data.find(b"\xff\x4f\xff\x51") + 42] & 0x7F > 7
    return image.format == "AVIF" and bool(data[data.find(b"av1C") + 6] & 0x40)


def _largest_in_pnm(data: bytes) -> int:
    lines = (line.partition(b"#")[0] for line in data[:4096].splitlines())
    return int(b" ".join(lines).split()[3])  # after the magic, the width and the height


def deep_colour_values(data: bytes, image: "Image") -> NDArray[Any]:
    """H x W x C uint16, of which Pillow would give only the high bytes."""
    shape = (image.height, image.width, len(image.getbands()))
    if image.format == "TIFF":
        return tiff.TiffStack(data, max(MAX_PIXELS, 2 * image.width * image.height)).read()
    if image.format == "PNG":
        return png.decode_deep_colour(data)
    if data.startswith(b"P6"):
        return np.frombuffer(data[-2 * math.prod(shape) :], ">u2").reshape(shape).astype(np.uint16)
    if image.format in ("JPEG2000", "AVIF"):
        codecs = import_extra("imagecodecs", "tiff", f"Keeping all bits of a {image.format} image")
        decode = codecs.avif_decode if image.format == "AVIF" else codecs.jpeg2k_decode
        values: NDArray[Any] = decode(data)
        if values.dtype == np.uint16 and values.shape == shape:
            return values
    raise unsupported(f"keeping all the bits of this {image.format} image", "Store it as PNG.")


def stored_values(image: "Image") -> NDArray[Any]:
    values = np.array(image)
    if image.mode == "1":
        values = values != 0
    return _for_torch(values.reshape(image.height, image.width, -1))


def type_for_torch(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """One that torch can compute with, which its wider unsigned types are not."""
    if dtype.kind == "b":
        return _UINT8
    if dtype.kind in "iu" and dtype.itemsize == 2:
        return np.dtype(np.int32)
    if dtype.kind == "u" and dtype.itemsize == 4:
        return np.dtype(np.int64)
    return dtype.newbyteorder("=")


def _for_torch(values: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(values, type_for_torch(values.dtype))


def orientation(data: bytes) -> int:
    """The EXIF orientation, 1 to 8. 1, which is upright, if there is no readable tag."""
    # Packing asks this of every image, and opening one takes longer than copying it.
    is_late = False
    if data.startswith(b"\xff\xd8"):
        if not _jpeg_may_be_turned(data):
            return 1
    elif data.startswith(b"\x89PNG"):
        head, is_late = data[: data.find(b"IDAT")], b"eXIf" in data[-_PNG_TAIL:]
        if not (is_late or any(map(head.__contains__, _PNG_EXIF_PLACES))):
            return 1
    with suppress(SampleError):
        return orientation_of(open_image(data, load=is_late))
    return 1


def _jpeg_may_be_turned(data: bytes) -> bool:
    at = 2
    while at + 4 < len(data) and data[at] == 0xFF and data[at + 1] != _JPEG_SCAN:
        end = at + 2 + (data[at + 2] << 8 | data[at + 3])
        sign = _NOT_UPRIGHT.get(data[at + 10 : at + 12], _XMP_NOT_UPRIGHT)
        if data[at + 1] == _JPEG_METADATA and sign.search(data, at, end):
            return True
        at = at + 1 if data[at + 1] == 0xFF else end
    return False


def orientation_of(image: "Image") -> int:
    from PIL import Image

    with suppress(Exception):  # cameras write all kinds of broken EXIF
        # Pillow turns a TIFF as it loads it. PNG's own getexif() would load the pixels.
        turn = 1 if image.format == "TIFF" else Image.Image.getexif(image)[ORIENTATION_TAG]
        return int(turn) if 1 <= turn <= 8 else 1
    return 1
