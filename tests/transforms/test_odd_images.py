"""Files that break other loaders, on the plain path and on the cropped one."""

import shutil
import subprocess
import tracemalloc

import numpy as np
import pytest
import simplejpeg
import torch
from PIL import Image, ImageFile

from tests.transforms.pictures import encoded, hwc, npy, picture, pillow, transformed
from wdsload import WdsloadError
from wdsload import transforms as T
from wdsload.codecs.decode import decode_field
from wdsload.codecs.jpeg.markers import read_header
from wdsload.codecs.limits import Limits

IMAGE = picture(96, 128)
PLAIN = encoded(IMAGE)


def with_sampling(factors):
    if not shutil.which("cjpeg"):
        pytest.skip("needs cjpeg")
    command = ["cjpeg", "-sample", factors]
    return subprocess.run(command, input=encoded(IMAGE, "PPM"), capture_output=True).stdout


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(IMAGE, exif=exif)


FILES = {
    "png": lambda: encoded(IMAGE, "PNG"),
    "webp": lambda: encoded(IMAGE, "WEBP"),
    "alpha": lambda: encoded(IMAGE.convert("RGBA"), "PNG"),
    "palette": lambda: encoded(IMAGE.convert("P"), "PNG"),
    "grey": lambda: encoded(IMAGE.convert("L")),
    "cmyk": lambda: encoded(IMAGE.convert("CMYK")),
    "ycck": lambda: simplejpeg.encode_jpeg(np.array(IMAGE.convert("CMYK")), colorspace="CMYK"),
    "rgb": lambda: encoded(IMAGE, keep_rgb=True),
    "progressive": lambda: encoded(IMAGE, progressive=True),
    "3x1": lambda: with_sampling("3x1"),
    "4x1": lambda: with_sampling("4x1"),
    "4x2": lambda: with_sampling("4x2"),
    "mixed sampling": lambda: with_sampling("2x2,2x1,1x2"),
    "junk between markers": lambda: PLAIN.replace(b"\xff\xdb", b"junk\xff\xdb", 1),
    "junk before the end": lambda: PLAIN[:-2] + b"junk" * 9 + PLAIN[-2:],
    "junk after the end": lambda: PLAIN + b"junk",
    "exif orientation": turned,
}


@pytest.mark.parametrize("kind", FILES)
def test_rgb_as_pillow_gives_it_whatever_the_name(kind):
    file = FILES[kind]()
    expected = np.asarray(pillow(file))
    assert expected.shape == (96, 128, 3)
    assert np.array_equal(hwc(decode_field("jpg", file, Limits())), expected)
    assert np.array_equal(decode_field("jpg", file, Limits(), ("rgb8",)), expected)
    cropped = transformed({"jpg": file}, T.CenterCrop((20, 40)))["jpg"]
    assert np.array_equal(hwc(cropped), expected[38:58, 44:84])
    small = transformed({"jpg": file}, T.Resize(24))["jpg"]
    assert np.abs(hwc(small) - np.array(pillow(file).resize((32, 24), 2), int)).mean() < 8


def every_path(file):
    yield lambda: decode_field("jpg", file, Limits())
    yield lambda: decode_field("jpg", file, Limits(), ("pil",))
    yield lambda: transformed({"jpg": file}, T.CenterCrop(8))
    yield lambda: transformed({"jpg": file}, T.Resize(16))


@pytest.mark.parametrize("lenient_pillow", [False, True])
@pytest.mark.parametrize("kept", [0.3, 0.95])
@pytest.mark.parametrize(
    "options", [{}, {"restart_marker_blocks": 2}, {"progressive": True}, {"format": "PNG"}]
)
def test_a_truncated_file_is_never_silent_grey(options, kept, lenient_pillow, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient_pillow)
    file = encoded(IMAGE, **options)
    for path in every_path(file[: int(len(file) * kept)]):
        with pytest.raises(WdsloadError, match="damaged"):
            path()


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 2}])
def test_a_truncated_jpeg_that_was_given_an_end_marker(options):
    file = encoded(IMAGE, **options)
    for path in every_path(file[: len(file) * 4 // 10] + b"\xff\xd9"):
        with pytest.raises(WdsloadError, match="damaged"):
            path()


def test_a_small_file_that_declares_a_huge_image_is_refused_before_allocating():
    at = read_header(PLAIN).size_offset
    bomb = PLAIN[:at] + (20_000).to_bytes(2, "big") * 2 + PLAIN[at + 4 : 700]
    tracemalloc.start()
    for file in (bomb, bomb.replace(b"\xff\xdb", b"junk\xff\xdb", 1)):
        for path in every_path(file):
            with pytest.raises(WdsloadError, match="max_pixels"):
                path()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


def test_16_bits_are_not_clipped():
    depth = np.arange(48 * 64, dtype=np.uint16).reshape(48, 64) * 21
    file = encoded(Image.fromarray(depth), "PNG")
    assert np.array_equal(decode_field("png", file, Limits())[0], depth)
    assert np.array_equal(
        transformed({"png": file}, T.CenterCrop(8))["png"][0], depth[20:28, 28:36]
    )
    assert transformed({"png": file}, T.Resize(24))["png"].max() > 60_000
    with pytest.raises(WdsloadError, match="would clip"):
        decode_field("png", file, Limits(), ("rgb8",))


def test_alpha_is_kept_on_request():
    image = IMAGE.convert("RGBA")
    image.putalpha(IMAGE.convert("L"))
    decoded = decode_field("png", encoded(image, "PNG"), Limits(), ("torchrgba8",))
    assert np.array_equal(hwc(decoded), np.asarray(image))


@pytest.mark.parametrize("mode", ["P", "L", "I;16", "npy"])
@pytest.mark.parametrize(
    "ops",
    [
        [T.RandomResizedCrop(40), T.RandomHorizontalFlip(), T.RandomVerticalFlip()],
        [T.RandomShortestSize([70, 150, 500]), T.RandomCrop(64), T.RandomHorizontalFlip()],
    ],
)
def test_masks_keep_their_values_and_stay_aligned(mode, ops):
    labels = np.random.default_rng(0).choice([3, 200], (6, 8)).astype(np.uint8)
    labels = labels.repeat(50, 0).repeat(50, 1)
    mask = Image.fromarray(labels.astype(np.uint16) if mode == "I;16" else labels)
    if mode == "P":
        mask.putpalette(np.random.default_rng(1).bytes(768))
    name, file = ("m.npy", npy(labels)) if mode == "npy" else ("m.png", encoded(mask, "PNG"))
    sample = {"jpg": encoded(Image.fromarray(labels), quality=95), name: file}
    for item in range(15):
        out = transformed(sample, *ops, masks=[name], item=item)
        result = torch.as_tensor(out[name]).reshape(out["jpg"].shape[1:])
        assert set(result.unique().tolist()) <= {3, 200}
        assert ((out["jpg"][0] > 101) != (result == 200)).float().mean() < 0.04


def test_fields_of_different_sizes_are_refused():
    sample = {"jpg": PLAIN, "png": encoded(picture(10, 10), "PNG")}
    with pytest.raises(WdsloadError, match=r"'jpg': \(96, 128\), 'png': \(10, 10\)"):
        transformed(sample, T.RandomCrop(4))
