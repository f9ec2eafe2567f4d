"""After a conversion, a sample's fields still fit each other, or the sample is refused."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.packing.files import (
    encoded,
    exif,
    follow,
    jpeg,
    opened,
    picture,
    samples,
    suggestions,
    tree,
)
from wdsload import WdsloadError, pack

LABELS = np.array([0, 7, 26], np.uint8)[np.indices((32, 48)).sum(0) // 5 % 3]
BOXES = np.array([[10.0, 4, 40, 30]])


def png(values):
    return encoded(Image.fromarray(values), "PNG")


@pytest.fixture
def convert(out):
    def run(sample, **options):
        pack([{"__key__": "a", "jpg": jpeg(), **sample}], out, **options)
        return samples(out)["a"]

    return run


@pytest.mark.parametrize("mode", ["L", "P", "I;16", "RGB"])
@pytest.mark.parametrize("flag", ["--mask", "--plain"])
def test_what_may_hold_labels_is_not_resized_until_the_user_says(src, out, mode, flag):
    parts = encoded(Image.fromarray(LABELS).convert(mode), "PNG")
    tree(src, {"a.jpg": jpeg(), "a.parts.png": parts, "a.mask.png": png(LABELS)})
    commands = suggestions(src, out, r"'parts\.png' may hold labels", shorter_side=16)
    follow(next(command for command in commands if flag in command))
    fields = samples(out)["a"]
    assert set(np.unique(opened(fields["mask.png"]))) == {0, 7, 26}
    assert (set(np.unique(opened(fields["parts.png"]))) == {0, 7, 26}) == (flag == "--mask")


def test_one_doubtful_image_among_many_stops_the_job_before_it_writes(src, out):
    tree(src, {f"{n:03}.png": encoded(picture(8, 8), "PNG") for n in range(100)})
    suggestions(tree(src, {"099.png": png(LABELS)}), out, r"099\.png", shorter_side=4)


@pytest.mark.parametrize("options", [{}, {"shorter_side": 16}, {"to_npy": True}])
def test_a_mask_of_another_size_is_refused(src, out, options):
    tree(src, {"a.jpg": jpeg(), "a.mask.png": png(LABELS.T)})
    follow(suggestions(src, out, r"'mask\.png' has the size \(32, 48\)", **options)[0])


@pytest.mark.parametrize("name", ["mask.npy", "segmentationclass.png"])
def test_other_masks_must_fit_too(convert, name):
    with pytest.raises(WdsloadError, match=r"has the size \(12, 8\)"):
        convert({name: LABELS[:8, :12]})
    assert name in convert({name: LABELS})


def test_a_mask_may_fit_any_picture_and_depth_need_not(convert):
    small = png(LABELS[:8, :12])
    assert convert({"top.jpg": jpeg(0, 12, 8), "top.mask.png": small, "depth.png": png(LABELS.T)})


@pytest.mark.parametrize("options", [{}, {"shorter_side": 16}])
def test_a_late_annotation_is_checked_before_anything_is_written(src, out, options):
    for n in range(70):
        tree(src, {f"{n:02}.jpg": jpeg(), f"{n:02}.xml": "<annotation/>"})
    tree(src, {"69.xml": "<width>96</width><height>64</height><bndbox></bndbox>"})
    suggestions(src, out, r"69\.jpg.*size \(96, 64\)", **options)


def test_a_field_that_is_named_must_exist(pets, out):
    suggestions(pets, out, "no field 'seg'. There are: jpg", shorter_side=4, masks="seg")


@pytest.mark.parametrize("drawn_on", ["stored", "upright"])
@pytest.mark.parametrize("turn", [3, 6])
def test_a_mask_lies_on_its_photo_or_the_turn_is_asked_about(src, out, turn, drawn_on):
    photo = encoded(Image.fromarray(LABELS), "PNG", exif=exif(turn))
    seen = ImageOps.exif_transpose(opened(photo)) if drawn_on == "upright" else opened(photo)
    tree(src, {"a.png": photo, "a.parts.png": png(np.array(seen))})
    if (turn, drawn_on) == (6, "stored"):
        pack(src, out)
    else:
        follow(suggestions(src, out, "EXIF")[drawn_on == "stored"])
    pack(src, src.with_name("turned"), upright=True, drawn_on=drawn_on)
    for folder in out, src.with_name("turned"):
        fields = samples(folder)["a"]
        assert np.array_equal(opened(fields["png"]), opened(fields["parts.png"]))


def test_a_second_jpeg_is_not_turned_or_left_unasked(convert):
    sample = {"jpg": jpeg(exif=exif(6)), "target.jpg": jpeg()}
    with pytest.raises(WdsloadError, match=r"whether 'target\.jpg' was drawn"):
        convert(sample, upright=True)
    assert opened(convert(sample, upright=True, drawn_on="stored")["target.jpg"]).size == (32, 48)


@pytest.mark.parametrize(
    "fields",
    [
        {"json": {"xmin": 10, "ymin": 4}},
        {"json": {"nose_x": 10, "nose_y": 4}},
        {"json": {"left": 10, "top": 4}},
        {"xmin.cls": 10},
        {"json": {"shapes": [{"points": [[10, 4]]}]}},
        {"json": {"keypoints": [[10, 4]]}, "boxes.npy": BOXES},
        {"xml": b"<object><bndbox></bndbox></object>"},
        {"txt": "10,4,40,4,40,30,10,30,word\n"},
        {"npz": {"mask": LABELS}},
        {"npy": LABELS},
    ],
)
def test_coordinates_are_not_left_behind_unasked(convert, fields):
    name = next(iter(fields))
    with pytest.raises(WdsloadError, match=f"coordinates in '{name}' cannot follow"):
        convert(fields, shorter_side=16)
    assert opened(convert(fields, shorter_side=16, plain=name)["jpg"]).size == (24, 16)


@pytest.mark.parametrize(
    "fields",
    [
        {"npz": {"embedding": np.ones(8)}, "json": {"tags": ["box"], "width": 5}},
        {"txt": "0 0.2 0.8 0.1 0.3\n"},
        {"txt": "Route 66, in 1950 and 2000"},
    ],
)
def test_other_fields_do_not_hold_up_shrinking(convert, fields):
    assert opened(convert(fields, shorter_side=16)["jpg"]).size == (24, 16)


def test_yolo_labels_do_not_outlast_a_turn(convert):
    sample = {"jpg": jpeg(exif=exif(6)), "txt": "0 0.2 0.8 0.1 0.3\n"}
    with pytest.raises(WdsloadError, match="cannot follow"):
        convert(sample, upright=True, drawn_on="stored")


def test_voc_boxes_for_another_size_are_refused(convert):
    xml = b"<size><width>96</width><height>64</height></size><bndbox></bndbox>"
    with pytest.raises(WdsloadError, match=r"size \(96, 64\)"):
        convert({"xml": xml})


@pytest.mark.parametrize("other", ["depth.png", "icon.jpg"])
def test_boxes_follow_the_photo_and_not_the_first_image(out, other):
    small = encoded(picture(12, 8), "PNG")
    pack([{"__key__": "a", other: small, "jpg": jpeg(), "boxes.npy": BOXES}], out, shorter_side=16)
    assert np.allclose(np.load(io.BytesIO(samples(out)["a"]["boxes.npy"])), BOXES / 2)
