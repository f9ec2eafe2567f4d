"""The first rows of a JPEG have the pixels of a full decode, with or without restart markers."""

import shutil
import subprocess

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.transforms.pictures import encoded, picture, pillow
from wdsload.codecs.jpeg import partial as jpeg
from wdsload.codecs.jpeg.markers import read_header
from wdsload.codecs.jpeg.partial import decode_jpeg

SUBSAMPLINGS = ["444", "422", "420", "440", "411", "Gray"]


def assert_rows_match(data, file):
    header = read_header(file)
    rows = data.draw(st.integers(1, header.height))
    pixels = decode_jpeg(file, header, rows)
    if decode_jpeg(file, header) is not None:  # or else it is left to Pillow
        assert np.array_equal(pixels[:rows], np.asarray(pillow(file))[:rows])


@settings(max_examples=400)
@given(st.integers(1, 260), st.integers(1, 260), st.sampled_from([0, 1, 2, "L"]), st.data())
def test_rows_of_what_pillow_writes(height, width, subsampling, data):
    image = picture(height, width)
    options = {"restart_marker_blocks": data.draw(st.sampled_from([0, 1, 2, 3, 4, 5, 11, 40]))}
    if subsampling == "L":
        image = image.convert("L")
    else:
        options["subsampling"] = subsampling
    assert_rows_match(data, encoded(image, quality=90, **options))


@pytest.mark.skipif(not shutil.which("jpegtran"), reason="needs jpegtran")
@settings(max_examples=300)
@given(st.integers(1, 260), st.integers(1, 260), st.sampled_from(SUBSAMPLINGS), st.data())
def test_rows_of_every_subsampling_with_markers_from_jpegtran(height, width, subsampling, data):
    file = simplejpeg.encode_jpeg(np.array(picture(height, width)), 90, "RGB", subsampling)
    restart = data.draw(st.sampled_from(["0", "1B", "2B", "3B", "7B", "1", "2"]))
    command = ["jpegtran", "-optimize", "-restart", restart]
    file = subprocess.run(command, input=file, capture_output=True, check=True).stdout
    assert_rows_match(data, file)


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
    pixels = decode_jpeg(file, read_header(file), 178)
    assert np.array_equal(pixels[:178], np.asarray(pillow(file))[:178])
    assert decoded_sizes == [size]


def test_a_lossless_frame_is_never_given_to_simplejpeg():
    file = encoded(picture(64, 64))
    assert read_header(file.replace(b"\xff\xc0", b"\xff\xc3", 1)) is None
