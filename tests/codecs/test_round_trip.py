"""What is written reads back equal, or is refused when it is written."""

import io
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

import wdsload
from tests.codecs.files import first, noise, photo, tiff
from wdsload import WdsloadError
from wdsload.codecs.decode import decode_field
from wdsload.codecs.encode import encode_field
from wdsload.codecs.limits import Limits
from wdsload.errors import SampleError, UsageError

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=120)
texts = st.text() | st.from_regex(r"\A[ +-]?[0-9_]{1,5}\n?\Z")
plain = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
numbers = arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes()


def round_trip(field, value, *specs):
    return decode_field(field, encode_field(field, value), Limits(allow_pickle=True), specs)


@seeded
@given(st.sampled_from(["cls", "cls2", "class", "count", "index", "inx", "id.gz"]), st.integers())
def test_whole_numbers(field, number):
    assert round_trip(field, number) == number


@seeded
@given(st.sampled_from(["txt", "text", "transcript", "txt.gz"]), texts)
def test_text(field, text):
    assert round_trip(field, text) == text


@seeded
@given(texts)
def test_text_as_an_id(text):
    try:
        data = encode_field("id", text)
    except SampleError as error:
        assert "read back as the number" in str(error)
    else:
        assert decode_field("id", data, Limits()) == text


@seeded
@given(st.sampled_from(["json", "json.gz", "mp", "cbor", "pkl", "pt"]), plain)
def test_plain_data(field, value):
    assert round_trip(field, [value]) == [value]


@seeded
@given(
    arrays.arrays(
        numbers | arrays.floating_dtypes() | arrays.complex_number_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
    )
)
def test_arrays(array):
    for result in round_trip("npy", array.T), round_trip("npz", {"a": array.T})["a"]:
        np.testing.assert_array_equal(result, array.T)
        assert result.dtype == array.dtype.newbyteorder("=") and result.flags.writeable


@settings(seeded, max_examples=400)
@given(
    st.sampled_from(["png", "tiff", "webp", "bmp", "ppm"]),
    st.sampled_from(["u1", "i1", "u2", ">u2", "i2", "i4", "u4", "i8", "f2", "f4", ">f4", "f8"]),
    st.integers(1, 6),
    st.sampled_from([None, 100, 30000]),
)
def test_arrays_as_images(field, dtype, bands, largest):
    values = noise(5, 7, bands, dtype=dtype)
    if largest:
        values = (noise(5, 7, bands, dtype="u2") % largest).astype(dtype)
    try:
        data = encode_field(field, values)
    except SampleError:
        assert field != "tiff"
        return
    result = decode_field(field, data, Limits(), ("stored",)).permute(1, 2, 0).numpy()
    if field == "webp" and bands < 3:  # WebP has only colour
        result = result[..., [0, 3][:bands]]
    assert np.array_equal(result, values)


@pytest.mark.parametrize(
    ("field", "value"), [("id", "img_01"), ("id", "12_34"), ("id", 7), ("count", 4), ("class", 2)]
)
def test_ids_and_counts(store, field, value):
    assert store.decoded(field, value) == value


@pytest.mark.parametrize(("field", "text"), [("id", "007"), ("id", "12"), ("index", "1_0")])
def test_text_that_would_return_as_a_number_is_refused(store, field, text):
    with pytest.raises(WdsloadError, match=r"read back as the number.*\.txt"):
        store({field: text})
    assert store.decoded(field + ".txt", text) == text


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("html", "<p>é</p>"),
        ("htm", "7"),
        ("msgpack", {"a": [1, "b"]}),
        ("caption.en", "é"),
        ("label.json", "123"),
        ("label.json", "null"),
    ],
)
def test_what_pack_is_given_as_a_value_comes_back_as_that_value(tmp_path, field, value):
    wdsload.pack([{field: value}], tmp_path)
    assert list(first(wdsload.Dataset(tmp_path).decode()).values()) == [value]


