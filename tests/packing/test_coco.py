import io
import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.packing.files import classes, encoded, exif, follow, opened, samples, suggestions, tree
from wdsload import WdsloadError, pack
from wdsload.packing.convert.run_lengths import decode_runs, encode_runs

CATEGORIES = [{"id": 18, "name": "dog"}, {"id": 1, "name": "person"}]


def photo(**options):
    """Black, with a white patch in the first box."""
    image = Image.new("RGB", (80, 40))
    image.paste("white", (8, 4, 40, 20))
    return encoded(image, **options)


def coco(root, split="train2017", first=1, **changes):
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 80, "height": 40} for n in (first, 9)]
    box = {"image_id": first, "category_id": 18, "bbox": [8, 4, 32, 16], "area": 512, "iscrowd": 0}
    box |= {"segmentation": [[8, 4, 40, 4, 40, 20]], "keypoints": [10, 6, 2, 0, 0, 0]}
    other = {"image_id": first, "category_id": 1, "bbox": [0, 0, 2.5, 2], "iscrowd": 0}
    instances = {"images": images, "annotations": [box, other], "categories": CATEGORIES} | changes
    captions = [{"image_id": n, "caption": text} for n in (first, 9) for text in ("one", "two")]
    files = {f"{split}/{image['file_name']}": photo() for image in images}
    files[f"annotations/instances_{split}.json"] = json.dumps(instances)
    files[f"annotations/captions_{split}.json"] = json.dumps(
        {"images": images, "annotations": captions}, indent=1
    )
    return tree(root, files) / "annotations" / f"instances_{split}.json"


def array(data):
    return np.load(io.BytesIO(data))


def test_each_image_gets_its_boxes_and_labels(src, out):
    pack(coco(src), out)
    first, empty = samples(out)["1"], samples(out)["9"]
    assert sorted(first) == ["boxes.npy", "jpg", "json", "labels.npy"] and first["jpg"] == photo()
    assert array(first["boxes.npy"]).tolist() == [[8, 4, 40, 20], [0, 0, 2.5, 2]]
    assert [classes(out)[n] for n in array(first["labels.npy"])] == ["dog", "person"]
    assert json.loads(first["json"])["annotations"][0]["category_id"] == 18
    assert array(empty["boxes.npy"]).shape == (0, 4) and array(empty["labels.npy"]).shape == (0,)


def test_captions(src, out):
    pack(coco(src).with_name("captions_train2017.json"), out)
    sample = samples(out)["9"]
    assert sorted(sample) == ["jpg", "json", "txt"] and sample["txt"] == b"one"
    assert json.loads(sample["json"])["captions"] == ["one", "two"]


def test_a_whole_folder_gives_splits_with_boxes_and_captions(src, out):
    coco(src), coco(src, "val2017", first=2), tree(src, {"val2017/unlisted.jpg": "x"})
    suggestions(src, out, r"unlisted\.jpg: the COCO annotations do not list it")
    summary = pack(src, out, skip_bad=True)
    assert sorted(samples(out / "val2017")) == ["2", "9"] and summary.classes == ["person", "dog"]
    assert {"txt", "boxes.npy"} < samples(out / "train2017")["1"].keys()
    assert (summary.inputs.total(), summary.skipped) == (8, 1)


def test_annotations_among_the_images_and_crowds(src, out):
    crowd = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 1], "iscrowd": 1}
    coco(src, annotations=[crowd]).rename(src / "train2017" / "_annotations.coco.json")
    pack(src / "train2017", out)
    assert array(samples(out)["1"]["crowd.npy"]).tolist() == [True]


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ({"image_id": 1, "category_id": 5, "bbox": [0, 0, 1, 1]}, "image 1: .* category_id"),
        ({"image_id": 1, "category_id": 1, "bbox": [0, 0, -1, 1]}, "image 1: .* negative"),
        ({"image_id": 4, "category_id": 1, "bbox": [0, 0, 1, 1]}, "image 4: .* not listed"),
        ({"bbox": [0, 0, 1, 1]}, "no 'image_id'"),
    ],
)
def test_a_fault_is_named(src, out, annotation, message):
    with pytest.raises(WdsloadError, match=message):
        pack(coco(src, annotations=[annotation]), out)


