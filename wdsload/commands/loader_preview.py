"""Tiles for what a user's loader gives, for `wdsload preview file.py:function`.

Batches come in every form, so images, masks, boxes and points are told by their shapes.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image

from wdsload.commands.contact_sheet import Array, Marks, Tile, thumbnail
from wdsload.errors import UsageError
from wdsload.stream import Dataset, Loader, MapDataset

_MOST_FRAMES = 4  # of a clip
_MOST_MASK_VALUES = 32  # for a mask whose name does not say that it is one
_MASK_NAME = re.compile(r"mask|seg|label", re.IGNORECASE)
_SMALLEST_SIDE = 5  # N x 4 and N x K x 3 are annotations


def loader_tiles(made: Any, count: int, fields: Collection[str], size: int) -> list[list[Tile]]:
    """For each of the first `count` samples, a tile for each image."""
    classes = getattr(getattr(made, "dataset", made), "classes", None)
    names = dict(enumerate(classes)) if isinstance(classes, list) else {}
    groups = []
    found: dict[str, str] = {}
    with ExitStack() as cleanup:
        for sample in islice(_samples(made, cleanup), count):
            values = dict(_leaves(sample, ""))
            found |= {name: _form(v) for name, v in values.items() if not name.startswith("__")}
            groups.append(list(_tiles(values, names, fields, size)))
    if not any(groups):
        forms = ", ".join(f"{name or 'it'} is {form}" for name, form in islice(found.items(), 20))
        raise UsageError(
            f"There is no image to show in {', '.join(fields) or 'what the function returned'}. "
            f"In a sample, {forms or 'there is nothing'}. Is it decoded?"
        )
    return groups


def _samples(made: Any, cleanup: ExitStack) -> Iterator[Any]:
    if isinstance(made, MapDataset):
        return (made[number] for number in range(len(made)))
    if isinstance(made, Dataset):
        made = Loader(made)
    if isinstance(made, Loader):
        cleanup.enter_context(made)
        if not made._recipe.batched:
            return iter(made)
    elif isinstance(made, Mapping | tuple | torch.Tensor):
        made = [made]  # one batch
    elif not isinstance(made, Iterable) or isinstance(made, str):
        raise UsageError(
            f"The function returned a {type(made).__name__}. It must return a Loader, a Dataset, "
            "another iterable of batches, or one batch."
        )
    return (sample for batch in made for sample in _unbatched(batch))


def _unbatched(batch: Any) -> list[Any]:
    if isinstance(batch, list) and all(isinstance(sample, Mapping) for sample in batch):
        return batch
    parts = list(batch) if isinstance(batch, tuple | list) else [batch]
    size = next(filter(None, map(_batch_size, parts)), 0)
    return [[_row(part, row, size) for part in parts] for row in range(size)] or [batch]


def _batch_size(value: Any) -> int:
    """0 if this does not look like a batch of images."""
    if isinstance(value, Mapping):
        if isinstance(keys := value.get("__key__"), list):
            return len(keys)
        return next(filter(None, map(_batch_size, value.values())), 0)
    if isinstance(value, tuple | list) and value:  # views of a batch, or images of varying size
        is_image = isinstance(value[0], Image.Image) or getattr(value[0], "ndim", 0) == 3
        return len(value) if is_image else _batch_size(value[0])
    return len(value) if getattr(value, "ndim", 0) >= 4 else 0


def _row(value: Any, row: int, size: int) -> Any:
    if isinstance(value, Mapping):
        return {name: _row(each, row, size) for name, each in value.items()}
    if isinstance(value, tuple | list):
        are_views = all(getattr(each, "ndim", 0) >= 4 and len(each) == size for each in value)
        return (
            value[row]
            if len(value) == size and not are_views
            else [_row(v, row, size) for v in value]
        )
    return value[row] if getattr(value, "ndim", 0) and len(value) == size else value


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each array, number and text in a sample, by name. Positions stand in for names."""
    if isinstance(value, tuple | list) and len(value) == 1:
        yield from _leaves(value[0], name)
    elif isinstance(value, Mapping | tuple | list):
        for part, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(each, f"{name}/{part}" if name else str(part))
    elif isinstance(value, torch.Tensor):
        if (layout := getattr(getattr(value, "format", None), "value", "XYXY")) != "XYXY":
            from torchvision.ops import box_convert  # these are torchvision's BoundingBoxes

            value = box_convert(value.as_subclass(torch.Tensor), layout.lower(), "xyxy")
        yield name, (value.float() if value.is_floating_point() else value).detach().cpu().numpy()
    elif isinstance(value, Image.Image | int | float | np.generic):
        yield name, np.asarray(value)
    else:
        yield name, value


