"""The C kernel, in both forms: libjpeg-turbo's crops, Pillow's resizes, and no silent damage."""

import shutil
import threading
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.images.pictures import encoded, picture, pillow
from tools.fuzz import kernel as fuzzer
from wdsload.codecs.jpeg import kernel
from wdsload.codecs.jpeg.entry_points import find_entry_points

pytestmark = pytest.mark.skipif(kernel.native is None, reason="the C kernel is not built")
needs_cjpeg = pytest.mark.skipif(not shutil.which("cjpeg"), reason="needs cjpeg")
lengths = st.integers(1, 20) | st.integers(1, 260)


@pytest.fixture(params=["on", "portable"], autouse=True, scope="module")
def path(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WDSLOAD_KERNEL", request.param)
        yield


def span(start, stop, size=None, keep=None, flip=False):
    size = size or stop - start
    return start, stop, size, *(keep or (0, size)), flip


def draw_range(data, length):
    edges = st.sampled_from([0, length - 1]) | st.integers(0, length - 1)
    low, high = sorted([data.draw(edges), data.draw(edges)])
    return low, high + 1


def blank(down, across, channels=3):
    return np.full((down[4] - down[3], across[4] - across[3], channels), 77, np.uint8)


def cropped(source, down, across, filter=kernel.BILINEAR, points=None):
    out = blank(down, across, 3 if isinstance(source, bytes) else source.shape[2])
    [outcome] = kernel.render(
        [kernel.Job(source, points, [kernel.Crop(out, down, across, filter)])]
    )
    return outcome, out


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@needs_cjpeg
@settings(max_examples=120, derandomize=True)
@given(lengths, lengths, st.sampled_from(fuzzer.SAMPLINGS), st.data())
def test_crops_are_libjpeg_turbos_bit_for_bit(height, width, sampling, data):
    pixels = data.draw(
        st.sampled_from([np.asarray(picture(height, width)), noise(height, width, 3)])
    )
    options = ["-quality", data.draw(st.sampled_from(["5", "75", "95", "100"]))]
    options += ["-restart", data.draw(st.sampled_from(["0", "0", "1B", "7B", "1", "3"]))]
    file = fuzzer.write_jpeg(pixels, sampling, *options, *["-optimize"] * data.draw(st.booleans()))
    whole, points = np.asarray(pillow(file)), find_entry_points(file)
    assert kernel.read_sizes([file]) == [(height, width)]
    assert len(points) <= 0.02 * len(file)
    for given_points in (None, points):
        rows, columns = draw_range(data, height), draw_range(data, width)
        outcome, out = cropped(file, span(*rows), span(*columns), points=given_points)
        assert outcome == ("kernel with entry points" if given_points else "kernel")
        assert np.array_equal(out, whole[slice(*rows), slice(*columns)])


@pytest.mark.parametrize("subsampling", [0, 1, 2])
def test_an_image_of_many_bands_that_outgrows_the_scratch_memory(subsampling):
    file = encoded(Image.fromarray(noise(1500, 3000, 3)), quality=100, subsampling=subsampling)
    points = find_entry_points(file)
    outcome, out = cropped(file, span(3, 1499), span(5, 2999), points=points)
    assert outcome == "kernel with entry points"
    assert np.array_equal(out, np.asarray(pillow(file))[3:1499, 5:2999])


def resized_by_pillow(plane, height, width, filter):
    """In Pillow 13's order of passes, whichever Pillow is installed."""
    image, resample = Image.fromarray(plane), [Image.BILINEAR, Image.BICUBIC][filter]
    if image.height > height and image.height - height > 2 * (image.width - width):
        image = image.resize((image.width, height), resample)
    return np.asarray(image.resize((width, height), resample))


@settings(max_examples=150, derandomize=True)
@given(lengths, lengths, st.integers(1, 4), st.sampled_from([0, 1]), st.booleans(), st.data())
def test_resizes_are_within_two_levels_of_pillow(height, width, channels, filter, is_harsh, data):
    source = noise(height, width, channels)
    source = source // 128 * 255 if is_harsh else source
    spans = []
    for length in (height, width):
        start, stop = draw_range(data, length)
        size = data.draw(lengths | st.just(stop - start))
        spans.append(span(start, stop, size, draw_range(data, size), data.draw(st.booleans())))
    down, across = spans
    box = source[down[0] : down[1], across[0] : across[1]]
    planes = [resized_by_pillow(box[..., c], down[2], across[2], filter) for c in range(channels)]
    expected = np.stack(planes, -1)[down[3] : down[4], across[3] : across[4]]
    expected = expected[:: -1 if down[5] else 1, :: -1 if across[5] else 1]
    outcome, out = cropped(source, down, across, filter)
    assert outcome == "kernel resize"
    assert np.abs(out.astype(int) - expected).max() <= 2


def test_every_cpu_and_compiler_gives_these_bytes():
    source = (np.arange(90 * 70 * 3) ** 2 % 251).astype(np.uint8).reshape(90, 70, 3)
    sums = [
        zlib.crc32(cropped(source, span(1, 90, height), span(2, 69, width), filter)[1])
        for filter in (kernel.BILINEAR, kernel.BICUBIC)
        for height, width in ((131, 97), (7, 50), (60, 9))
    ]
    assert sums == [3413737237, 3668677433, 64399611, 3486915034, 104585243, 124243069]


def test_a_thousandfold_shrink_keeps_the_mean():
    _, out = cropped(np.full((4000, 5000, 1), 201, np.uint8), span(0, 4000, 3), span(0, 5000, 2), 1)
    assert (out == 201).all()


def test_pixels_may_have_any_strides():
    source = noise(3, 60, 80).transpose(1, 2, 0)[::-1, ::2]
    spans = span(2, 55, 31), span(1, 40, 47)
    assert np.array_equal(cropped(source, *spans)[1], cropped(source.copy("C"), *spans)[1])


def test_only_the_output_is_written():
    canvas = np.zeros((40, 50, 3), np.uint8)
    source = np.full((64, 64, 3), 9, np.uint8)
    for down, across in ((span(0, 64, 30), span(0, 64, 21)), (span(0, 20, 30), span(0, 9, 21))):
        kernel.render([(source, None, [(canvas[4:34, 5:26], down, across, kernel.BICUBIC)])])
        assert (canvas[4:34, 5:26] == 9).all() and canvas.sum() == 9 * 30 * 21 * 3


def test_many_crops_of_one_decode_equal_those_made_alone():
    file = encoded(picture(200, 300), quality=90)
    orders = [
        (span(5, 100, 48), span(10, 290, 48, flip=True), kernel.BICUBIC),
        (span(20, 199, 16, flip=True), span(200, 230, 40), kernel.BILINEAR),
        (span(150, 160), span(0, 7), kernel.BILINEAR),
    ]
    crops = [(blank(*order[:2]), *order) for order in orders]
    assert kernel.render([(file, None, crops)]) == ["kernel"]
    for out, *order in crops:
        assert np.array_equal(out, cropped(file, *order)[1])


def test_threads_do_not_disturb_each_other():
    files = [encoded(picture(200, 300, seed), quality=95) for seed in range(4)]
    right = []

    def work(file):
        whole = np.asarray(pillow(file))
        for _ in range(30):
            right.append(np.array_equal(cropped(file, span(0, 200), span(0, 300))[1], whole))

    threads = [threading.Thread(target=work, args=[file]) for file in files]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 120


def test_stale_damaged_and_foreign_entry_points_are_ignored():
    file = encoded(picture(160, 200), quality=95, subsampling=0)
    points, box = find_entry_points(file), (span(90, 150), span(100, 190))
    expected = np.asarray(pillow(file))[90:150, 100:190]
    others = [b"", points[:-8], points + bytes(8), find_entry_points(encoded(picture(160, 200, 1)))]
    others += [
        points[:at] + bytes([points[at] ^ 4]) + points[at + 1 :] for at in range(len(points))
    ]
    for other in others:
        outcome, out = cropped(file, *box, points=other)
        assert outcome == "kernel" and np.array_equal(out, expected)
    assert cropped(file, *box, points=memoryview(points))[0] == "kernel with entry points"

    at = file.index(b"\xff\xdb") + 5  # the same length and scan, under another quantizer
    edited = file[:at] + bytes([file[at] + 1]) + file[at + 1 :]
    assert cropped(edited, *box, points=points)[0] == "kernel"
    assert fuzzer.signed(bytes(8) + points[8:], file) == points


@pytest.mark.parametrize("restart", [0, 4])
@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
def test_a_scan_that_is_cut_below_the_crop_is_handed_back(restart, ending):
    file = encoded(picture(160, 200), quality=95, restart_marker_blocks=restart)
    for size in (len(file) // 2, len(file) - 5):
        cut = file[:size] + ending
        assert find_entry_points(cut) == b""
        for points in (None, find_entry_points(file)):
            assert cropped(cut, span(0, 8), span(0, 8), points=points)[0] == "irregular scan"


def test_it_says_why_it_hands_a_file_back():
    image = picture(32, 32)
    file = encoded(image)
    reasons = {
        "not a JPEG": encoded(image, "PNG"),
        "progressive": encoded(image, progressive=True),
        "CMYK or RGB": encoded(image.convert("CMYK")),
        "not baseline": file.replace(b"\xff\xc0", b"\xff\xc9", 1),
        "irregular header": file[:100],
    }
    assert kernel.read_sizes([*reasons.values(), None]) == [*reasons, "not a JPEG"]
    assert kernel.read_sizes([encoded(image, keep_rgb=True)]) == ["CMYK or RGB"]
    for reason, source in reasons.items():
        assert cropped(source, span(0, 8), span(0, 8))[0] == reason
        assert find_entry_points(source) == b""
    assert cropped(np.zeros((8, 8, 3), "f4"), span(0, 8), span(0, 8))[0] == "unusual array layout"


@pytest.mark.parametrize(
    "down", [span(0, 33, 8), span(-1, 7), span(4, 4, 8), span(0, 32, 9), span(0, 32, 6, (0, 8))]
)
def test_impossible_geometry_is_refused(down):
    crop = np.empty((8, 8, 3), np.uint8), down, span(0, 8), kernel.BILINEAR
    with pytest.raises(ValueError, match="does not fit"):
        kernel.render([(encoded(picture(32, 32)), None, [crop])])


@needs_cjpeg
def test_a_short_fuzz(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = fuzzer.run(300, seed=0)
    assert min(results[name] for name in ("equal to libjpeg-turbo", "irregular scan")) > 25
