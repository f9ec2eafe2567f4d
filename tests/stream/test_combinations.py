"""Stages in less usual orders and company."""

import random
from collections import Counter, OrderedDict
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pytest
import torch
import webdataset as wds
from PIL import Image

from tests.stream.data import batches, numbers, photo, saved, seen, write
from tests.transforms.pictures import encoded
from wdsload import Dataset, Loader, WdsloadError, mix
from wdsload import transforms as T

LABELS = np.arange(40 * 48, dtype=np.uint8).reshape(40, 48) % 3


@pytest.fixture(scope="module")
def segmented(tmp_path_factory):
    mask = Image.fromarray(LABELS)
    mask.putpalette(bytes(range(9, 18)))
    fields = {"png": encoded(mask, "PNG"), "seg.npy": LABELS, "wav.npy": np.ones((2, 100))}
    return write(tmp_path_factory.mktemp("segmented"), 8, sample=lambda n: photo(n) | fields)


def coin_flip(_):
    return random.random() < 0.5


@pytest.mark.parametrize("options", [{"threads": 0}, {"num_workers": 2}])
def test_filters_that_draw_from_global_generators_replay(hundred, options):
    dataset = numbers(hundred).select(coin_flip)
    whole = batches(Loader(dataset, 4, **options))
    loader = Loader(dataset, 4, **options)
    seen(islice(loader, 5))
    loader.load_state_dict(saved(loader))
    assert batches(loader) == whole[5:]


def test_a_repeat_behind_a_filter_leaves_its_neighbours_alone(segmented):
    def halve(sample):
        sample["wav.npy"] *= 0.5 * sample["cls"] / sample["cls"]
        return sample

    loader = Loader(Dataset(segmented, on_error="skip").decode().select(bool).map(halve), 8)
    [batch] = loader
    assert (batch["wav.npy"] == 0.5).all() and loader.padding.tolist() == [True] + [False] * 7


def test_a_decoded_image_under_another_name_needs_its_axes(segmented):
    dataset = Dataset(segmented).decode("rgb8").rename(x="jpg")
    with pytest.raises(WdsloadError, match=r"axes=\(0, 1\)"):
        list(dataset.transform("x", T.RandomHorizontalFlip(1)))
    flipped = next(iter(dataset.transform("x", T.RandomHorizontalFlip(1), axes=(0, 1))))
    assert np.array_equal(flipped["x"], next(iter(dataset))["x"][:, ::-1])


def test_masks_keep_their_labels_after_decode_and_under_a_lone_flip(segmented):
    flip = T.RandomHorizontalFlip(1)
    sample = next(
        iter(Dataset(segmented).decode().transform("jpg", flip, masks=["png", "seg.npy"]))
    )
    assert np.array_equal(sample["png"][0], LABELS[:, ::-1])
    assert np.array_equal(sample["seg.npy"], LABELS[:, ::-1])


def test_one_size_crops_one_axis(segmented):
    for op, axes in (T.CenterCrop((50,)), None), (T.RandomCrop(50), [-1]), (T.Resize([50]), None):
        sample = next(iter(Dataset(segmented).transform("wav.npy", op, axes=axes)))
        np.testing.assert_allclose(sample["wav.npy"], np.ones((2, 50)))


def test_in_place_reshapes_reach_the_batch_and_fields_share_no_memory(segmented):
    dataset = Dataset(segmented).transform("jpg", T.CenterCrop(8), masks="png")
    dataset = dataset.map_dict(png=lambda mask: mask.squeeze_(0)).to_tuple("png", "jpg", "jpg")
    [(masks, first, second)] = Loader(dataset, 8)
    assert masks.shape == (8, 8, 8) and first.data_ptr() != second.data_ptr()


def test_what_drop_last_leaves_of_a_cut_epoch_begins_the_next(hundred):
    loader = Loader(numbers(hundred, epoch_size=10), 4, drop_last=True)
    assert [n for _ in range(12) for n in seen(loader)] == list(range(96))


@dataclass(frozen=True)
class Pair:
    first: torch.Tensor
    more: OrderedDict


def test_any_container_reaches_the_device(hundred):
    dataset = numbers(hundred).batched(4).map(lambda b: Pair(b[0], OrderedDict(x=b[0])))
    batch = next(iter(Loader(dataset, device="meta")))
    assert batch.first.is_meta and batch.more["x"].is_meta


def test_errors_on_whole_batches_are_named_and_never_skipped_before_a_filter(hundred):
    dataset = Dataset(hundred, on_error="skip")
    for batched in dataset.batched(4, collate_fn=sum), dataset.batched(4).map(sum):
        with pytest.raises(WdsloadError, match=r"starts with sample 's00000'.*sum.*TypeError"):
            list(batched.select(bool))


def test_a_mixs_seed_reaches_its_sources_and_tells_them_apart(hundred):
    first, second = (
        seen(Loader(mix([numbers(hundred)] * 2, [1, 1], epoch_size=12, seed=seed).shuffle(), 12))
        for seed in (0, 1)
    )
    assert set(first) != set(second) and len(set(first)) > 6


def test_a_filter_after_a_mix_keeps_each_sources_rule_and_reads_far_enough(hundred):
    lenient = numbers(hundred, on_error="skip").map(lambda sample: (100 // sample[0],))
    blend = mix([lenient, numbers(hundred)], [1, 1], epoch_size=4)
    assert Counter(seen(Loader(blend.select(lambda sample: sample[0] == 1), 2))) == {1: 4}


def test_large_integers_are_not_rounded(hundred):
    dataset = numbers(hundred).map(lambda sample: 2**63 - 1 + sample[0])
    assert next(iter(Loader(dataset, 2))) == [2**63 - 1, 2**63]


def test_webdatasets_stage_objects(hundred):
    assert sorted(seen(Loader(numbers(hundred).compose(wds.detshuffle(9)), 7))) == list(range(100))


def test_a_normalize_that_does_not_fit_names_the_sample(segmented):
    dataset = Dataset(segmented).transform("jpg", T.Normalize((0, 0), (1, 1)))
    with pytest.raises(WdsloadError, match=r"'s00000'.*2 means"):
        list(Loader(dataset, 4, device="cpu"))
