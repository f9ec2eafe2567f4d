"""TIFF that Pillow would misread: stacks, many bands and most number types. tifffile reads it."""

import io
import math
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.failures import damaged, import_extra, unsupported
from wdsload.codecs.limits import check_claim, check_pixels
from wdsload.errors import SampleError, WdsloadError

if TYPE_CHECKING:
    from PIL.TiffImagePlugin import TiffImageFile

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_SUBFILE_TYPE, BITS, _COMPRESSION, PHOTOMETRIC, _ORIENTATION = 254, 258, 259, 262, 274
_BANDS, _PLANAR, _NUMBER_TYPE, _DEPTH = 277, 284, 339, 32997
_DESCRIPTION, _STRIP_OFFSETS, _STRIP_BYTES, _METAMORPH_PLANES = 270, 273, 279, 33629
_PREVIEW_OR_MASK = 0b101
_UNSIGNED = 1
MIN_IS_WHITE, _RGB, _PALETTE = 0, 2, 3
_DESCRIBES_STACK = re.compile(r'^ImageJ=.*\nimages=(?!1\n)|"truncated": true', re.DOTALL)
# None, CCITT, LZW, JPEG, Deflate, PackBits, LZMA and Zstandard.
_PILLOW_COMPRESSIONS = {1, 2, 3, 4, 5, 6, 7, 8, 32771, 32773, 32946, 34925, 50000}
_PIXEL_BYTES = 4  # what Pillow takes for a pixel, and so what max_pixels allows for


def pillow_reads(image: "TiffImageFile", file_size: int) -> bool:
    """Whether Pillow gives this file's own values, and all of them."""
    tags = image.tag_v2
    bits, number_type = max(tags.get(BITS, (1,))), max(tags.get(_NUMBER_TYPE, (_UNSIGNED,)))
    compression = tags.get(_COMPRESSION, 1)
    misread = (
        compression not in _PILLOW_COMPRESSIONS
        or tags.get(_BANDS, 1) > len(image.getbands())
        or "X" in image.mode
        or tags.get(_DEPTH, 1) > 1
        or (bits > 8 and tags.get(_PLANAR, 1) == 2 and (compression == 1 or image.mode[0] == "R"))
        or (bits == 8 and number_type != _UNSIGNED)
        or (bits == 32 and number_type == _UNSIGNED)
        # libtiff swaps the bytes, and Pillow swaps them again.
        or (image.mode in ("I", "F") and tags.prefix == b"MM" and compression != 1)
    )
    says_stack = _METAMORPH_PLANES in tags or _DESCRIBES_STACK.search(str(tags.get(_DESCRIPTION)))
    strips = tags.get(_STRIP_OFFSETS, ()), tags.get(_STRIP_BYTES, ())
    if says_stack and compression == 1 and _has_room_for_more(*strips, file_size):
        return False
    return not misread and not _has_more_pages(image)


def _has_room_for_more(offsets: Sequence[int], sizes: Sequence[int], file_size: int) -> bool:
    """Whether a second page could follow. One that was saved from a stack keeps its description."""
    return bool(offsets and sizes) and offsets[0] + 2 * sum(sizes) <= file_size


