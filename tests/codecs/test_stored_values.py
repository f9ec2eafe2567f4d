"""Files of which Pillow shows other values, or fewer, than they hold."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.codecs.files import chunk, first, noise, photo, saved, tiff
from wdsload import WdsloadError
from wdsload import transforms as T

LABELS = np.array([0, 1, 3], np.uint8)[noise(8, 12) % 3].repeat(4, 0).repeat(4, 1)


def shallow_png(bits):
    rows = np.packbits(np.unpackbits(LABELS[..., None], 2)[..., -bits:].reshape(32, -1), 1)
    header = struct.pack(">IIBBBBB", 48, 32, bits, 0, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    body = chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + body


MASKS = {
    "2-bit PNG": (lambda: shallow_png(2), LABELS),
    "4-bit PNG": (lambda: shallow_png(4), LABELS),
    "4-bit TIFF": (lambda: tiff(LABELS, bitspersample=4), LABELS),
    "0 is white": (lambda: tiff(LABELS, photometric="miniswhite"), LABELS),
    "deflated": (lambda: tiff(LABELS, photometric="miniswhite", compression="zlib"), LABELS),
    "tifffile's booleans": (lambda: tiff(LABELS == 3), LABELS == 3),
    "Pillow's booleans": (lambda: saved(Image.fromarray(LABELS == 3), "TIFF"), LABELS == 3),
}


@pytest.mark.parametrize("kind", MASKS)
def test_grey_is_neither_stretched_nor_inverted(store, kind):
    write, labels = MASKS[kind]
    sample = {"jpg": saved(photo(), "JPEG"), "mask.png": write()}
    shown = np.array(Image.open(io.BytesIO(write())).convert("L"))
    for step in (1, 2):
        dataset = store(sample, shorter_side=32 // step)
        whole = dataset.transform("jpg", T.CenterCrop((32 // step, 48 // step)), masks=["mask.png"])
        for values in first(dataset.decode("stored")), first(whole):
            assert np.array_equal(values["mask.png"].squeeze(), labels[::step, ::step])
        assert np.array_equal(first(dataset.decode())["mask.png"][0], shown[::step, ::step])


@pytest.mark.parametrize("options", [{"imagej": True}, {"imagej": True, "byteorder": ">"}, {}])
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_a_stack_with_one_page_header(store, dtype, options):
    stack = noise(6, 32, 48, dtype=dtype)
    data = tiff(stack, truncate=True, **options)
    assert np.array_equal(store.decoded("tif", data), stack)
    with pytest.raises(WdsloadError, match="damaged"):
        store.decoded("tif", data[:-2000])


def test_one_page_that_still_has_the_description_of_its_stack(store):
    page = Image.fromarray(LABELS)
    data = saved(page, "TIFF", description="ImageJ=1.54\nimages=6\nslices=6\n")
    assert np.array_equal(store.decoded("tif", data), [LABELS] * 3)


def test_a_metamorph_stack(store):
    stack = noise(3, 32, 48, dtype="u2")
    planes = [1, 1, 2451545, 0, 2451545, 0] * 3  # for each: its distance, and two dates
    data = tiff(stack[0], metadata=None, extratags=[(33628, 4, 2, (0, 0)), (33629, 5, 9, planes)])
    # MetaMorph counts planes in these tags, not values.
    data = data.replace(struct.pack("<HHI", 33629, 5, 9), struct.pack("<HHI", 33629, 5, 3))
    data = data.replace(struct.pack("<HHI", 33628, 4, 2), struct.pack("<HHI", 33628, 4, 1))
    assert np.array_equal(store.decoded("tif", data + stack[1:].tobytes()), stack)
