"""transform() and views() in whole pipelines, through public names."""

import json
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

from tests.stream.data import write
from tests.transforms.pictures import encoded, npy, picture, pillow
from wdsload import Dataset, Loader, MapDataset, WdsloadError, mix
from wdsload import transforms as T
from wdsload.transforms.aspect_ratios import nearest_size

NORMALIZE = T.Normalize((0.5, 0.4, 0.3), (0.2, 0.2, 0.1))
CROP = T.RandomResizedCrop(16), T.RandomHorizontalFlip()
KINDS = [{}, {"progressive": True}, {"format": "PNG"}, {"subsampling": 0}]


def scene(n):
    boxes = np.array([[3 * k, 2 * k, 3 * k + 9, 2 * k + 7] for k in range(n % 4)], np.float32)
    return {
        "jpg": encoded(picture(40 + 6 * (n % 3), 56 - 8 * (n % 4), seed=n), **KINDS[n % 4]),
        "boxes.npy": npy(boxes.reshape(-1, 4)),
        "labels.npy": npy(np.arange(len(boxes))),
    }


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write(tmp_path_factory.mktemp("scenes"), 12, 5, scene)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def test_stats_say_which_path_each_image_took(scenes, path):
    loader = Loader(Dataset(scenes).transform("jpg", *CROP).to_tuple("jpg"), 5)
    assert len(list(loader)) == 3
    paths = {
        name.removesuffix(" with entry points"): n for name, n in loader.stats()["paths"].items()
    }
    jpegs = {"simplejpeg: WDSLOAD_KERNEL=off": 9}
    if path == "kernel":
        jpegs = {"kernel": 6, "simplejpeg: progressive": 3}
    assert paths == {**jpegs, "Pillow: not a plain JPEG": 3}


@pytest.mark.parametrize("ops", [CROP, (T.Resize(20), T.CenterCrop(18), NORMALIZE)])
def test_a_sample_is_the_same_alone_in_a_batch_and_by_the_general_way(scenes, ops):
    def images(dataset, *ops):
        return dataset.transform("jpg", *ops).to_tuple("jpg")

    [(batch,)] = Loader(images(Dataset(scenes), *ops), 12)
    alone = [image for (image,) in images(Dataset(scenes), *ops)]
    [(general,)] = Loader(images(Dataset(scenes), T.RandomApply(ops, 1)), 12)
    assert torch.equal(batch, torch.stack(alone)) and torch.equal(batch, general)


