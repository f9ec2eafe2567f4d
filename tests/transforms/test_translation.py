"""Recipes of torchvision and timm, given to transform() as they are."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps
from scipy.stats import ks_2samp
from timm.data import create_transform
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from tests.stream.data import write
from tests.transforms.outcomes import colourful
from tests.transforms.pictures import encoded, npy
from wdsload import Dataset, Loader, MapDataset
from wdsload import transforms as T
from wdsload.errors import SampleError, UsageError

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PICTURE = Image.fromarray(colourful())
LEVEL = 1 / 255 / min(STD)


def loaded(source, *ops, count=2, decode=None):
    """One batch, and the names of the ops that ran as they are."""
    dataset = Dataset(source).subset(indices=range(count))
    dataset = dataset.decode(decode) if decode else dataset
    loader = Loader(dataset.transform("png", *ops).to_tuple("png"), count)
    ((batch,),) = loader
    paths = loader.stats()["paths"]
    return batch, {path.removeprefix("foreign: ") for path in paths if path.startswith("foreign")}


def to_floats():
    return v2.ToImage(), v2.ToDtype(torch.float32, scale=True)


def pil_only(image):
    return ImageOps.mirror(image)


def pil_with_no_sign(image):
    return image.rotate(180)


def bytes_only(image):
    assert image.dtype == torch.uint8
    return image.flip(-1)


def floats_only(image):
    assert image.dtype == torch.float32
    return image * image


class Upright(v2.RandomVerticalFlip):
    def forward(self, image):
        return image


class TwoViews:
    def __init__(self, transform):
        self.transform = transform

    def __call__(self, image):
        return [self.transform(image), self.transform(image.filter(ImageFilter.SMOOTH))]


# Each recipe draws nothing that matters, so torchvision's result is the only right one.
RECIPES = {
    "v1": (
        [v1.Resize(40), v1.CenterCrop(32), v1.ToTensor(), v1.Normalize(MEAN, STD)],
        set(),
    ),
    "v2": (
        [v2.Resize((30, 36), 3), v2.RandomHorizontalFlip(1), *to_floats(), v2.Normalize(MEAN, STD)],
        set(),
    ),
    "timm": (create_transform(32, interpolation="bicubic").transforms, set()),
    "timm, squashed": (create_transform((24, 32), crop_mode="squash").transforms, set()),
    "timm, bordered": (
        create_transform(32, crop_mode="border").transforms,
        {"ResizeKeepRatio", "CenterCropOrPad"},
    ),
    "bytes": ([v1.RandomSolarize(100, 1), v1.PILToTensor()], set()),
    "floats alone": ([v1.ToTensor()], set()),
    "halves": ([v1.PILToTensor(), v1.ConvertImageDtype(torch.float16)], set()),
    "not scaled": (
        [v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([120] * 3, [60] * 3)],
        set(),
    ),
    "floats first": ([*to_floats(), v2.Resize(30), v2.Normalize(MEAN, STD)], set()),
    "padding": ([v2.RandomCrop((54, 68), (1, 2, 3, 4), fill=9), v2.ToImage()], set()),
    "Pad": ([v1.Pad((1, 2), padding_mode="reflect"), v2.Pad(3, (1, 2, 3)), v2.ToImage()], set()),
    "random sizes": (
        [v2.ScaleJitter((40, 90), (0.9, 0.9)), v2.RandomResize(20, 21), *to_floats()],
        set(),
    ),
    "nested": (
        [
            v1.Compose(
                [v1.RandomApply([v1.RandomChoice([v1.RandomInvert(1), pil_only], [0, 1])], 1)]
            ),
            v1.PILToTensor(),
            torch.nn.Sequential(v1.RandomEqualize(1), torch.nn.Identity()),
        ],
        {"pil_only"},
    ),
    "each type in turn": (
        [pil_only, v2.CenterCrop(30), v2.ToImage(), bytes_only, to_floats()[1], floats_only],
        {"pil_only", "bytes_only", "floats_only"},
    ),
    "between ToTensor and Normalize": (
        [v1.ToTensor(), floats_only, v1.Normalize(MEAN, STD)],
        {"floats_only", "Normalize"},
    ),
    "colour on floats": (
        [v1.ToTensor(), v1.RandomSolarize(0.5, 1), v1.Normalize(MEAN, STD)],
        {"RandomSolarize"},
    ),
    "back to PIL": (
        [v1.ToTensor(), v1.ToPILImage(), pil_only, v1.RandomInvert(1), v1.ToTensor()],
        {"ToPILImage", "pil_only"},
    ),
    "one channel": ([v1.Grayscale(), v1.ToTensor(), v1.Normalize([0.5], [0.3])], {"Grayscale"}),
    "a subclass": ([Upright(1), v2.ToImage()], {"Upright"}),
    "other arguments": ([v1.Resize(20, v1.InterpolationMode.LANCZOS), v1.ToTensor()], {"Resize"}),
    "a conversion of its own": (
        [
            v1.CenterCrop(30),
            TwoViews(v1.ToTensor()),
            v1.Lambda(torch.stack),
            v1.Normalize(MEAN, STD),
        ],
        {"TwoViews", "Lambda", "Normalize"},
    ),
    "five crops": (
        [v1.FiveCrop(20), v1.Lambda(lambda crops: torch.stack([v1.ToTensor()(c) for c in crops]))],
        {"FiveCrop", "Lambda"},
    ),
    "a choice of conversions": (
        [v1.RandomChoice([v1.Compose([pil_only, v1.ToTensor()])]), v1.Normalize(MEAN, STD)],
        {"RandomChoice"},
    ),
}


@pytest.mark.filterwarnings("ignore:.*draws from Python's")
@pytest.mark.parametrize("decode", [None, "pil"])
@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_what_torchvision_gives(one_png, name, decode):
    transforms, expected = RECIPES[name]
    recipe = v1.Compose(transforms)
    theirs = recipe(PICTURE).as_subclass(torch.Tensor)
    batch, foreign = loaded(one_png, recipe, decode=decode)
    assert foreign == expected and type(batch) is torch.Tensor
    bound = 0 if theirs.dtype == torch.uint8 else 2.01 * (LEVEL if theirs.min() < 0 else 1 / 255)
    torch.testing.assert_close(batch[1], theirs, rtol=0, atol=bound)


def test_on_a_field_of_floats_colour_transforms_run_as_they_are(one_png):
    recipe = v2.Compose(
        [v2.CenterCrop(30), v2.RandomApply([v2.GaussianBlur(5, 1)], 1), v2.Normalize(MEAN, STD)]
    )
    batch, foreign = loaded(one_png, recipe, decode="torchrgb")
    assert foreign == {"GaussianBlur"}
    torch.testing.assert_close(batch[0], recipe(v1.ToTensor()(PICTURE)))


@pytest.mark.parametrize("function", [pil_only, pil_with_no_sign, bytes_only])
def test_with_nothing_to_say_which_type_a_function_gets_the_one_it_takes(one_png, function):
    image = v2.functional.pil_to_tensor(PICTURE)
    batch, _ = loaded(one_png, T.RandomVerticalFlip(1), function)
    assert torch.equal(
        batch[0], image.flip(-1) if function is pil_with_no_sign else image.flip(-1, -2)
    )


def test_a_function_that_takes_neither_gets_both_errors_shown(one_png):
    with pytest.raises(SampleError, match=r"floats_only failed on a uint8 tensor.*on a PIL image"):
        loaded(one_png, floats_only)


def test_a_wrappers_views_come_as_a_list_of_batches(one_png):
    wrapper = TwoViews(v1.Compose([v1.CenterCrop(20), v1.ToTensor()]))
    views, _ = loaded(one_png, wrapper, count=3)
    assert type(views) is list
    for view, expected in zip(views, wrapper(PICTURE), strict=True):
        assert torch.equal(view, expected.expand(3, -1, -1, -1))


@pytest.mark.parametrize(
    "recipe",
    [
        create_transform(
            24, True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.5, re_mode="pixel"
        ),
        create_transform(24, True, interpolation="random", grayscale_prob=0.2, re_prob=1),
        v2.Compose(
            [v2.RandomResizedCrop(24), *to_floats(), v2.Normalize(MEAN, STD), v2.RandomErasing(1)]
        ),
        v1.Compose(
            [v1.RandomCrop(24), v1.ToTensor(), v1.RandomErasing(1), v1.Normalize(MEAN, STD)]
        ),
    ],
    ids=["timm's RandAugment", "timm's jitter", "erasing last", "erasing before Normalize"],
)
def test_training_recipes_run_fast_with_the_same_distribution(one_png, recipe, seeded):
    def features(images):
        lowest = images.amin((1, 2, 3), keepdim=True)
        exact = [(images == value).float().mean((1, 2, 3)) for value in (0, lowest)]
        smooth = images.mean((1, 2, 3)), images.std((1, 2, 3)), images.diff().abs().mean((1, 2, 3))
        return (torch.stack([*exact, *smooth], 1) * 20).round().numpy()

    batch, foreign = loaded(one_png, recipe, count=200)
    theirs = torch.stack([recipe(PICTURE) for _ in range(200)])
    assert not foreign and (batch.dtype, batch.shape) == (theirs.dtype, theirs.shape)
    assert ks_2samp(features(batch), features(theirs)).pvalue.min() > 0.001


@pytest.fixture(scope="module")
def annotated(tmp_path_factory):
    mask = np.zeros((48, 64), np.uint8)
    mask[10:30, 20:50] = 1
    sample = {
        "png": encoded(Image.fromarray(mask * 255).convert("RGB"), "PNG"),
        "mask.png": encoded(Image.fromarray(mask), "PNG"),
        "boxes.npy": npy(np.array([[20, 10, 50, 30]], np.float32)),
        "labels.npy": npy(np.array([7])),
    }
    return write(tmp_path_factory.mktemp("annotated"), 4, sample=lambda n: sample)


def test_a_v2_transform_takes_masks_and_boxes_along(annotated):
    ops = v2.RandomAffine(0, translate=(0.15, 0.15)), v2.ColorJitter(0.1), v1.Grayscale(3)
    dataset = MapDataset(annotated).transform("png", *ops, masks="mask.png", boxes="boxes.npy")
    places = set()
    for sample in map(dataset.__getitem__, range(4)):
        mask = torch.as_tensor(sample["mask.png"]).reshape(48, 64)
        assert not isinstance(sample["png"], tv_tensors.TVTensor)
        assert torch.equal(sample["png"][0] > 128, mask == 1)
        rows, columns = mask.nonzero().T
        box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(sample["boxes.npy"][0], box, atol=1e-3)
        places.add(tuple(map(int, box)))
    assert len(places) > 1


def test_torchvisions_detection_recipe_drops_labels_with_their_boxes(annotated):
    recipe = v2.Compose([v2.CenterCrop((4, 64)), *to_floats(), v2.SanitizeBoundingBoxes(5)])
    sample = MapDataset(annotated).transform("png", recipe, boxes="boxes.npy")[0]
    assert sample["png"].dtype == torch.float32
    assert len(sample["boxes.npy"]) == len(sample["labels.npy"]) == 0
    with pytest.raises(UsageError, match=r"T\.SanitizeBoundingBoxes"):
        MapDataset(annotated).transform("png", v2.SanitizeBoundingBoxes(labels_getter=len))


@pytest.mark.parametrize("op", [v1.RandomRotation(9), bytes_only, v2.RandAugment(), v2.AugMix()])
def test_what_would_leave_masks_behind_is_refused(annotated, op):
    with pytest.raises(UsageError, match="masks"):
        Dataset(annotated).transform("png", op, masks="mask.png")


@pytest.mark.parametrize("op", [224, [T.Resize(9)], v2.ToImage, None])
def test_what_is_no_op_is_refused(one_png, op):
    with pytest.raises(UsageError, match="takes ops and functions"):
        Dataset(one_png).transform("png", op)


def test_a_translated_recipe_can_be_sent_to_spawned_workers(one_png):
    timm = create_transform(24, True, auto_augment="rand-m9-p1", re_prob=1, re_mode="pixel")
    ops = v2.ColorJitter(0.4, hue=0.1), v2.AutoAugment(), v1.RandomInvert(), pil_only, timm
    dataset = Dataset(one_png).subset(indices=range(4)).transform("png", *ops).to_tuple("png")
    sent = pickle.loads(pickle.dumps(dataset))
    torch.testing.assert_close(list(sent), list(dataset))
