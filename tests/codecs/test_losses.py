"""A conversion keeps what an image holds and means, unless a flag asks for the loss."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps, features

from tests.codecs.files import chunk, first, noise, photo, png16, saved, tiff
from wdsload import WdsloadError


def stored(dataset):
    return {name: x.permute(1, 2, 0).numpy() for name, x in first(dataset.decode("stored")).items()}


def exif(turn, order=">"):
    tags = Image.Exif()
    tags.endian = order
    tags[0x0112] = turn
    return tags


BANDS = {"photometric": "minisblack", "planarconfig": "contig"}
WRITERS = {
    "16-bit RGB PNG": (png16, 3, "u2"),
    "16-bit RGBA PNG": (png16, 4, "u2"),
    "16-bit RGB TIFF": (lambda values: tiff(values, photometric="rgb"), 3, "u2"),
    "16-bit PPM": (lambda values: b"P6 48 32 65535\n" + values.astype(">u2").tobytes(), 3, "u2"),
    "six bands": (lambda values: tiff(values, **BANDS), 6, "i2"),
    "big-endian 16 bits": (lambda values: tiff(values[..., 0], byteorder=">"), 1, "u2"),
    "doubles": (lambda values: tiff(values[..., 0]), 1, "f8"),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_depth_and_bands_are_kept(store, kind):
    write, bands, dtype = WRITERS[kind]
    values = noise(32, 48, bands, dtype=dtype)
    places = np.arange(32 * 48, dtype=np.uint16).reshape(32, 48)
    sample = {
        "jpg": saved(photo(), "JPEG", exif=exif(6)),
        "flow.tif": write(values),
        "places.png": saved(Image.fromarray(places), "PNG"),
    }
    result = stored(store(sample, shorter_side=10, upright=True, masks=["flow", "places"]))
    (flow,) = (result[name] for name in result if name.startswith("flow"))
    assert flow.shape == (15, 10, bands) and not store.notes
    assert np.array_equal(flow, values.reshape(-1, bands)[result["places.png"][..., 0]])

    flat = np.broadcast_to(values[0, 0], values.shape)
    (shrunk,) = stored(store({"tif": write(flat)}, shorter_side=16, plain="tif")).values()
    np.testing.assert_allclose(shrunk, flat[:16, :24], rtol=1e-6)


def test_deep_colour_as_a_jpeg_is_noted(store):
    assert list(first(store({"png": png16(noise(8, 8, 3, dtype="u2"))}, image_format="jpg"))) == [
        "jpg"
    ]
    assert "reduced to 8 bits" in store.notes


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_black_art_on_a_transparent_ground(store, mode):
    pixels = np.zeros((32, 32, 4), np.uint8)
    pixels[8:24, 8:24, 3] = 255
    data = saved(Image.fromarray(pixels).convert(mode), "PNG")
    result = stored(store({"png": data}, image_format="jpg", plain="png"))["jpg"]
    assert result[0, 0].min() > 250 and result[16, 16].max() < 5 and "white ground" in store.notes
    result = stored(store({"png": data}, image_format="webp", plain="png"))["webp"]
    assert np.array_equal(result[..., 3], pixels[..., 3]) and "white ground" not in store.notes


def test_unused_alpha_is_no_loss(store):
    store({"png": saved(photo().convert("RGBA"), "PNG")}, image_format="jpg")
    assert not store.notes


def test_a_palette_is_kept_in_a_mask(store):
    data = saved(photo().convert("P"), "PNG", transparency=0)
    mask = Image.open(io.BytesIO(first(store({"seg.png": data}, shorter_side=8))["seg.png"]))
    assert (mask.mode, mask.info["transparency"], store.notes) == ("P", 0, "")


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF"])
def test_a_stack_is_refused(store, kind):
    sample = {
        "tif": saved(photo(), kind, save_all=True, append_images=[ImageOps.flip(photo())]),
        "mask.png": saved(photo().convert("L"), "PNG"),
    }
    with pytest.raises(WdsloadError, match="several pages"):
        store(sample, shorter_side=8)


def test_a_jpeg_with_further_pictures_gives_the_one_that_decodes(store):
    data = saved(photo(), "MPO", save_all=True, append_images=[photo()])
    assert first(store({"jpg": data}, shorter_side=8).decode())["jpg"].shape == (3, 8, 12)


PNG = saved(photo(), "PNG")
TURNED = {
    "avif": lambda: saved(photo(), "AVIF", exif=exif(6)),
    "big-endian jpeg": lambda: saved(photo(), "JPEG", exif=exif(6, ">")),
    "little-endian jpeg": lambda: saved(photo(), "JPEG", exif=exif(6, "<")),
    "xmp": lambda: saved(photo(), "JPEG", xmp=b'<rdf:Description tiff:Orientation="6"/>'),
    "tiff": lambda: saved(photo(), "TIFF", exif=exif(6)),
    "late exif": lambda: PNG[:-12] + chunk(b"eXIf", exif(6).tobytes()[6:]) + PNG[-12:],
    "deep": lambda: png16(noise(32, 48, 3, dtype="u2"), chunk(b"eXIf", exif(6).tobytes()[6:])),
}


@pytest.mark.parametrize("kind", TURNED)
def test_orientation_in_any_format(store, kind):
    if kind == "avif" and "avif" not in features.get_supported():
        pytest.skip("this Pillow has no AVIF")
    (upright,) = stored(store({"png": TURNED[kind]()}, upright=True)).values()
    assert upright.shape == (48, 32, 3)
    if kind == "deep":  # whose result could hold no tag
        with pytest.raises(WdsloadError, match="--upright"):
            store({"png": TURNED[kind]()}, shorter_side=8)
        return
    (data,) = first(store({"png": TURNED[kind]()}, shorter_side=8)).values()
    shown = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert shown.size == (8, 12)


@pytest.mark.parametrize(
    "options", [{"shorter_side": 8}, {"check_images": True}, {"image_format": "webp"}]
)
@pytest.mark.parametrize("cut", [6, 30, 200])
def test_a_conversion_names_the_field_that_it_cannot_read(store, options, cut):
    for data in PNG, tiff(noise(32, 48, 6), **BANDS):
        with pytest.raises(WdsloadError, match=r"'left\.png'"):
            store({"left.png": data[:cut]}, **options)


def test_a_resized_pgm_mask_keeps_its_labels(store):
    labels = np.repeat(np.array([0, 3, 20, 7], np.uint8), 16).reshape(8, 8)
    sample = {"mask.pgm": b"P5 8 8 20\n" + labels.tobytes()}
    packed = stored(store(sample, shorter_side=4, masks="mask"))
    assert packed["mask.png"][:, 0, 0].tolist() == [0, 3, 20, 7]


@pytest.mark.parametrize("extension", ["png", "webp"])
def test_the_colours_under_transparent_pixels_outlast_shrinking(store, extension):
    values = np.full((32, 48, 4), 200, np.uint8)
    values[:16, :, 3], values[16:24, :, 3] = 0, 1
    sample = {"png": saved(Image.fromarray(values), "PNG")}
    shrunk = stored(store(sample, shorter_side=16, image_format=extension))[extension]
    assert abs(shrunk[..., :3].astype(int) - 200).max() <= 2
    assert shrunk[0, 0, 3] == 0 and shrunk[-1, 0, 3] >= 199
