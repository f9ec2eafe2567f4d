"""Sound images give their values, or an error that says what would be lost."""

import io
import shutil
import subprocess

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFile, ImageOps, PngImagePlugin

from tests.codecs.files import chunk, first, noise, photo, png16, saved, tiff
from wdsload import WdsloadError
from wdsload.codecs.decode import decode_field
from wdsload.codecs.facts import facts_of
from wdsload.codecs.limits import Limits

GREY = {"photometric": "minisblack"}


def decoded(data, *specs):
    return decode_field("tif", data, Limits(), specs).numpy()


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "i8", "f2", "f4", "f8"])
def test_every_layout_of_tiff_gives_its_values(dtype):
    layouts = [(1, None), (1, "separate"), (3, None)]
    layouts += [(bands, planar) for bands in (2, 3, 4, 6) for planar in ("contig", "separate")]
    for bands, planar in layouts:
        values = noise(bands, 20, 24, dtype=dtype)
        stored = values.transpose(1, 2, 0) if planar == "contig" else values.squeeze()
        for order in "<>":
            for options in {}, {"compression": "zlib"}, {"compression": "lzw", "tile": (16, 16)}:
                data = tiff(
                    stored,
                    planarconfig=planar if bands > 1 else None,
                    byteorder=order,
                    **GREY,
                    **options,
                )
                result = decoded(data)
                if (dtype, bands) == ("u1", 1):  # a grey picture
                    result = result[:1]
                assert np.array_equal(result, values), (bands, planar, order, options)
                assert facts_of("tif", data) == {"width": 24, "height": 20}


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_fourth_band_is_no_alpha(dtype):
    values = noise(8, 9, 4, dtype=dtype)
    data = tiff(values, photometric="rgb", extrasamples=["unspecified"])
    assert np.array_equal(decoded(data), values.transpose(2, 0, 1))
    with pytest.raises(WdsloadError, match="with no spec"):
        decoded(data, "torchrgb")


def test_previews_are_no_pages_and_pages_of_another_size_are_refused():
    def with_a_small_page(kind):
        stream = io.BytesIO()
        with tifffile.TiffWriter(stream) as writer:
            writer.write(values)
            writer.write(values[::2, ::2], subfiletype=kind)
        return stream.getvalue()

    values = noise(16, 16, 3)
    assert np.array_equal(decoded(with_a_small_page(1)), values.transpose(2, 0, 1))
    with pytest.raises(WdsloadError, match="pages of different sizes"):
        decoded(with_a_small_page(0))


@pytest.mark.parametrize("turn", range(1, 9))
def test_both_tiff_readers_turn_alike(turn):
    values, tag = noise(4, 6), [(274, "H", 1, turn)]
    by_pillow, by_tifffile = (tiff(values.astype(t), extratags=tag) for t in ("f4", "f8"))
    assert np.array_equal(decoded(by_pillow), decoded(by_tifffile))
    assert facts_of("tif", by_tifffile)["height"] == decoded(by_pillow).shape[1]


DEEP = noise(8, 9, 3, dtype="u2")
DEEP_FILES = {
    "png": png16(DEEP),
    "tiff": tiff(DEEP, photometric="rgb"),
    "planar tiff": tiff(DEEP.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
    "ppm": b"P6\n# 1 2\n9 8\n65535\n" + DEEP.astype(">u2").tobytes(),
}


@pytest.mark.parametrize("kind", DEEP_FILES)
def test_deep_colour_keeps_its_values(store, kind):
    expected = DEEP.transpose(2, 0, 1)
    assert np.array_equal(store.decoded("png", DEEP_FILES[kind], "stored"), expected)
    assert np.array_equal(decoded(DEEP_FILES[kind]), expected)


def test_an_animation_is_refused_unless_a_spec_asks_for_one_frame(store):
    data = saved(photo(), "GIF", save_all=True, append_images=[ImageOps.flip(photo())])
    with pytest.raises(WdsloadError, match="it is an animation"):
        store.decoded("gif", data)
    assert store.decoded("gif", data, "torchrgb8").shape == (3, 32, 48)


def test_png_metadata_does_not_stand_in_the_way(store):
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", "<li/>" * 300_000, zip=True)
    plain = saved(photo(), "PNG")
    files = [
        saved(photo(), "PNG", pnginfo=info),
        saved(photo(), "PNG", icc_profile=bytes(2_000_000)),
        plain[:-12] + chunk(*info.chunks[0][:2]) + plain[-12:],
    ]
    for data in files:
        assert np.array_equal(decoded(data), decoded(plain))
        assert first(store({"png": data}, shorter_side=8).decode())["png"].shape == (3, 8, 12)


@pytest.mark.skipif(not shutil.which("jpegtran"), reason="needs jpegtran")
def test_a_large_arithmetic_coded_jpeg():
    data = saved(Image.fromarray(noise(400, 400, 3)), "JPEG", quality=95)
    recoded = subprocess.run(["jpegtran", "-arithmetic"], input=data, capture_output=True).stdout
    assert len(recoded) > 100_000
    assert np.array_equal(decoded(recoded), decoded(data))


def test_what_cannot_be_read_is_not_called_damaged():
    jpeg, bmp, scan = saved(photo(), "JPEG"), saved(photo(), "BMP"), tiff(noise(8, 8))
    files = [
        b"\0\0\0\x18ftypheic" + bytes(99),
        jpeg.replace(b"\xff\xc0\x00\x11\x08", b"\xff\xc1\x00\x11\x0c"),  # 12 bits
        bmp[:30] + b"\x04" + bmp[31:],  # a JPEG inside
        scan.replace(b"\x03\x01\x03\0\x01\0\0\0\x01\0", b"\x03\x01\x03\0\x01\0\0\0\x09\0"),  # JBIG
    ]
    for data in files:
        with pytest.raises(WdsloadError, match="not supported") as error:
            decoded(data)
        assert "damaged" not in str(error.value)


@pytest.mark.parametrize("lenient_pillow", [False, True])
@pytest.mark.parametrize("kind", ["BMP", "GIF", "PPM", "TGA", "TIFF", "WEBP", "stack"])
def test_a_cut_file_is_an_error(monkeypatch, kind, lenient_pillow):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient_pillow)
    data = tiff(noise(5, 20, 20), **GREY) if kind == "stack" else saved(photo(), kind)
    decoded(data)
    with pytest.raises(WdsloadError, match="damaged"):
        decoded(data[: len(data) * 6 // 10])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF"])
def test_facts_of_an_image(kind):
    assert facts_of("left.jpg", saved(photo(), kind)) == {"width": 48, "height": 32}
    assert facts_of("jpg", b"junk") == facts_of("txt", saved(photo(), kind)) == {}
