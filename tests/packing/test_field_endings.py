"""Which part of a file's name is the sample's, when there is a folder for each field."""

import re

import pytest

from tests.packing.files import samples, tree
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


@pytest.mark.parametrize(
    ("names", "fields"),
    [
        (
            "images/a.jpg masks/a_mask_1.png masks/a_mask_2.png",
            "images.jpg masks.1.png masks.2.png",
        ),
        (
            "rgb/a_rgb_up.jpg rgb/a_rgb_low.jpg gt/a_gt_up.png gt/a_gt_low.png",
            "gt.low.png gt.up.png rgb.low.jpg rgb.up.jpg",
        ),
    ],
)
def test_several_files_of_a_sample_in_one_folder_stay_together(src, out, names, fields):
    assert packed(src, out, names.split()) == []
    assert {key: sorted(sample) for key, sample in samples(out).items()} == {"a": fields.split()}


def test_more_names_than_numbers_are_frames_and_say_how_to_part_them(src, out, tmp_path):
    names = [f"{f}/{key}_{f}_{n}.png" for f in ("rgb", "depth") for key in "abc" for n in "01"]
    (note,) = packed(src, out, names)
    assert sorted(samples(out)["a"]) == ["depth.0.png", "depth.1.png", "rgb.0.png", "rgb.1.png"]
    pack(src / re.search("'(.*)'", note)[1], tmp_path / "apart")
    assert samples(tmp_path / "apart")["c/1"] == {
        "depth.png": b"depth/c_depth_1.png",
        "rgb.png": b"rgb/c_rgb_1.png",
    }
