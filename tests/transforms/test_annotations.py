"""Boxes, points and masks follow the image as they do in torchvision's v2 transforms."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from tests.transforms.pictures import encoded, npy, picture, transformed
from wdsload import WdsloadError
from wdsload import transforms as T

SIZE = 60, 90
JPEG = encoded(picture(*SIZE))
BOXES = np.array([[0, 0, 90, 60], [2, 3, 12, 9], [40, 20, 55, 42], [70, 45, 90, 60]], np.float32)
POINTS = np.array([[[0, 0, 2], [89, 59, 1]], [[10.5, 7, 0], [45, 30, 2]]], np.float32)
BOTH = {"boxes": ["boxes.npy"], "points": ["points.npy"]}


def annotated(**more):
    return {"jpg": JPEG, "boxes.npy": npy(BOXES), "points.npy": npy(POINTS), **more}


def in_torchvision(*ops):
    return v2.Compose(list(ops) or [v2.Identity()])(
        torch.zeros(3, *SIZE),
        tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=SIZE),
        tv_tensors.KeyPoints(POINTS[..., :2].copy(), canvas_size=SIZE),
    )


sides = st.integers(20, 110)
steps = st.one_of(
    st.tuples(st.just("CenterCrop"), st.tuples(st.integers(5, 20), st.integers(5, 20))),
    st.tuples(st.just("Resize"), sides | st.tuples(sides, sides)),
    st.tuples(st.just("Pad"), st.lists(st.integers(0, 9), min_size=4, max_size=4)),
    st.tuples(st.sampled_from(["RandomHorizontalFlip", "RandomVerticalFlip"]), st.just(1.0)),
)


@settings(max_examples=60)
@given(st.lists(steps, max_size=5))
def test_any_chain_moves_them_as_torchvision_does(chain):
    # Where v2's CenterCrop must pad by an odd amount, its boxes are a pixel off its own image.
    crops = [place for place, (name, _) in enumerate(chain) if name == "CenterCrop"]
    chain = chain[: crops[1]] if len(crops) > 1 else chain
    image, boxes, points = in_torchvision(*[getattr(v2, name)(value) for name, value in chain])
    out = transformed(annotated(), *[getattr(T, name)(value) for name, value in chain], **BOTH)
    assert out["jpg"].shape == image.shape
    np.testing.assert_allclose(out["boxes.npy"], boxes, atol=1e-3)
    np.testing.assert_allclose(out["points.npy"][..., :2], points, atol=1e-3)
    assert np.array_equal(out["points.npy"][..., 2], POINTS[..., 2])


def masks_of(boxes):
    masks = np.zeros((len(boxes), *SIZE), np.uint8)
    for mask, (left, top, right, bottom) in zip(masks, boxes.astype(int), strict=True):
        mask[top:bottom, left:right] = 1
    return masks


@pytest.mark.parametrize(
    "ops",
    [
        [T.RandomResizedCrop((70, 50)), T.RandomHorizontalFlip(), T.RandomVerticalFlip()],
        [T.ScaleJitter((90, 90), (0.7, 2)), T.RandomCrop(50, pad_if_needed=True)],
        [T.RandomHorizontalFlip(), T.RandomCrop(30), T.ColorJitter(0.2), T.RandomResize(40, 60)],
        [
            T.RandomChoice(
                [T.RandomCrop(40, padding=9), T.Compose([T.Resize(80), T.RandomCrop(40)])]
            )
        ],
    ],
)
def test_boxes_fit_the_masks_drawn_from_them_and_vanish_with_their_labels(ops):
    sample = {"jpg": JPEG, "boxes.npy": npy(BOXES), "labels.npy": npy(np.arange(4))}
    sample["masks.npy"] = npy(masks_of(BOXES) * np.arange(1, 5, dtype=np.uint8)[:, None, None])
    counts = set()
    for item in range(25):
        out = transformed(
            sample,
            *ops,
            T.SanitizeBoundingBoxes(min_size=2),
            masks=["masks.npy"],
            boxes=["boxes.npy"],
            item=item,
        )
        counts.add(len(out["boxes.npy"]))
        kept = out["boxes.npy"], out["labels.npy"], out["masks.npy"]
        for box, label, mask in zip(*kept, strict=True):
            rows, columns = np.nonzero(mask == label + 1)
            tight = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
            np.testing.assert_allclose(box, tight, atol=0.51)
    assert len(counts) > 1


def test_sanitizing_keeps_what_torchvision_keeps():
    boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=SIZE)
    recipe = v2.Compose(
        [v2.CenterCrop((44, 60)), v2.SanitizeBoundingBoxes(min_size=3, min_area=40)]
    )
    theirs = recipe({"image": torch.zeros(3, *SIZE), "boxes": boxes, "labels": torch.arange(4)})
    sample = {"jpg": JPEG, "boxes.npy": npy(BOXES), "labels.npy": list("abcd")}
    ops = T.CenterCrop((44, 60)), T.SanitizeBoundingBoxes(3, 40)
    ours = transformed(sample, *ops, boxes=["boxes.npy"])
    assert np.array_equal(ours["boxes.npy"], theirs["boxes"])
    assert ours["labels.npy"] == ["abcd"[n] for n in theirs["labels"]] == ["a", "c"]


@pytest.mark.parametrize("box_format", ["XYXY", "XYWH", "CXCYWH"])
def test_torchvisions_types_come_back_as_they_went_in(box_format):
    _, boxes, points = in_torchvision()
    boxes = v2.ConvertBoundingBoxFormat(box_format)(boxes)
    theirs = v2.Compose([v2.Resize(30), v2.RandomHorizontalFlip(1)])(boxes, points)
    sample = {"jpg": JPEG, "boxes.npy": boxes, "points.npy": points}
    out = transformed(sample, T.Resize(30), T.RandomHorizontalFlip(1), **BOTH)
    for ours, expected in zip((out["boxes.npy"], out["points.npy"]), theirs, strict=True):
        assert type(ours) is type(expected) and tuple(ours.canvas_size) == (30, 45)
        torch.testing.assert_close(ours, expected)
    assert out["boxes.npy"].format == boxes.format


def test_a_foreign_v2_transform_carries_them_too():
    turn = v2.RandomAffine(0, scale=(0.5, 0.5))
    _, boxes, points = in_torchvision(v2.Resize(40), turn, v2.RandomHorizontalFlip(1))
    out = transformed(annotated(), T.Resize(40), turn, T.RandomHorizontalFlip(1), **BOTH)
    np.testing.assert_allclose(out["boxes.npy"], boxes, atol=1e-3)
    np.testing.assert_allclose(out["points.npy"][..., :2], points, atol=1e-3)


@pytest.mark.parametrize("stored", [[], [[1, 2, 30, 40]]])
def test_boxes_in_json_and_none_at_all(stored):
    sample = {"jpg": JPEG, "boxes.json": json.dumps(stored).encode()}
    boxes = transformed(sample, T.Resize(30), boxes=["boxes.json"])["boxes.json"]
    assert boxes.dtype == np.float32
    assert np.array_equal(boxes, np.reshape(stored, (-1, 4)) / 2)


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        (npy(np.zeros((3, 5))), "must be N x 4"),
        (npy(np.array([[50, 40, 10, 10]])), "XYXY"),
        ({"a": 1}, "holds a dict"),
    ],
)
def test_bad_boxes_name_the_cause(boxes, message):
    with pytest.raises(WdsloadError, match=f"'boxes.npy'.*{message}"):
        transformed({"jpg": JPEG, "boxes.npy": boxes}, T.Resize(30), boxes=["boxes.npy"])


@pytest.mark.parametrize(("labels", "message"), [(None, "no field called"), ([1], "each of the 4")])
def test_boxes_are_never_dropped_without_their_labels(labels, message):
    sample = annotated(**{"labels.npy": labels} if labels else {})
    with pytest.raises(WdsloadError, match=message):
        transformed(sample, T.SanitizeBoundingBoxes(), **BOTH)


def test_padding_gives_masks_their_own_fill():
    sample = {"jpg": JPEG, "png": encoded(Image.fromarray(np.ones(SIZE, np.uint8)), "PNG")}
    out = transformed(sample, T.Pad(2, fill=(1, 2, 3)), masks=["png"], mask_fill=255)
    assert out["jpg"][:, 0, 0].tolist() == [1, 2, 3]
    assert out["png"][0, :, 2].tolist() == [255] * 2 + [1] * 60 + [255] * 2
    with pytest.raises(WdsloadError, match="mask_fill of -100 does not fit values of uint8"):
        transformed(sample, T.Pad(2), masks=["png"], mask_fill=-100)