def _tiles(
    values: dict[str, Any], classes: dict[int, str], fields: Collection[str], size: int
) -> Iterator[Tile]:
    arrays = {
        name: value
        for name, value in values.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and name[:2] != "__"
    }
    masks = {name: mask for name, a in arrays.items() if (mask := _as_mask(name, a)) is not None}
    images = {name: _as_images(array) for name, array in arrays.items() if name not in masks}
    if not any(images.values()):  # so the first that looks like a mask is the picture
        images = {name: _as_images(arrays[name]) for name in list(masks)[:1]}
        masks = dict(list(masks.items())[1:])
    others = {name: a for name, a in arrays.items() if name not in masks and not images.get(name)}
    boxes = next((a for a in others.values() if a.shape[1:] == (4,)), np.empty((0, 4)))
    labels = next(
        (a for a in others.values() if a.shape == boxes.shape[:1] and a.dtype.kind in "iu"),
        np.empty(0),
    )
    box_labels = [classes.get(int(number), str(number)) for number in labels]
    points = [
        a.reshape(-1, a.shape[-1])[:, :2]
        for a in others.values()
        if a.ndim > 1 and a.shape[-1] in (2, 3)
    ]
    title = _title(values, others, classes)
    key = next((value for name, value in values.items() if name.endswith("__key__")), "")
    for name, frames in images.items():
        if not fields or any(name == field or name.startswith(f"{field}/") for field in fields):
            for pixels in frames:
                marks = Marks(
                    [mask for mask in masks.values() if mask.shape == pixels.shape[:2]],
                    boxes.tolist(),
                    box_labels,
                    [point for each in points for point in each.tolist()],
                )
                shape = f"{pixels.shape[0]}x{pixels.shape[1]}"
                yield Tile(thumbnail(pixels, size, marks), title, f"{key} {name} {shape}".strip())


def _as_images(array: Array) -> list[Array]:
    """H x W x C pictures: one, some frames of a clip, a slice of a volume, or none."""
    if array.ndim == 2:
        array = array[None]
    if array.ndim == 4 and array.size:
        if not {array.shape[1], array.shape[3]} & {1, 3}:  # C x D x H x W
            return _as_images(array[:, array.shape[1] // 2])
        frames = np.unique(np.linspace(0, len(array) - 1, _MOST_FRAMES).astype(int))
        return [picture for frame in frames for picture in _as_images(array[frame])]
    if array.ndim != 3 or not array.size:
        return []
    if array.shape[2] > 4:
        array = (array if len(array) <= 4 else array[len(array) // 2][None]).transpose(1, 2, 0)
    return [array] if min(array.shape[:2]) >= _SMALLEST_SIDE and not _are_points(array) else []


def _are_points(array: Array) -> bool:
    """N x K x 2, or N x K x 3 with a last column that says whether each point is visible."""
    if array.shape[2] == 3 and array.dtype != np.uint8:
        return bool(np.isin(array[:, :, 2], (0, 1, 2)).all() and array.max() > 2)
    return array.shape[2] == 2 and array.dtype != np.uint8


def _as_mask(name: str, array: Array) -> Array | None:
    """H x W numbers: the classes of a mask, or which of N instance masks covers each pixel."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.ndim not in (2, 3) or min(array.shape[-2:]) < _SMALLEST_SIDE:
        return None
    values = np.unique(array)
    if array.ndim == 3 and len(array) != 1:
        is_black_picture = len(array) == 3 and array.dtype != bool and not _MASK_NAME.search(name)
        if is_black_picture or not np.isin(values, (0, 1)).all():
            return None
        numbers = np.arange(1, len(array) + 1, dtype=np.int32)[:, None, None]
        return np.asarray(np.where(array, numbers, 0).max(axis=0, initial=0))
    few = len(values) <= _MOST_MASK_VALUES or _MASK_NAME.search(name)
    return array.reshape(array.shape[-2:]) if few and (values % 1 == 0).all() else None


def _title(values: dict[str, Any], arrays: dict[str, Array], classes: dict[int, str]) -> str:
    for name, array in arrays.items():
        if array.ndim == 0 and array.dtype.kind in "iu" and "json" not in name:
            return classes.get(int(array), str(array))
        if array.ndim == 1 and array.dtype.kind == "f" and abs(array.sum() - 1) < 0.01:  # MixUp
            top = [n for n in np.argsort(-array)[:2].tolist() if array[n] > 0.05]
            return ", ".join(f"{classes.get(n, n)} {array[n]:.0%}" for n in top)
    return next((v for name, v in values.items() if isinstance(v, str) and "__" not in name), "")


def _form(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.ndim:
        return f"{' x '.join(map(str, value.shape))} of {value.dtype}"
    return "a number" if isinstance(value, np.ndarray) else type(value).__name__
