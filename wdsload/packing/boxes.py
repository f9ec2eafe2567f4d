"""Keeping a sample's boxes on their objects when a conversion shrinks or turns its image."""

import io
import json
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.encode import encode_field
from wdsload.codecs.facts import facts_of
from wdsload.codecs.images import orientation
from wdsload.errors import SampleError

Fields = dict[str, bytes]
Floats = NDArray[np.float64]
BOX_NOTES = {
    "boxes": "Samples whose boxes.npy was moved with the image, as pixels: {:,}.",
    "run lengths": "Run-length masks in json that still fit the image as it was: {:,}.",
}


def fields_that_move(fields: Fields) -> set[str]:
    if "boxes.npy" not in fields:
        return set()
    return {"boxes.npy", "json"} if _coco(fields) else {"boxes.npy"}


def move_boxes(after: Fields, old: bytes, field: str, upright: bool, events: list[str]) -> Fields:
    """`after`, with `boxes.npy` and COCO's `json` moved from the image `old` to that in `field`."""
    if old is after[field]:
        return after
    size, new_size = _size(field, old), _size(field, after[field])
    turn = orientation(old) if upright else 1
    if turn == 1 and size == new_size:
        return after
    boxes, coco = _boxes(after["boxes.npy"]), _coco(after)
    # Annotation tools differ on whether they obey the tag. Only a quarter turn shows it.
    drawn_on = (coco["width"], coco["height"]) if coco else None
    if turn == 1 and drawn_on == size[::-1]:  # a later --upright must still see that
        size, new_size = size[::-1], new_size[::-1]
    elif turn != 1:
        if turn < 5 or size[0] == size[1] or drawn_on not in (size, size[::-1]):
            raise SampleError(
                "--upright would turn its image, and nothing says whether its boxes were drawn on "
                "the turned image or the stored one"
            )
        if drawn_on != size:
            size, turn = size[::-1], 1
    if not coco and boxes.size and boxes.dtype.kind == "f" and boxes.max() <= 1:
        return after  # shares of the image's size

    def move(values: Any) -> Floats:
        points = np.array(values, float).reshape(-1, 2) / size
        if turn != 1:
            points = np.where(
                [turn in (6, 7), turn in (7, 8)], 1 - points[:, ::-1], points[:, ::-1]
            )
        return np.asarray(points * new_size)

    def move_corners(values: Any) -> Floats:
        corners = move(values).reshape(-1, 2, 2)
        return (corners if turn == 1 else np.sort(corners, axis=1)).reshape(-1, 4)

    events.append("boxes")
    kind = boxes.dtype if boxes.dtype.kind == "f" else np.float32
    moved = {"boxes.npy": encode_field("npy", move_corners(boxes).astype(kind))}
    if coco:
        try:
            for each in coco["annotations"]:
                x, y, width, height = each["bbox"]
                (box,) = move_corners([x, y, x + width, y + height])
                each["bbox"] = _rounded([*box[:2], *(box[2:] - box[:2])])
                if "area" in each:
                    each["area"] *= new_size[0] * new_size[1] / (size[0] * size[1])
                if isinstance(each.get("segmentation"), list):
                    each["segmentation"] = [_rounded(move(ring)) for ring in each["segmentation"]]
                elif each.get("segmentation"):
                    events.append("run lengths")
                if each.get("keypoints"):
                    points = np.array(each["keypoints"], float).reshape(-1, 3)
                    points[:, :2] = move(points[:, :2]) * (points[:, 2:] > 0)
                    each["keypoints"] = _rounded(points)
        except (KeyError, TypeError, ValueError) as error:
            raise SampleError(f"an annotation cannot be moved with its image: {error!r}") from None
        coco["width"], coco["height"] = new_size
        moved["json"] = json.dumps(coco).encode()
    return after | moved


def _size(field: str, data: bytes) -> tuple[int, int]:
    if "width" not in (facts := facts_of(field, data)):
        raise SampleError(f"the size of {field!r} is unknown, so its boxes cannot follow it")
    return int(facts["width"]), int(facts["height"])


def _boxes(data: bytes) -> NDArray[Any]:
    with suppress(ValueError, OSError, EOFError, MemoryError):
        boxes: NDArray[Any] = np.load(io.BytesIO(data))
        if boxes.dtype.kind in "iuf" and (boxes.shape[1:] == (4,) or not boxes.size):
            return boxes
    raise SampleError("its image would change, and its boxes.npy is not N x 4 pixels to follow it")


def _coco(fields: Fields) -> dict[str, Any] | None:
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        entry: dict[str, Any] = json.loads(fields["json"])
        if entry["width"] and entry["height"] and isinstance(entry["annotations"], list):
            return entry
    return None


def _rounded(values: Any) -> list[float]:
    return list(np.round(values, 2).ravel().tolist())
