"""The C kernel, in both forms: libjpeg-turbo's crops, Pillow's resizes, and no silent damage."""

import shutil
import threading
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.transforms.pictures import encoded, picture, pillow
from tools.fuzz import kernel as fuzzer
from wdsload import kernel

pytestmark = pytest.mark.usefixtures("both_forms")
needs_cjpeg = pytest.mark.skipif(not shutil.which("cjpeg"), reason="needs cjpeg")
lengths = st.integers(1, 20) | st.integers(1, 260)


def find_entry_points(jpeg):
    return kernel.find_entry_points([jpeg])[0]


def span(start, stop, size=None, keep=None, flip=False):
    size = size or stop - start
    return start, stop, size, *(keep or (0, size)), flip


def draw_range(data, length):
    edges = st.sampled_from([0, length - 1]) | st.integers(0, length - 1)
    low, high = sorted([data.draw(edges), data.draw(edges)])
    return low, high + 1


def cropped(source, down, across, filter=kernel.BILINEAR, points=None):
    outcome, [out] = fuzzer.render(source, [fuzzer.Crop(down, across, filter)], points)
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
    assert kernel.read_sizes([file]).tolist() == [[0, height, width]]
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
    image, resample = (
        Image.fromarray(plane),
        [Image.BILINEAR, Image.BICUBIC, Image.NEAREST][filter - 1],
    )
    if image.height > height and image.height - height > 2 * (image.width - width):
        image = image.resize((image.width, height), resample)
    return np.asarray(image.resize((width, height), resample))


@settings(max_examples=150, derandomize=True)
@given(lengths, lengths, st.integers(1, 4), st.integers(1, 3), st.booleans(), st.data())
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
    assert outcome == "kernel, not a JPEG"
    assert np.abs(out.astype(int) - expected).max() <= (0 if filter == kernel.NEAREST else 2)


def test_every_cpu_and_compiler_gives_these_bytes():
    source = (np.arange(90 * 70 * 3) ** 2 % 251).astype(np.uint8).reshape(90, 70, 3)
    sums = [
        zlib.crc32(cropped(source, span(1, 90, height), span(2, 69, width), filter)[1])
        for filter in (kernel.BILINEAR, kernel.BICUBIC)
        for height, width in ((131, 97), (7, 50), (60, 9))
    ]
    assert sums == [3413737237, 3668677433, 64399611, 3486915034, 104585243, 124243069]


def test_a_thousandfold_shrink_keeps_the_mean():
    _, out = cropped(
        np.full((4000, 5000, 1), 201, np.uint8), span(0, 4000, 3), span(0, 5000, 2), kernel.BICUBIC
    )
    assert (out == 201).all()


def test_pixels_may_have_any_strides():
    source = noise(3, 60, 80).transpose(1, 2, 0)[::-1, ::2]
    spans = span(2, 55, 31), span(1, 40, 47)
    assert np.array_equal(cropped(source, *spans)[1], cropped(source.copy("C"), *spans)[1])


def test_many_crops_of_one_decode_equal_those_made_alone():
    file = encoded(picture(200, 300), quality=90)
    orders = [
        (span(5, 100, 48), span(10, 290, 48, flip=True), kernel.BICUBIC),
        (span(20, 199, 16, flip=True), span(200, 230, 40), kernel.BILINEAR),
        (span(150, 160), span(0, 7), kernel.BILINEAR),
    ]
    outcome, outs = fuzzer.render(file, [fuzzer.Crop(*order) for order in orders])
    assert outcome == "kernel"
    for out, order in zip(outs, orders, strict=True):
        assert np.array_equal(out, cropped(file, *order)[1])


def test_entry_points_are_the_same_alone_and_in_lockstep():
    files = [b"", encoded(picture(99, 99), "PNG"), encoded(picture(160, 200).convert("L"))]
    for seed in range(24):
        image = picture(90 + 9 * seed, 200, seed) if seed % 4 else Image.fromarray(noise(70, 90, 3))
        options = {"quality": (80, 95, 100)[seed % 3], "subsampling": seed // 8}
        file = encoded(image, optimize=seed % 2, restart_marker_blocks=seed % 5 * 3, **options)
        files += [file, file[:-900] + b"\xff\0" * 9 + file[-882:], file[:-300] + file[-2:]]
    alone = list(map(find_entry_points, files))
    assert all(alone[3::3]) and not any(alone[5::3])
    assert kernel.find_entry_points(files) == alone
    assert kernel.find_entry_points([]) == []


def test_entry_points_of_another_size_or_version_are_ignored():
    file = encoded(picture(160, 200), quality=95, subsampling=0)
    points, box = find_entry_points(file), (span(90, 150), span(100, 190))
    expected = np.asarray(pillow(file))[90:150, 100:190]
    for other in (b"", points[:-8], points + bytes(8), points[:8] + b"\2" + points[9:]):
        outcome, out = cropped(file, *box, points=other)
        assert outcome == "kernel" and np.array_equal(out, expected)


def test_threads_share_the_jobs_of_one_table():
    files = [
        encoded(picture(200, 300, seed), quality=95, optimize=seed > 1) for seed in range(4)
    ] * 10
    out = np.zeros((len(files), 200, 300, 3), np.uint8)
    crops = np.zeros((len(files), kernel.CROP_COLUMNS), int)
    crops[:, kernel.DOWN], crops[:, kernel.ACROSS] = span(0, 200), span(0, 300)
    crops[:, kernel.FRAME], crops[:, kernel.FILTER] = range(len(files)), kernel.BILINEAR
    jobs = kernel.Jobs(files, [None] * 40, [out], np.arange(41), crops, np.empty((0, 1)))
    threads = [threading.Thread(target=jobs.run) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert jobs.outcomes() == [0] * 40
    assert np.array_equal(out, [np.asarray(pillow(file)) for file in files])


@pytest.mark.parametrize("restart", [0, 4])
@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
def test_a_scan_that_is_cut_below_the_crop_is_handed_back(restart, ending):
    file = encoded(picture(160, 200), quality=95, restart_marker_blocks=restart)
    for size in (len(file) // 2, len(file) - 5):
        cut = file[:size] + ending
        assert find_entry_points(cut) == b""
        assert cropped(cut, span(0, 8), span(0, 8))[0] == "irregular scan"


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
    refusals = kernel.read_sizes([*reasons.values(), None, encoded(image, keep_rgb=True)])[:, 0]
    assert [kernel.OUTCOMES[n] for n in refusals] == [*reasons, "not a JPEG", "CMYK or RGB"]
    for reason, source in reasons.items():
        assert cropped(source, span(0, 8), span(0, 8))[0] == reason
        assert find_entry_points(source) == b""


@pytest.mark.parametrize(
    "down", [span(0, 33, 8), span(-1, 7), span(4, 4, 8), span(0, 32, 1 << 25, (0, 8))]
)
def test_impossible_geometry_is_refused(down):
    with pytest.raises(ValueError, match="do not fit"):
        cropped(encoded(picture(32, 32)), down, span(0, 8))


@needs_cjpeg
def test_a_short_fuzz(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = fuzzer.run(300, seed=0)
    assert min(results[name] for name in ("equal to libjpeg-turbo", "irregular scan")) > 25
