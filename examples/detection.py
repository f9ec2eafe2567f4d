"""Object detection from a COCO file: images of different sizes, with boxes that follow them.

It draws a small dataset, packs it, and teaches a tiny network where the objects are.
Run: `python examples/detection.py`
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

import wdsload
from wdsload import transforms as T

CLASSES = ["red", "blue"]
STRIDE = 8  # pixels to one cell of the network's output


def make_coco(folder: Path, count: int) -> Path:
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    images, annotations = [], []
    for number in range(count):
        width, height = rng.integers(80, 140, 2).tolist()
        image = Image.new("RGB", (width, height), "grey")
        for place in range(number % 4):  # some images have no object
            left, top, kind = (
                place * width // 3,
                int(rng.integers(height - 24)),
                int(rng.integers(2)),
            )
            ImageDraw.Draw(image).rectangle((left, top, left + 23, top + 23), CLASSES[kind])
            annotations.append(
                {"image_id": number, "category_id": kind, "bbox": [left, top, 24, 24]}
            )
        image.save(folder / f"{number}.jpg", quality=95)
        images.append(
            {"id": number, "file_name": f"{number}.jpg", "width": width, "height": height}
        )
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES)]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances_train.json").write_text(json.dumps(coco), encoding="utf-8")
    return folder / "instances_train.json"


def augmented(shards: Path) -> wdsload.Dataset:
    return (
        wdsload.Dataset(shards, fields=["jpg", "boxes.npy", "labels.npy"])
        .shuffle()
        .transform(
            "jpg",
            T.RandomApply([T.RandomCrop(64)], p=0.5),
            T.RandomShortestSize([64, 80, 96], max_size=160),
            T.RandomHorizontalFlip(),
            T.SanitizeBoundingBoxes(min_size=4),  # what the crop has cut away goes, with its label
            T.Normalize(mean=(0.5, 0.5, 0.5), std=(0.25, 0.25, 0.25)),
            boxes="boxes.npy",
        )
    )


def as_lists(shards: Path) -> wdsload.Loader:
    """Lists of images, boxes and labels, as torchvision's detectors take them."""
    return wdsload.Loader(augmented(shards).to_tuple("jpg", "boxes.npy", "labels.npy"), 8)


def padded(shards: Path) -> wdsload.Loader:
    """One tensor of images and a mask of their real pixels, as DETR takes them."""
    return wdsload.Loader(augmented(shards).batched(8, pad=True))


def classes_of_cells(batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """0 for the background, a class's number plus 1 inside its boxes, and -1 on padding."""
    classes = batch["jpg.mask"].long() - 1
    for row, count in enumerate(batch["boxes.npy.lengths"]):
        boxes, labels = batch["boxes.npy"][row, :count], batch["labels.npy"][row, :count]
        for (left, top, right, bottom), label in zip(boxes.round().long(), labels, strict=True):
            classes[row, top:bottom, left:right] = label + 1
    return classes[:, ::STRIDE, ::STRIDE]


def main(count: int = 64, epochs: int = 5) -> list[float]:
    torch.manual_seed(0)
    model = torch.nn.Conv2d(3, len(CLASSES) + 1, 3, STRIDE, padding=1)
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    losses = []
    with tempfile.TemporaryDirectory() as scratch:
        shards = Path(scratch, "shards")
        wdsload.pack(make_coco(Path(scratch, "coco"), count), shards)
        with as_lists(shards) as loader:
            images, boxes, _labels = next(iter(loader))
            print("sizes", [tuple(image.shape[1:]) for image in images])
            print("boxes", [len(each) for each in boxes])
        with padded(shards) as loader:
            for epoch in range(epochs):
                for batch in loader:
                    scores, classes = model(batch["jpg"]), classes_of_cells(batch)
                    loss = torch.nn.functional.cross_entropy(scores, classes, ignore_index=-1)
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
                    losses.append(loss.item())
                print(f"epoch {epoch}: loss {losses[-1]:.3f}")
    return losses


if __name__ == "__main__":
    main()
