import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from tests.packing.files import encoded, exif, index, jpeg, opened, picture, samples, tree
from wdsload import WdsloadError, pack
from wdsload.codecs.images import orientation
from wdsload.packing.user_code import load_function


def pixels(data):
    return np.array(opened(data)).astype(int)


@pytest.fixture
def convert(src, out):
    def run(files, **options):
        pack(tree(src, {f"a.{name}": data for name, data in files.items()}), out, **options)
        return samples(out)["a"]

    return run


@pytest.mark.parametrize(
    ("options", "size"), [({"shorter_side": 16}, (24, 16)), ({"longer_side": 12}, (12, 8))]
)
def test_shrinking(convert, options, size):
    shrunk = convert({"jpg": jpeg()}, **options)["jpg"]
    assert abs(pixels(shrunk) - np.array(picture().resize(size))).mean() < 20


def test_what_needs_no_change_is_copied(convert):
    assert convert({"jpg": jpeg()}, shorter_side=64, image_format="JPEG") == {"jpg": jpeg()}


@pytest.mark.parametrize("mode", ["P", "RGBA", "LA", "1", "CMYK"])
def test_any_mode_becomes_a_jpeg(convert, mode):
    image = picture().convert(mode)
    sample = convert({"tif": encoded(image, "TIFF")}, image_format="jpg", quality=100, plain="tif")
    new = opened(sample["jpg"])
    assert new.format == "JPEG"
    assert abs(np.array(new.convert("L"), int) - np.array(image.convert("L"))).mean() < 3


@pytest.mark.parametrize("field", ["mask.png", "png"])
@pytest.mark.parametrize("kind", ["L", "P", "I;16", "RGB"])
def test_masks_keep_their_values_and_their_place(convert, field, kind):
    inside = np.zeros((60, 90), bool)
    inside[9:30, 21:75] = True
    mask = Image.fromarray(np.where(inside, 200, 3).astype(np.uint8))
    if kind == "I;16":
        mask = Image.fromarray(np.where(inside, 40000, 3).astype(np.uint16))
    photo = encoded(Image.fromarray(inside).convert("RGB"), exif=exif(6))
    files = {"jpg": photo, field: encoded(mask.convert(kind), "PNG")}
    sample = convert(files, shorter_side=20, image_format="jpg", upright=True, masks=field)
    values = pixels(sample[field])
    assert opened(sample[field]).mode == kind
    assert set(np.unique(values)) == set(np.unique(mask))
    assert ((values.reshape(30, 20, -1)[..., 0] > 3) == (pixels(sample["jpg"])[..., 0] > 128)).all()


def test_sixteen_bits_are_not_clipped(convert):
    deep = encoded(Image.fromarray(np.full((20, 20), 40000, np.uint16)), "PNG")
    sample = convert({"png": deep}, shorter_side=10, image_format="jpg", plain="png")
    assert pixels(sample["png"]).tolist() == [[40000] * 10] * 10


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_reading_the_orientation(kind):
    data = encoded(picture(), kind, exif=exif(8))
    assert orientation(data) == 8 and orientation(encoded(picture(), kind)) == 1
    assert {orientation(data[:cut]) for cut in range(0, len(data), 9)} <= {1, 8}


@pytest.mark.parametrize("options", [{}, {"shorter_side": 16}, {"image_format": "webp"}])
def test_orientation_is_kept(src, out, options):
    summary = pack(tree(src, {"a.jpg": jpeg(exif=exif(6)), "b.jpg": jpeg()}), out, **options)
    (image,) = map(opened, samples(out)["a"].values())
    assert image.getexif()[0x0112] == 6 and image.width > image.height
    assert not summary.notes


@pytest.mark.parametrize("turn", range(1, 9))
def test_upright(convert, turn):
    data = encoded(picture(), "PNG", exif=exif(turn))
    new = convert({"png": data}, upright=True)["png"]
    assert np.array_equal(pixels(new), ImageOps.exif_transpose(opened(data)))
    assert opened(new).getexif().get(0x0112, 1) == 1