def _pages_behind_one_header(file: Any, file_size: int) -> int:
    """MetaMorph's stacks, and ImageJ's large ones, are one page and then bare pixels."""
    page = file.pages[0]
    if len(file.pages) > 1 or not page.is_final:
        return 1
    if not _has_room_for_more(page.dataoffsets, page.databytecounts, file_size):
        return 1
    if file.is_imagej:  # of one that is cut short, tifffile would give the first page
        return max(1, int(file.imagej_metadata.get("images", 1)))
    series = file.series[0]
    return int(series.size // page.size) if series.is_truncated else 1


def _has_more_pages(image: "TiffImageFile") -> bool:
    if not image.is_animated:
        return False
    try:
        for page in range(image.n_frames):
            image.seek(page)
            # A preview must not be first, and nothing but previews and masks may follow.
            if bool(image.tag_v2.get(_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK) == (page == 0):
                return True
        image.seek(0)
    except Exception:  # a page that Pillow cannot hold
        return True
    return False


class TiffStack:
    """The full-size pages of a file, as one H x W x C array: page by page, band by band."""

    def __init__(self, data: bytes, max_pixels: int) -> None:
        tifffile = import_extra("tifffile", "tiff", "A TIFF of this kind")
        with _as_sample_error():
            file = tifffile.TiffFile(io.BytesIO(data))
            pages = list(file.pages)
            # tifffile stops quietly at a link that leads out of the file.
            link = struct.unpack_from(file.tiff.offsetformat, data, file.pages.next_page_offset)
            if link[0] >= len(data):
                raise ValueError("it ends before its last page")
            pages = [page for page in pages if not page.subfiletype & _PREVIEW_OR_MASK] or pages
            first = pages[0]
            self._pages = [p for p in pages if (p.shaped, p.dtype) == (first.shaped, first.dtype)]
            if first.dtype is None:
                raise unsupported("this TIFF's number type", "Convert the file, and pack again.")
            _, depth, height, width, _ = first.shaped
            check_pixels(width, height, max_pixels)
            count = len(self._pages) * _pages_behind_one_header(file, len(data))
            for page in self._pages:
                # Each tile is decoded whole, and may be larger than the image.
                values = max(count * math.prod(page.shaped), math.prod(page.chunks))
                size = values * page.dtype.itemsize
                check_claim(size, _PIXEL_BYTES * max_pixels, "bytes of pixels", "max_pixels")
                if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > len(
                    data
                ):
                    raise ValueError("it ends before its pixels do")
            self._bare_pages = None
            if count > len(self._pages):
                if first.dataoffsets[0] + count * first.nbytes > len(data):
                    raise ValueError("it ends before its last page")
                dtype = first.dtype.newbyteorder(file.byteorder)
                bare = np.frombuffer(data, dtype, count * first.size, first.dataoffsets[0])
                self._bare_pages = bare.reshape(count, *first.shaped)
            tag = first.tags.get(_ORIENTATION)
            self._orientation = int(tag.value) if tag else 1
        self.pages = count * depth
        self.bands = self.pages * first.samplesperpixel
        self.dtype: np.dtype[Any] = first.dtype
        self.bits = 8 * first.dtype.itemsize
        self.has_other_pages = len(self._pages) < len(pages)
        self.is_palette = first.photometric == _PALETTE
        self.is_deep_colour = (
            (first.photometric, first.dtype, self.pages) == (_RGB, np.uint16, 1)
            and len(first.extrasamples) == first.samplesperpixel - 3
            and 0 not in first.extrasamples  # a band that is no alpha, such as infrared
        )
        self.size = (width, height) if 5 <= self._orientation <= 8 else (height, width)

    def read(self, first_kind_only: bool = False) -> NDArray[Any]:
        if self.has_other_pages and not first_kind_only:
            raise SampleError(
                "this TIFF has pages of different sizes or types, which fit no one array. Pack "
                "each kind as a field of its own, or read its bytes with tifffile in a map()."
            )
        with _as_sample_error():
            if (stack := self._bare_pages) is None:
                stack = np.stack([p.asarray(squeeze=False, maxworkers=1) for p in self._pages])
            # From page, separate band, depth, row, column, interleaved band.
            values = stack.transpose(3, 4, 0, 2, 1, 5).reshape(*stack.shape[3:5], -1)
        return turned(values, self._orientation)  # as Pillow turns every TIFF


def turned(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    """H x W x C values upright, from the way that an EXIF orientation says they are stored."""
    if 5 <= orientation <= 8:
        values = values.swapaxes(0, 1)
    down, across = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return values[:: -1 if down else 1, :: -1 if across else 1]


@contextmanager
def _as_sample_error() -> Iterator[None]:
    try:
        yield
    except (WdsloadError, MemoryError):
        raise
    except Exception as error:
        if "imagecodecs" in str(error):
            import_extra("imagecodecs", "tiff", "This TIFF's compression")
        if isinstance(error, NotImplementedError | ImportError) or "support" in str(error):
            raise unsupported(f"this TIFF ({error})", "Convert it, and pack again.") from error
        raise damaged("image", error) from error


def encode_tiff(values: NDArray[Any], is_colour: bool = False) -> bytes:
    """H x W x C values of any number type, as one page of bands."""
    tifffile = import_extra("tifffile", "tiff", f"Writing {values.dtype} bands as a TIFF")
    stream = io.BytesIO()
    layout = {"planarconfig": "contig"} if values.shape[2] > 1 else {}
    values = values if layout else values[..., 0]
    photometric = "rgb" if is_colour else "minisblack"
    tifffile.imwrite(stream, values, photometric=photometric, metadata=None, **layout)
    return stream.getvalue()
