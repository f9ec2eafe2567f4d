"""Encoded images to pixels. The content picks the codec; EXIF orientation is not applied."""

import io
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.jpeg.markers import read_header
from wdsload.codecs.jpeg.partial import decode_jpeg, lost_data
from wdsload.errors import SampleError

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 178_956_970  # where Pillow stops too
IMAGE_EXTENSIONS = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "png", "apng", "webp", "bmp", "gif", "tif", "tiff", "avif"}
    | {"ppm", "pgm", "pbm", "pnm", "jp2", "j2k", "tga", "ico", "pcx", "qoi", "img", "image"}
)


def check_pixels(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise SampleError(
            f"the image declares {width:,} x {height:,} pixels, above the limit of "
            f"{max_pixels:,}. If it really is that large, raise max_pixels."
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
