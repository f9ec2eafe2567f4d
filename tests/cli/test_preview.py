import io

import numpy as np
import pytest
import torch
from PIL import Image

import wdsload
from tests.cli.commands import run
from tests.cli.test_extract import SAMPLES
from tests.format.shards import write_dataset, write_tar
from wdsload.commands.contact_sheet import colour_of
from wdsload.commands.loader_preview import loader_tiles


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def sheet(tmp_path, *arguments):
    text = run("preview", tmp_path / "data", "-o", tmp_path / "sheet.png", *arguments)
    with Image.open(tmp_path / "sheet.png") as image:
        return np.array(image), text


def area(pixels, colour):
    return (pixels == colour).all(axis=2).sum()


def test_preview_shows_samples_from_all_over_with_their_labels(tmp_path):
    colours = [(200, i * 10, 0) for i in range(8)]
    samples = [
        (f"k{i}", {"png": png(np.full((10, 20, 3), colour, np.uint8)), "cls": b"0"})
        for i, colour in enumerate(colours)
    ]
    write_dataset(tmp_path / "data", samples[:3], samples[3:], classes=["cat"])
    cats, _ = sheet(tmp_path, "-n", 4, "--size", 64)
    assert [area(cats, colour) for colour in colours] == [64 * 32, 0] * 4
    write_dataset(tmp_path / "data", samples, classes=["dog"])
    assert (sheet(tmp_path, "-n", 4, "--size", 64)[0] != cats).any()


def test_preview_shows_the_samples_with_these_keys_in_their_order(tmp_path):
    colours = {"a": (200, 0, 0), "a#1": (200, 50, 0), "b": (200, 100, 0), "c": (200, 150, 0)}
    samples = [(k, {"png": png(np.full((8, 8, 3), c, np.uint8))}) for k, c in colours.items()]
    write_dataset(tmp_path / "data", samples[:2], samples[2:])
    wdsload.Dataset(tmp_path / "data").subset(keys=["a", "c"]).save(tmp_path / "view/data")

    def shown(folder, *keys):
        pixels, _ = sheet(folder, "--size", 32, *(f"--key={key}" for key in keys))
        there = [key for key, colour in colours.items() if area(pixels, colour)]
        assert all(area(pixels, colours[key]) == 32 * 32 for key in there)
        return sorted(there, key=lambda key: (pixels == colours[key]).all(axis=2).argmax())

    assert shown(tmp_path, "c", "a") == ["c", "a"]
    assert shown(tmp_path, "b#0", "b#7", "a#1") == ["b", "a#1"]
    assert shown(tmp_path / "view", "c#2") == ["c"]
    for folder, key in [("data", "d#1"), ("data", "b#x"), ("view/data", "b")]:
        arguments = "--key=a", "--key", key, "-o", tmp_path / "none.png"
        assert f"the key {key!r}" in run("preview", tmp_path / folder, *arguments, status=1)
    assert not (tmp_path / "none.png").exists()


def test_preview_takes_no_key_with_a_function(annotated):
    assert "--key looks up stored" in run("preview", f"{annotated}:make", "--key", "0", status=2)


def test_preview_shows_masks_and_deep_images_and_marks_bad_ones(tmp_path):
    half = np.arange(160)[:, None].repeat(160, axis=1) // 80
    fields = {"mask.png": png(half.astype(np.uint8)), "png": png((half * 900).astype(np.uint16))}
    write_tar(tmp_path / "data/a.tar", [("a", {**fields, "jpg": b"junk", "txt": b"words " * 99})])
    pixels, text = sheet(tmp_path)
    assert area(pixels, 0) >= 2 * 160 * 80
    assert "'jpg' of 'a'" in text
    assert 160 * 80 <= area(sheet(tmp_path, "--field", "png")[0], 0) < 2 * 160 * 80


def test_preview_without_images_lists_the_fields(tmp_path):
    write_dataset(tmp_path, SAMPLES)
    assert "The fields are: txt" in run("preview", tmp_path, "-o", tmp_path / "a.png", status=1)