@pytest.mark.parametrize(
    "options",
    [{"check_images": True}, {"quality": 80}],
)
def test_a_truncated_image_is_named_or_skipped(pets, out, options):
    tree(pets, {"cat/cut.jpg": jpeg(0, 200, 200)[:1500], "cat/empty.jpg": b""})
    with pytest.raises(WdsloadError, match=r"(cut|empty)\.jpg"):
        pack(pets, out, **options)
    summary = pack(pets, out, skip_bad=True, **options)
    assert (len(samples(out)), summary.skipped) == (24, 2)


def test_shards_are_sized_after_conversion(src, out):
    tree(src, {f"{n}.bmp": encoded(picture(200, 200, n), "BMP") for n in range(20)})
    pack(src, out, image_format="jpg", shorter_side=32, shard_size="25kB")
    assert [entry["nsamples"] for entry in index(out)["shardlist"]] == [10, 10]


def saved(value):
    stream = io.BytesIO()
    torch.save(value, stream)
    return stream.getvalue()


VOLUME = np.arange(8.0).reshape(2, 2, 2)


@pytest.mark.parametrize(
    ("files", "arrays", "others"),
    [
        ({"pkl": pickle.dumps(VOLUME)}, ["npy"], {}),
        ({"pkl": pickle.dumps((VOLUME, VOLUME))}, ["0.npy", "1.npy"], {}),
        (
            {"pkl": pickle.dumps({"Image": VOLUME, "spacing": (1, 2), "id": "007"})},
            ["image.npy"],
            {"spacing.json": b"[1, 2]", "id.txt": b"007"},
        ),
        ({"txt": "x", "t1.pt": saved({"x": torch.tensor(VOLUME)})}, ["t1.x.npy"], {"txt": b"x"}),
    ],
)
def test_pickles_become_arrays(convert, files, arrays, others):
    sample = convert(files, allow_pickle=True)
    for name in arrays:
        assert (np.load(io.BytesIO(sample.pop(name))) == VOLUME).all()
    assert sample == others


@pytest.mark.parametrize("files", [{"pkl": pickle.dumps(VOLUME)}, {"pt": saved(VOLUME)}])
def test_nothing_is_unpickled_unasked(convert, files):
    with pytest.raises(WdsloadError, match="--allow-pickle"):
        convert(files, to_npy=True, skip_bad=True)
    assert convert(files) == files


def test_plain_tensors_need_no_permission(convert):
    assert list(convert({"pt": saved(torch.ones(2))}, to_npy=True)) == ["npy"]


MAP = """
def halves(sample):
    text = sample["txt"].decode()
    if text == "fail":
        return 1 / 0
    return None if text == "drop" else [{"txt": part, "n.cls": len(part)} for part in text.split()]
"""


def test_a_map_function_changes_drops_and_multiplies(src, out, tmp_path):
    tree(src, {"a.txt": "x yz", "b.txt": "drop", "c.txt": "fail"})
    spec = f"{tree(tmp_path, {'my map.py': MAP}) / 'my map.py'}:halves"
    with pytest.raises(WdsloadError, match=r"c\.txt.*ZeroDivisionError.*my map\.py, line 5"):
        pack(src, out, map=spec)
    pack(src, out, map=spec, skip_bad=True)
    assert samples(out) == {
        "a-0": {"txt": b"x", "n.cls": b"1"},
        "a-1": {"txt": b"yz", "n.cls": b"2"},
    }


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("json.py", "file.py:function"),
        ("gone.py:f", "does not exist"),
        ("json.py:g", "It has: halves"),
        ("broken.py:f", "SyntaxError"),
    ],
)
def test_a_function_that_cannot_be_loaded(tmp_path, spec, message):
    tree(tmp_path, {"json.py": MAP, "broken.py": "def"})
    with pytest.raises(WdsloadError, match=message):
        load_function(str(tmp_path / spec))
