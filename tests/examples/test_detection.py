import wdsload
from examples import detection


def test_each_box_is_filled_with_the_colour_of_its_label(tmp_path):
    wdsload.pack(detection.make_coco(tmp_path / "coco", 24), tmp_path / "shards")
    found = 0
    for batch in detection.as_lists(tmp_path / "shards"):
        for image, boxes, labels in zip(*batch, strict=True):
            for (left, top, right, bottom), label in zip(boxes.round().long(), labels, strict=True):
                red, _, blue = image[:, top:bottom, left:right].mean((1, 2))
                assert (blue - red if label else red - blue) > 2.5
                found += 1
    assert 20 < found < 36  # the crops have removed some


def test_the_example_learns():
    losses = detection.main(32)
    assert losses[-1] < losses[0] / 4