def test_images_elsewhere(src, out, tmp_path):
    path = coco(src)
    (src / "train2017").rename(tmp_path / "elsewhere")
    with pytest.raises(WdsloadError, match="--root"):
        pack(path, out)
    assert pack(path, out, root=tmp_path / "elsewhere").samples == 2


def white_patch(data):
    return opened(data).convert("L").point(lambda value: 255 * (value > 127)).getbbox()


def test_annotations_shrink_with_the_image_when_resharding_too(src, out, tmp_path):
    pack(coco(src), tmp_path / "full")
    pack(tmp_path / "full", out, shorter_side=20)
    sample = samples(out)["1"]
    assert tuple(array(sample["boxes.npy"])[0]) == white_patch(sample["jpg"]) == (4, 2, 20, 10)
    entry = json.loads(sample["json"])
    first = entry["annotations"][0]
    assert (entry["width"], first["bbox"], first["area"]) == (40, [4, 2, 16, 8], 128)
    assert first["segmentation"] == [[4, 2, 20, 2, 20, 10]]
    assert first["keypoints"] == [5, 3, 2, 0, 0, 0]


@pytest.mark.parametrize("drawn_on", ["stored", "upright"])
@pytest.mark.parametrize("turn", range(2, 9))
def test_boxes_lie_on_their_objects_or_the_turn_is_asked_about(src, out, turn, drawn_on):
    data = photo(exif=exif(turn))
    seen = ImageOps.exif_transpose(opened(data)) if drawn_on == "upright" else opened(data)
    left, top, right, bottom = white_patch(encoded(seen))
    box = {"image_id": 1, "category_id": 1, "bbox": [left, top, right - left, bottom - top]}
    image = {"id": 1, "file_name": "1.jpg", "width": seen.width, "height": seen.height}
    path = coco(src, images=[image], annotations=[box])
    tree(src, {"train2017/1.jpg": data})
    if turn < 5 or drawn_on == "upright":
        commands = suggestions(path, out, "EXIF")
        follow(commands[drawn_on == "stored"])
    else:
        pack(path, out)
    pack(path, src.with_name("small"), upright=True, drawn_on=drawn_on, shorter_side=20)
    for folder in out, src.with_name("small"):
        sample = samples(folder)["1"]
        assert tuple(array(sample["boxes.npy"])[0]) == white_patch(sample["jpg"])


def test_an_image_of_another_size_than_was_annotated_is_refused(src, out):
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 800, "height": 400} for n in (1, 9)]
    suggestions(coco(src, images=images), out, r"(?s)image 1: .*\(800, 400\).*image 9: ")


def shrunk(src, out, more, **options):
    box = {"image_id": 1, "category_id": 1, "bbox": [8, 4, 32, 16], **more}
    pack(coco(src, annotations=[box]), out, shorter_side=20, **options)
    return json.loads(samples(out)["1"]["json"])["annotations"][0]


def test_whole_body_points_and_run_lengths_shrink_too(src, out):
    mask = {"size": [40, 80], "counts": [1600, 1600]}
    more = {"face_box": [8, 4, 4, 4], "face_kpts": [10, 6, 0.9], "segmentation": mask}
    moved = shrunk(src, out, more | {"attribute_ids": [3, 4]})
    assert (moved["face_box"], moved["face_kpts"]) == ([4, 2, 2, 2], [5, 3, 0.9])
    assert moved["segmentation"] == {"size": [20, 40], "counts": [400, 400]}
    assert moved["attribute_ids"] == [3, 4]


def test_an_unknown_list_of_numbers_is_not_left_behind_unasked(src, out):
    with pytest.raises(WdsloadError, match=r"(?s)'centre'.*--plain json"):
        shrunk(src, out, {"centre": [24, 12]})
    assert shrunk(src, out, {"centre": [24, 12]}, plain="json")["centre"] == [24, 12]


def test_run_lengths_as_text():
    mask = np.repeat([0, 1, 0, 1, 0], [5, 40, 3, 2, 10]).astype(np.uint8).reshape(6, 10, order="F")
    assert encode_runs(mask, as_text=True) == "5X13jN7"  # 40 is 8 + 32, and 2 - 40 is 26 - 64
    assert (decode_runs("5X13jN7", (6, 10)) == mask).all()
    noise = np.random.default_rng(0).integers(2, size=(9, 7), dtype=np.uint8)
    for values in noise, 1 - noise:
        assert (decode_runs(encode_runs(values, as_text=True), (9, 7)) == values).all()