def test_numbers_as_other_programs_write_them(store):
    assert store.decoded("cls", b"\xef\xbb\xbf03\r\n") == 3
    assert store.decoded("class", b"cat") == b"cat"
    assert store.decoded("class", b"007") == b"007"
    with pytest.raises(WdsloadError, match="whole number, but it holds b'cat'"):
        store.decoded("cls", b"cat")


def test_floats_in_a_tiff(store):
    depth = np.random.default_rng(0).random((6, 8), np.float32)
    assert np.array_equal(store.decoded("depth.tiff", depth)[0], depth)
    assert abs(store.decoded("tiff", depth, "torchrgb")[1].numpy() - depth).max() < 0.002
    with pytest.raises(WdsloadError, match="would clip"):
        store.decoded("tiff", depth * 20, "torchrgb")
    bands = torch.rand(6, 8, 9)
    assert torch.equal(store.decoded("tiff", bands), bands)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("npy", np.ma.masked_less([1, 2], 2), "mask would be lost"),
        ("png", Image.fromarray(np.full((2, 2), 70000, np.int32)), "do not fit"),
        ("jpg", Image.new("LA", (2, 2)), "no transparency"),
        ("bmp", Image.new("RGBA", (2, 2)), "no transparency"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(store, field, value, message):
    with pytest.raises(WdsloadError, match=message):
        store({field: value})


@pytest.mark.parametrize("field", ["jpg", "png", "webp", "tiff"])
def test_a_pillow_image_keeps_its_orientation(store, field):
    stream, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    photo(48, 32).save(stream, "JPEG", exif=exif)
    assert first(store({field: Image.open(stream)}, upright=True).decode())[field].shape[1] == 48


@pytest.mark.parametrize(
    ("field", "package", "data"),
    [
        ("mp", "msgpack", b"\x01"),
        ("tif", "tifffile", tiff(noise(4, 4, dtype="f8"))),
        ("nii", "nibabel", bytes(400)),
    ],
    ids=["msgpack", "tifffile", "nibabel"],
)
def test_a_missing_package_is_no_bad_sample(store, monkeypatch, field, package, data):
    dataset = store({field: data}, {"on_error": "skip"})
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UsageError, match=package):
        first(dataset.decode())


def test_old_torch_needs_permission(store, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.5.1+cpu"))
    with pytest.raises(UsageError, match="CVE-2025-32434"):
        store.decoded("pt", torch.ones(1), on_error="skip")
    assert store.decoded("pt", torch.ones(1), allow_pickle=True) == 1


def test_only_must_match_a_field(store):
    dataset = store({"seg.txt": "a"})
    assert first(dataset.decode(only="seg.txt;seg.json")) == {"seg.txt": "a"}
    with pytest.raises(wdsload.WdsloadError, match=r"no sample has it.*seg\.txt"):
        dataset.decode(only="txt")


@pytest.mark.parametrize(
    "field", ["cls", "txt", "json", "npy", "npz", "pt", "pkl", "mp", "png", "nii", "txt.gz"]
)
def test_junk_is_an_error_that_names_the_sample_and_field(store, field):
    dataset = store({"__key__": "a7", field: b"\xc1\xff junk"}, {"allow_pickle": field == "pkl"})
    if field.endswith(".gz"):
        dataset = dataset.map_dict(**{field: lambda data: data[:-9]})
    with pytest.raises(SampleError, match=f"'a7'.*'{field}'"):
        first(dataset.decode())


def test_numbers_among_text_are_refused_as_an_array():
    with pytest.raises(SampleError, match="mixes text and numbers"):
        encode_field("npy", [1, "a"])
    assert round_trip("npy", [["1", "a"]]).tolist() == [["1", "a"]]


@pytest.mark.parametrize("largest", [1, 20, 254, 255, 1000, 4095, 65535])
def test_a_pgm_keeps_its_labels_whatever_its_largest_value(largest):
    labels = np.arange(largest + 1).astype(">u2" if largest > 255 else "u1")
    data = b"P5\n# labels\n%d 1\n%d\n" % (len(labels), largest) + labels.tobytes()
    assert decode_field("pgm", data, Limits(), ("stored",)).flatten().tolist() == labels.tolist()
