"""After a conversion, a sample's fields still fit each other, or the summary says that not."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from tests.packing.files import encoded, jpeg, opened, picture, samples
from tests.packing.test_conversions import exif
from wdsload import pack

LABELS = np.array([0, 7, 26], np.uint8)[np.indices((32, 48)).sum(0) // 5 % 3]
BOXES = np.array([[10.0, 4, 40, 30]])


def png(values):
    return encoded(Image.fromarray(values), "PNG")


@pytest.fixture
def convert(out):
    def run(sample, **options):
        notes = pack([{"__key__": "a", "jpg": jpeg(), **sample}], out, **options).notes
        return samples(out)["a"], " ".join(notes)

    return run


def test_labels_are_found_beside_a_mask_that_is_known_by_name(convert):
    grey = np.random.default_rng(0).integers(256, size=(32, 48), dtype=np.uint8)
    sample = {"depth.png": png(grey), "semantic.png": png(LABELS), "infrared.png": png(grey)}
    fields, notes = convert(sample, shorter_side=16, image_format="jpg")
    assert fields.keys() == {"jpg", "depth.png", "semantic.png", "infrared.jpg"}
    assert set(np.unique(opened(fields["semantic.png"]))) == {0, 7, 26} and not notes


def test_labels_that_the_user_did_not_name_are_counted(convert):
    _, notes = convert({"a.png": png(LABELS), "b.png": png(LABELS)}, shorter_side=16, masks=["a"])
    assert "converted as pictures: 1." in notes


def test_an_image_that_stays_beside_a_turned_one_is_counted(convert):
    sample = {"jpg": jpeg(exif=exif(6)), "target.jpg": jpeg(), "mask.png": png(LABELS)}
    assert "turned image of their size: 1." in convert(sample, upright=True)[1]


@pytest.mark.parametrize(
    ("fields", "is_reported"),
    [
        ({"json": {"xmin": 10, "ymin": 4}}, True),
        ({"xmin.cls": 10}, True),
        ({"json": {"shapes": [{"points": [[10, 4]]}]}}, True),
        ({"json": {"keypoints": [[10, 4]]}, "boxes.npy": BOXES}, True),
        ({"xml": b"<object><bndbox></bndbox></object>"}, True),
        ({"npz": {"mask": LABELS}}, True),
        ({"npy": LABELS}, True),
        ({"npz": {"embedding": np.ones(8)}, "json": {"tags": ["box"]}}, False),
        ({"txt": "0 0.2 0.8 0.1 0.3\n"}, False),
    ],
)
def test_coordinates_that_shrinking_leaves_behind(convert, fields, is_reported):
    assert ("no longer match" in convert(fields, shorter_side=16)[1]) == is_reported


def test_yolo_labels_do_not_outlast_a_turn(convert):
    sample = {"jpg": jpeg(exif=exif(6)), "txt": "0 0.2 0.8 0.1 0.3\n"}
    assert "no longer match" in convert(sample, upright=True)[1]


@pytest.mark.parametrize("other", ["depth.png", "icon.jpg"])
def test_boxes_follow_the_photo_and_not_the_first_image(out, other):
    small = encoded(picture(12, 8), "PNG")
    pack([{"__key__": "a", other: small, "jpg": jpeg(), "boxes.npy": BOXES}], out, shorter_side=16)
    assert np.allclose(np.load(io.BytesIO(samples(out)["a"]["boxes.npy"])), BOXES / 2)


def test_boxes_drawn_upright_can_be_shrunk_first_and_turned_later(convert, out, tmp_path):
    entry = {"width": 32, "height": 48, "annotations": [{"bbox": [4, 10, 20, 30]}]}
    boxes = np.array([[4.0, 10, 24, 40]])
    convert({"jpg": jpeg(exif=exif(6)), "boxes.npy": boxes, "json": entry}, shorter_side=16)
    pack(out, tmp_path / "turned", upright=True)
    fields = samples(tmp_path / "turned")["a"]
    assert np.allclose(np.load(io.BytesIO(fields["boxes.npy"])), boxes / 2)
    assert json.loads(fields["json"])["annotations"] == [{"bbox": [2, 5, 10, 15]}]