RECIPE = """
import wdsload
from wdsload import transforms as T

def make():
    ops = T.Resize(64), T.RandomHorizontalFlip(1), T.Normalize([0.5] * 3, [0.2] * 3)
    dataset = wdsload.Dataset({!r}).transform("png", *ops, boxes="boxes.npy", masks="seg.png")
    return wdsload.Loader(dataset.decode(), 2, threads=0)

def undecoded(): return wdsload.Dataset({!r})
def broken(): return 1 / 0
"""


@pytest.fixture
def annotated(tmp_path):
    """A box in the top left quarter, and a mask on the bottom left one."""
    image, mask = np.zeros((32, 32, 3), np.uint8), np.zeros((32, 32), np.uint8)
    image[0, 15:17], mask[16:, :16] = 255, 2
    sample = {"png": image, "seg.png": mask, "boxes.npy": np.array([[2.0, 4, 14, 14]], np.float32)}
    wdsload.pack([sample, sample], tmp_path / "data")
    (tmp_path / "recipe.py").write_text(RECIPE.format(*[str(tmp_path / "data")] * 2), "utf-8")
    return tmp_path / "recipe.py"


def extent(pixels, colour):
    """Left, top, right and bottom of a colour."""
    rows, columns = np.nonzero((np.asarray(pixels) == colour).all(axis=2))
    return [columns.min(), rows.min(), columns.max(), rows.max()]


def tint(number):
    return [(part + 1) // 2 for part in colour_of(number)]  # half of it, over black


def test_stored_boxes_are_drawn(tmp_path, annotated):
    pixels, _ = sheet(tmp_path, "-n", 1, "--size", 64, "--field", "png")
    assert extent(pixels[8:, 8:], colour_of(1)) == [4, 8, 28, 28]


def test_an_augmented_batch_is_drawn_with_its_boxes_and_masks(tmp_path, annotated):
    run("preview", f"{annotated}:make", "-o", tmp_path / "a.png", "-n", 1, "--size", 64)
    tile = np.array(Image.open(tmp_path / "a.png"))[8:72, 8:72]
    assert extent(tile, colour_of(1)) == [36, 8, 60, 28]
    assert extent(tile, tint(2)) == [32, 32, 63, 63]


@pytest.mark.parametrize(
    ("name", "words"), [("undecoded", "png is bytes"), ("broken", "ZeroDivisionError")]
)
def test_a_function_that_gives_no_images_is_explained(tmp_path, annotated, name, words):
    assert words in run("preview", f"{annotated}:{name}", "-o", tmp_path / "a.png", status=1)


IMAGES = torch.randint(0, 256, (2, 3, 32, 32), generator=torch.Generator().manual_seed(0)).byte()
BOXES = [torch.tensor([[1.0, 2, 9, 20]]), torch.empty(0, 4)]
TARGETS = [
    {"boxes": b, "labels": torch.ones(len(b), dtype=int), "masks": torch.zeros(len(b), 32, 32)}
    for b in BOXES
]


@pytest.mark.parametrize(
    ("batch", "tiles", "titles", "boxed"),
    [
        ((IMAGES, torch.tensor([3, 5])), 1, ["3", "5"], False),
        (
            [IMAGES / 255, torch.tensor([[0.25, 0.75], [1, 0]])],
            1,
            ["1 75%, 0 25%", "0 100%"],
            False,
        ),
        (
            {"big": [IMAGES, IMAGES], "small": [IMAGES[..., :8]] * 3, "txt": ["a", "b"]},
            5,
            ["a", "b"],
            False,
        ),
        ({"jpg": list(IMAGES), "boxes": BOXES, "__key__": ["k", "l"]}, 1, ["", ""], True),
        ((tuple(IMAGES), tuple(TARGETS)), 1, ["", ""], True),
        (IMAGES[:, None].expand(2, 9, 3, 32, 32), 4, ["", ""], False),
    ],
    ids=["labels", "mixup", "views", "ragged", "detection", "clips"],
)
def test_the_usual_forms_of_batch(batch, tiles, titles, boxed):
    groups = loader_tiles([batch], 24, (), 32)
    assert [(len(group), group[0].title) for group in groups] == [(tiles, t) for t in titles]
    assert (np.asarray(groups[1][0].picture) == IMAGES[1].permute(1, 2, 0).numpy()).all()
    assert (groups[0][0].picture.getpixel((1, 20)) == colour_of(1)) == boxed