def test_a_bad_image_fails_alone(tmp_path):
    def sample(n):
        file = encoded(picture(64, 64, seed=n))
        return {"jpg": file[: len(file) // 2] + b"\xff\xd9" if n == 2 else file}

    folder = write(tmp_path, 4, sample=sample)
    for verb in (
        lambda dataset: dataset.transform("jpg", T.Resize(16)),
        lambda dataset: dataset.views("jpg", jpg=(2, [T.Resize(16)])),
    ):
        with pytest.raises(WdsloadError, match=r"'s00002'.*'jpg'.*damaged"):
            list(Loader(verb(Dataset(folder)), 4))
        [batch] = Loader(verb(Dataset(folder, on_error="skip")), 4, threads=1)
        assert batch["__padding__"].tolist() == [False, False, True, False]


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_thin_image_is_not_blown_up(tmp_path, format):
    file = encoded(Image.new("RGB", (30_000, 1), "white"), format)
    dataset = Dataset(write(tmp_path, 1, sample=lambda _: {"jpg": file}))
    tracemalloc.start()
    for ops in [T.Resize(256)], [T.Resize(256), T.Resize((8, 8))]:
        with pytest.raises(WdsloadError, match=r"'s00000'.*\(256, 7680000\).*max_pixels"):
            list(Loader(dataset.transform("jpg", *ops), 4))
    [sample] = dataset.transform("jpg", T.Resize(256), T.CenterCrop(224), exact=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sample["jpg"].shape == (3, 224, 224) and sample["jpg"].min() > 250 and peak < 10**7


def test_views_are_lists_of_batches_from_one_decode(scenes):
    dataset = Dataset(scenes).views(
        "jpg", big=(2, [*CROP, NORMALIZE]), small=(3, v2.Compose([v2.RandomCrop(8)]))
    )
    loader = Loader(dataset.to_tuple("big", "small"), 12)
    [(big, small)] = loader
    assert (
        type(big) is list
        and [(v.shape, v.dtype) for v in big] == [((12, 3, 16, 16), torch.float32)] * 2
    )
    assert not torch.equal(*big) and len(small) == 3
    assert sum(loader.stats()["paths"].values()) == 12
    assert "jpg" not in next(iter(dataset))
    for view in small:
        for n, crop in enumerate(view):
            whole = v2.functional.pil_to_tensor(pillow(scene(n)["jpg"]))
            windows = whole.unfold(1, 8, 1).unfold(2, 8, 1)
            assert (windows == crop[:, None, None]).all(4).all(3).all(0).any()


def test_a_function_that_returns_several_crops_collates_like_views(scenes):
    dataset = Dataset(scenes).transform("jpg", v2.FiveCrop(8)).to_tuple("jpg")
    [(crops,)] = Loader(dataset, 12)
    assert [crop.shape for crop in crops] == [(12, 3, 8, 8)] * 5


def test_each_image_of_a_sample_has_its_own_draw(tmp_path):
    file = encoded(picture(40, 40))
    counts = [0, 1, 11]
    folder = write(tmp_path, 3, sample=lambda n: {f"{k}.jpg": file for k in range(counts[n])})
    dataset = Dataset(folder).transform("*.jpg", *CROP, each=True)
    *_, last = dataset
    assert len({last[f"{k}.jpg"].numpy().tobytes() for k in range(11)}) == 11
    [(images,)] = Loader(dataset.to_tuple("*.jpg"), 3)
    assert list(map(len, images)) == counts
    assert all(torch.equal(image, last[f"{k}.jpg"]) for k, image in enumerate(images[2]))
    [batch] = Loader(dataset, 3)
    assert [image is None for image in batch["0.jpg"]] == [True, False, False]


def detection(dataset):
    ops = T.RandomShortestSize([30, 44]), T.RandomHorizontalFlip(), T.SanitizeBoundingBoxes()
    return dataset.transform("jpg", *ops, NORMALIZE, boxes="boxes.npy")


def test_detection_batches_are_lists(scenes):
    dataset = detection(Dataset(scenes)).decode()
    samples, [batch] = list(dataset), Loader(dataset, 12)
    for field in "jpg", "boxes.npy", "labels.npy":
        assert type(batch[field]) is list and all(map(torch.is_tensor, batch[field]))
        assert plain(batch[field]) == [plain(sample[field]) for sample in samples]
    assert batch["cls"].tolist() == list(range(12))
    assert type(next(iter(Loader(dataset, 1)))["boxes.npy"]) is list


@pytest.mark.parametrize("between", [lambda d: d, lambda d: d.map(dict)])
def test_detection_batches_padded_with_a_mask(scenes, between):
    dataset = between(detection(Dataset(scenes))).decode()
    [batch] = Loader(dataset.batched(12, pad=True))
    for row, sample in enumerate(dataset):
        height, width = batch["jpg.sizes"][row]
        expected = torch.zeros_like(batch["jpg"][row])
        expected[:, :height, :width] = sample["jpg"]
        assert torch.equal(batch["jpg"][row], expected)
        assert (
            batch["jpg.mask"][row, :height, :width].sum()
            == batch["jpg.mask"][row].sum()
            == height * width
        )
        count = batch["boxes.npy.lengths"][row]
        assert plain(batch["boxes.npy"][row, :count]) == plain(sample["boxes.npy"])


RECIPES = {
    "detection": detection,
    "views": lambda dataset: dataset.views(
        "jpg",
        big=(2, [*CROP, T.RandomApply([T.ColorJitter(0.4, 0.4)]), v2.RandomRotation(20)]),
        small=(2, [T.RandomCrop(8), NORMALIZE, T.RandomErasing(value="random")]),
    ).to_tuple("big", "small"),
    "each": lambda dataset: dataset.transform("*.jpg", *CROP, T.RandAugment(), each=True),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_resumed_run_is_the_same_bit_for_bit_on_any_threads(scenes, recipe):
    def loader(threads):
        return Loader(RECIPES[recipe](Dataset(scenes).shuffle()), 3, threads=threads)

    whole, first, second = plain(list(loader(0))), loader(3), loader(1)
    before = [batch for _, batch in zip(range(2), first, strict=False)]
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert plain([*before, *second]) == whole


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_map_dataset_has_the_same_verbs(scenes, recipe):
    samples = RECIPES[recipe](MapDataset(scenes))
    samples.set_epoch(1)
    first = plain([samples[n] for n in range(4)])
    assert first == plain([samples[n] for n in range(4)])
    samples.set_epoch(2)
    assert first != plain([samples[n] for n in range(4)])


BETWEEN = {
    "nothing": lambda d: d.decode(),
    "map": lambda d: d.decode().map(dict),
    "a copy": lambda d: d.decode().map_dict(**{"seg.png": torch.clone}),
    "pil": lambda d: d.decode("pil").map(dict),
    "rename": lambda d: d.decode().rename(x="seg.png").rename(y="x"),
    "select": lambda d: d.decode().select(bool),
    "mix": lambda d: mix([d.decode()], [1], epoch_size=1),
}


@pytest.fixture(scope="module")
def palette(tmp_path_factory):
    mask = Image.fromarray((np.arange(24 * 30).reshape(24, 30) % 3).astype(np.uint8))
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    sample = {"jpg": encoded(picture(24, 30)), "seg.png": encoded(mask, "PNG")}
    return write(tmp_path_factory.mktemp("palette"), 1, sample=lambda _: sample)


@pytest.mark.parametrize("between", BETWEEN)
def test_a_palette_mask_keeps_its_labels_whatever_came_before(palette, between):
    name = "y" if between == "rename" else "seg.png"
    [sample] = BETWEEN[between](Dataset(palette)).transform("jpg", T.CenterCrop(9), masks=name)
    assert sample[name].shape == (1, 9, 9) and sample[name].unique().tolist() == [0, 1, 2]


def test_a_palettes_colours_that_have_been_changed_are_refused(palette):
    dataset = Dataset(palette).decode().map_dict(**{"seg.png": lambda mask: mask.flip(2)})
    with pytest.raises(WdsloadError, match=r"'seg.png'.*palette.*before decode"):
        list(dataset.transform("jpg", T.CenterCrop(9), masks="seg.png"))


def test_nearest_size_goes_by_shape_and_then_by_area():
    sizes = [(512, 512), (448, 576), (576, 448), (256, 256)]
    heights, widths = [600, 300, 900, 200, 100, 0], [610, 400, 100, 200, 113, 0]
    assert nearest_size(heights, widths, sizes).tolist() == [0, 1, 2, 3, 3, 3]
    assert nearest_size(heights * 2000, widths * 2000, sizes).tolist() == [0, 1, 2, 3, 3, 3] * 2000


def test_resize_to_nearest_says_where_it_cropped(scenes):
    sizes = [(20, 20), (16, 28), (28, 16)]
    for n, sample in enumerate(
        Dataset(scenes).transform("jpg", T.ResizeToNearest(sizes), exact=True)
    ):
        image = pillow(scene(n)["jpg"])
        assert sample["original_size"].tolist() == [image.height, image.width]
        height, width = sizes[nearest_size([image.height], [image.width], sizes)[0]]
        scale = max(height / image.height, width / image.width)
        resized = np.array(
            image.resize((round(image.width * scale), round(image.height * scale)), 2), int
        )
        top, left = sample["crop_offset"]
        expected = resized[top : top + height, left : left + width].transpose(2, 0, 1)
        assert np.abs(sample["jpg"].numpy() - expected).max() <= 2


MISTAKES = {
    "uint8. Put it before Normalize": lambda d: d.transform("jpg", NORMALIZE, T.ColorJitter(1)),
    "cannot follow": lambda d: d.transform("jpg", T.RandAugment(), boxes="boxes.npy"),
    "needs a mask": lambda d: d.transform("jpg", T.RandomForegroundCrop(8)),
    "one field of boxes": lambda d: d.transform("jpg", T.SanitizeBoundingBoxes()),
    "own draw": lambda d: d.transform("*.jpg", each=True, boxes="boxes.npy"),
    "each=True": lambda d: d.transform("*.jpg", *CROP),
    "mask_fill must": lambda d: d.transform("jpg", mask_fill="255"),
    "axes must": lambda d: d.transform("jpg", *CROP, axes=("y", "x")),
    "a count and ops": lambda d: d.views("jpg", big=[*CROP, NORMALIZE]),
    "count of big": lambda d: d.views("jpg", big=(0, CROP)),
    "before batched": lambda d: d.batched(2).views("jpg", big=(1, CROP)),
    "pad must": lambda d: d.batched(2, pad="yes"),
    "only one": lambda d: d.batched(2, pad=True, collate_fn=list),
    "axis must": lambda d: T.RandomHorizontalFlip(axis="x"),
    "max_size must": lambda d: T.RandomResize(9, 9),
    "fill must": lambda d: T.Pad(1, fill=["red"]),
    r"list of \(height, width\)": lambda d: T.ResizeToNearest([512, 512]),
    "'jpeg', but no sample has it": lambda d: d.transform("jpeg", *CROP),
    "'box.npy', but no sample": lambda d: d.decode().transform("jpg", boxes="box.npy"),
    r"'jpg', but no sample.*'image'": lambda d: d.rename(image="jpg").to_tuple("jpg"),
    r"'\*.png', but no sample": lambda d: d.transform("*.png", each=True),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_refused_when_the_chain_is_built(scenes, message):
    with pytest.raises(WdsloadError, match=message):
        MISTAKES[message](Dataset(scenes, on_error="skip"))
