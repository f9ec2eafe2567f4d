"""Which part of a file's name is the sample's, when there is a folder for each field."""

import pytest

from tests.packing.files import samples, suggestions, tree
from wdsload import pack

PAIR = ["images.jpg", "masks.png"]


def packed(src, out, names):
    """Each file holds its own name, so that a wrong pairing shows."""
    return pack(tree(src, {name: name for name in names}), out, layout="fields").notes


@pytest.mark.parametrize(
    ("first", "second", "key", "fields"),
    [
        ("images/road_segment_#.jpg", "masks/road_segment_#.png", "road_segment_#", PAIR),
        ("images/road_segment_#.jpg", "masks/road_segment_#_mask.png", "road_segment_#", PAIR),
        ("images/v#_seg#.jpg", "masks/v#_seg#.png", "v#_seg#", PAIR),
        ("rgb/cam_rgb_#.jpg", "depth/cam_depth_#.png", "cam_#", ["rgb.jpg", "depth.png"]),
        (
            "imagesTr/liver_seg_#_0000.nii",
            "labelsTr/liver_seg_#.nii",
            "liver_seg_#",
            ["images.0000.nii", "labels.nii"],
        ),
        ("images/#_rgb_v2.jpg", "masks/#_mask_v2.png", "#", ["images.rgb.v2.jpg", "masks.v2.png"]),
        ("images/#_seg.jpg", "masks/#_seg.png", "#", ["images.seg.jpg", "masks.seg.png"]),
    ],
)
def test_each_pair_is_a_sample(src, out, first, second, key, fields):
    pairs = {n: [name.replace("#", n) for name in (first, second)] for n in ("000", "001", "002")}
    assert packed(src, out, [name for pair in pairs.values() for name in pair]) == []
    assert samples(out) == {
        key.replace("#", n): dict(zip(fields, map(str.encode, pair), strict=True))
        for n, pair in pairs.items()
    }


def test_a_split_without_masks_is_named_like_the_others(src, out):
    names = [f"{folder}/train/a_segment_{n}.png" for folder in ("images", "masks") for n in "xy"]
    packed(src, out, [*names, "images/test/b_segment_z.png"])
    assert sorted(samples(out / "train")) == ["a_segment_x", "a_segment_y"]
    assert samples(out / "test") == {"b_segment_z": {"images.png": b"images/test/b_segment_z.png"}}


def test_several_files_of_a_sample_in_one_folder_stay_together(src, out):
    packed(src, out, [f"{f}/a_{f}_{view}.png" for f in ("rgb", "gt") for view in ("up", "low")])
    assert sorted(samples(out)["a"]) == ["gt.low.png", "gt.up.png", "rgb.low.png", "rgb.up.png"]


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_number_is_part_of_the_name_however_many_names_there_are(src, out, count):
    names = [f"{key}_#_{n}" for key in "abcde"[:count] for n in "01"]
    packed(
        src, out, [f"{f}/{name.replace('#', f)}.png" for f in ("rgb", "depth") for name in names]
    )
    assert sorted(samples(out)) == [name.replace("_#", "") for name in names]


def test_a_file_with_no_partner_is_refused(src, out):
    tree(src, dict.fromkeys(["images/a.jpg", "images/b.jpg", "masks/a.png", "masks/c.png"], "x"))
    suggestions(
        src, out, r"(?s)b\.jpg: no file in masks.*c\.png: no file in images", layout="fields"
    )
    assert pack(src, out, layout="fields", skip_bad=True).samples == 1


def test_yolo_needs_no_labels_for_an_image_without_objects(src, out):
    packed(src, out, ["images/a.jpg", "images/b.jpg", "labels/a.txt", "labels/classes.txt"])
    assert {key: len(sample) for key, sample in samples(out).items()} == {"a": 2, "b": 1}
