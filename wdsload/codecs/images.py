"""Encoded images to pixels. The content picks the codec; EXIF orientation is not applied."""

import io
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.jpeg.markers import read_header
from wdsload.codecs.jpeg.partial import decode_jpeg, lost_data
from wdsload.codecs.limits import MAX_PIXELS as MAX_PIXELS
from wdsload.codecs.limits import check_pixels as check_pixels
from wdsload.errors import SampleError

if TYPE_CHECKING:
    from PIL.Image import Image

ORIENTATION_TAG = 0x0112
IMAGE_EXTENSIONS = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "png", "apng", "webp", "bmp", "gif", "tif", "tiff", "avif"}
    | {"ppm", "pgm", "pbm", "pnm", "jp2", "j2k", "tga", "ico", "pcx", "qoi", "img", "image"}
)


def open_image(data: bytes, max_pixels: int = MAX_PIXELS, load: bool = True) -> "Image":
    """A Pillow image in the mode in which it was stored. Without `load`, only its header."""
    from PIL import Image, ImageFile, UnidentifiedImageError

    if header := read_header(data):
        check_pixels(header.width, header.height, max_pixels)
    try:
        image = Image.open(io.BytesIO(data))
        check_pixels(image.width, image.height, max_pixels)
        if not load:
            return image
        # Other libraries switch this on for the whole process, and Pillow then fills in grey.
        if ImageFile.LOAD_TRUNCATED_IMAGES and _lacks_its_end(data, image.format):
            raise OSError("image file is truncated")
        if header and (cause := lost_data(data, header)):
            raise OSError(cause)
        image.load()
    except UnidentifiedImageError:
        raise SampleError(
            f"this is no image that Pillow knows: it starts with {data[:12]!r}. "
            "Replace the file, and pack again."
        ) from None
    except Image.DecompressionBombError as error:
        raise SampleError(
            f"the image has too many pixels ({error}) If it really is that large, raise both "
            "max_pixels and PIL.Image.MAX_IMAGE_PIXELS."
        ) from None
    except SampleError:
        raise
    except Exception as error:  # Pillow's codecs raise many kinds
        raise SampleError(
            f"the image is damaged ({error}). Replace the file, and pack again."
        ) from error
    return image


def _lacks_its_end(data: bytes, kind: str | None) -> bool:
    if kind in ("JPEG", "MPO"):
        return data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda")
    return kind == "PNG" and data.rfind(b"IEND") < 0


def decode_image(data: bytes, max_pixels: int = MAX_PIXELS) -> NDArray[Any]:
    """H x W x 3 uint8 RGB. Images deeper than 8 bits keep their values, in one channel."""
    if header := read_header(data):
        check_pixels(header.width, header.height, max_pixels)
        if (pixels := decode_jpeg(data, header)) is not None:
            return pixels
    image = open_image(data, max_pixels)
    if image.mode.startswith(("I", "F")):
        return stored_values(image)
    if image.mode == "P" and "transparency" in image.info:  # Pillow warns on the direct way
        image = image.convert("RGBA")
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def stored_values(image: "Image") -> NDArray[Any]:
    """H x W x C values as stored: palette indices, not colours, and no clipping."""
    values = np.array(image)
    if image.mode.startswith("I"):  # torch can do little with uint16
        values = values.astype(np.int32)
    elif image.mode == "1":
        values = (values != 0).astype(np.uint8)
    return values.reshape(image.height, image.width, -1)


def orientation(data: bytes) -> int:
    """The EXIF orientation, 1 to 8. 1, which is upright, if there is no readable tag."""
    from PIL import Image

    # Packing asks this of every image, and opening a JPEG takes longer than copying it.
    if (header := read_header(data)) and data.find(b"Exif", 0, header.scan_offset) < 0:
        return 1
    tags = Image.Exif()
    with suppress(Exception):
        tags.load(Image.open(io.BytesIO(data)).info["exif"])
        return int(tags[ORIENTATION_TAG]) if 1 <= tags[ORIENTATION_TAG] <= 8 else 1
    return 1
