"""Keeping boxes, and all of COCO's annotations, on their objects when an image shrinks or turns."""

import io
import json
import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.encode import encode_field
from wdsload.errors import SampleError
from wdsload.packing.convert.annotations import Fields, Size, coco_entry
from wdsload.packing.convert.reencoding import Target, move_values
from wdsload.packing.convert.run_lengths import decode_runs, encode_runs
from wdsload.packing.remedies import suggest

Floats = NDArray[np.float64]


class Move(NamedTuple):
    size: Size
    new_size: Size  # before the turn
    turn: int  # an EXIF orientation

    @property
    def final_size(self) -> Size:
        return self.new_size[::-1] if self.turn >= 5 else self.new_size

    def points(self, values: Any) -> Floats:
        shares = np.array(values, float).reshape(-1, 2) / self.size
        if self.turn >= 5:
            shares = shares[:, ::-1]
        mirrored = [self.turn in (2, 3, 6, 7), self.turn in (3, 4, 7, 8)]
        return np.asarray(np.where(mirrored, 1 - shares, shares) * self.final_size)

    def corners(self, values: Any) -> Floats:
        corners = self.points(values).reshape(-1, 2, 2)
        return (corners if self.turn == 1 else np.sort(corners, axis=1)).reshape(-1, 4)


def move_boxes(fields: Fields, move: Move, leaves_unknown: bool) -> Fields:
    """The new `boxes.npy`, and COCO's `json` if there is one."""
    if move.size == move.new_size and move.turn == 1:
        return {}
    boxes, entry = _boxes(fields["boxes.npy"]), coco_entry(fields)
    if not entry and boxes.size and boxes.dtype.kind == "f" and boxes.max() <= 1:
        move = Move((1, 1), (1, 1), move.turn)  # they are shares of the image's size
    kind = boxes.dtype if boxes.dtype.kind == "f" else np.float32
    moved = {"boxes.npy": encode_field("npy", move.corners(boxes).astype(kind))}
    if entry:
        try:
            for annotation in entry["annotations"]:
                for key, value in annotation.items():
                    annotation[key] = _moved(key, value, move, leaves_unknown)
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            raise SampleError(f"an annotation cannot be moved with its image: {error!r}") from None
        entry["width"], entry["height"] = move.final_size
        moved["json"] = json.dumps(entry).encode()
    return moved


def _moved(key: str, value: Any, move: Move, leaves_unknown: bool) -> Any:
    """One entry of an annotation. COCO-WholeBody adds those such as `face_box` and `face_kpts`."""
    if not value:
        return value
    if key == "area":
        return value * math.prod(move.new_size) / math.prod(move.size)
    if key == "bbox" or key.endswith("_box"):
        x, y, width, height = value
        (box,) = move.corners([x, y, x + width, y + height])
        return _rounded([*box[:2], *(box[2:] - box[:2])]) if any(value) else value
    if key == "keypoints" or key.endswith("_kpts"):
        points = np.array(value, float).reshape(-1, 3)
        is_marked = points.any(axis=1, keepdims=True)
        points[:, :2] = move.points(points[:, :2]) * is_marked
        return _rounded(points)
    if key == "segmentation" and isinstance(value, list):
        return [_rounded(move.points(ring)) for ring in value]
    if key == "segmentation":
        if tuple(value["size"]) != move.size[::-1]:
            raise ValueError(f"its run-length mask has the size {value['size']}")
        target = Target(move.new_size, move.turn, None, None, is_mask=True)
        mask = move_values(decode_runs(value["counts"], value["size"])[..., None], target)[..., 0]
        counts = encode_runs(mask, as_text=isinstance(value["counts"], str))
        return {**value, "size": list(mask.shape), "counts": counts}
    if _lists_numbers(value) and not key.endswith("ids") and not leaves_unknown:
        raise SampleError(
            f"its image would change, and its annotations' {key!r} may hold points that cannot "
            f"follow it. If it holds none (plain=):{suggest('--plain', 'json')}"
        )
    return value


def _lists_numbers(value: Any) -> bool:
    if isinstance(value, dict):
        return "x" in value or any(map(_lists_numbers, value.values()))
    return isinstance(value, list) and any(
        type(item) in (int, float) or _lists_numbers(item) for item in value
    )


def _boxes(data: bytes) -> NDArray[Any]:
    with suppress(ValueError, OSError, EOFError, MemoryError):
        boxes: NDArray[Any] = np.load(io.BytesIO(data))
        if boxes.dtype.kind in "iuf" and (boxes.shape[1:] == (4,) or not boxes.size):
            return boxes
    raise SampleError("its image would change, and its boxes.npy is not N x 4 pixels to follow it")


def _rounded(values: Any) -> list[float]:
    return list(np.round(values, 2).ravel().tolist())
