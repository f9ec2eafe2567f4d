"""A box of a JPEG has the pixels of a full decode, with or without restart markers."""

import shutil
import subprocess

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.images.pictures import encoded, picture, pillow
from wdsload.codecs.jpeg import partial as jpeg
from wdsload.codecs.jpeg.markers import read_header
from wdsload.codecs.jpeg.partial import decode_jpeg, largest_reduction

SUBSAMPLINGS = ["444", "422", "420", "440", "411", "Gray"]


@pytest.fixture
def path():
    """All of this is the simplejpeg path."""


def draw_box(data, height, width):
    def span(length):
        edges = st.sampled_from([0, length - 1]) | st.integers(0, length - 1)
        low, high = sorted([data.draw(edges), data.draw(edges)])
        return low, high + 1

    (top, bottom), (left, right) = span(height), span(width)
    return top, left, bottom, right


def assert_box_matches(data, file):
    header = read_header(file)
    reduction = largest_reduction(header, data.draw(st.sampled_from([1, 1, 4, 8, 16])))
    whole = decode_jpeg(file, header, None, reduction)
    if whole is None:  # left to Pillow, as a whole
        return
    if reduction == 1:
        assert np.array_equal(whole, np.asarray(pillow(file)))
    top, left, bottom, right = box = draw_box(data, *whole.shape[:2])
    assert np.array_equal(decode_jpeg(file, header, box, reduction), whole[top:bottom, left:right])


@settings(max_examples=400)
@given(st.integers(1, 260), st.integers(1, 260), st.sampled_from([0, 1, 2, "L"]), st.data())
def test_boxes_of_what_pillow_writes(height, width, subsampling, data):
    image = picture(height, width)
    options = {"restart_marker_blocks": data.draw(st.sampled_from([0, 1, 2, 3, 4, 5, 11, 40]))}
    if subsampling == "L":
        image = image.convert("L")
    else:
        options["subsampling"] = subsampling
    assert_box_matches(data, encoded(image, quality=90, **options))


@pytest.mark.skipif(not shutil.which("jpegtran"), reason="needs jpegtran")
@settings(max_examples=300)
@given(st.integers(1, 260), st.integers(1, 260), st.sampled_from(SUBSAMPLINGS), st.data())
def test_boxes_of_every_subsampling_with_markers_from_jpegtran(height, width, subsampling, data):
    file = simplejpeg.encode_jpeg(np.array(picture(height, width)), 90, "RGB", subsampling)
    restart = data.draw(st.sampled_from(["0", "1B", "2B", "3B", "7B", "1", "2"]))
    command = ["jpegtran", "-optimize", "-restart", restart]
    file = subprocess.run(command, input=file, capture_output=True, check=True).stdout
    assert_box_matches(data, file)


@pytest.fixture
def decoded_sizes(monkeypatch):
    sizes, decode = [], simplejpeg.decode_jpeg

    def spy(file, **options):
        sizes.append(simplejpeg.decode_jpeg_header(file)[:2])
        return decode(file, **options)

    monkeypatch.setattr(jpeg.simplejpeg, "decode_jpeg", spy)
    return sizes


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({}, (180, 512)),
        ({"restart_marker_rows": 1}, (512, 512)),
        ({"progressive": True}, (512, 512)),
    ],
)
def test_only_what_the_box_needs_is_decoded(options, size, decoded_sizes):
    file = encoded(picture(512, 512), subsampling=0, **options)
    pixels = decode_jpeg(file, read_header(file), (130, 200, 180, 250))
    assert np.array_equal(pixels, np.asarray(pillow(file))[130:180, 200:250])
    assert decoded_sizes == [size]


def test_a_lossless_frame_is_never_given_to_simplejpeg():
    file = encoded(picture(64, 64))
    assert read_header(file.replace(b"\xff\xc0", b"\xff\xc3", 1)) is None


@pytest.mark.parametrize(("shrink", "scale"), [(1, 1), (3.9, 1), (4, 2), (8, 4), (15, 4), (40, 8)])
def test_dct_scaling_leaves_a_twofold_shrink_to_hide_it(shrink, scale):
    assert largest_reduction(read_header(encoded(picture(64, 64))), shrink) == scale
