"""Random access."""

import multiprocessing
import tracemalloc

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from tests.stream.data import flip_bit, seen, write
from wdsload import Dataset, MapDataset, WdsloadError
from wdsload import transforms as T


def test_by_position_and_key(hundred, unindexed):
    dataset = MapDataset(hundred)
    assert list(dataset) == list(Dataset(hundred))
    assert (len(dataset), dataset[-1]["cls"], dataset["s00042"]["cls"]) == (100, b"99", b"42")
    with pytest.raises(KeyError, match="wdsload ls"):
        dataset["nobody"]
    with pytest.raises(WdsloadError, match="Several samples"):
        MapDataset([hundred, hundred])["s00042"]
    with pytest.raises(WdsloadError, match="wdsload index"):
        MapDataset(unindexed)


@pytest.mark.parametrize("context", multiprocessing.get_all_start_methods())
def test_both_kinds_of_dataset_under_each_start_method(hundred, context):
    for dataset in MapDataset(hundred), Dataset(hundred).shuffle():
        dataset = dataset.decode().to_tuple("cls")
        loader = DataLoader(
            dataset, 10, num_workers=1, multiprocessing_context=context, persistent_workers=True
        )
        first, second = seen(loader), seen(loader)
        assert sorted(first) == sorted(second) == list(range(100))
        assert (first != second) == isinstance(dataset, Dataset)


def test_draws_vary_until_an_epoch_is_set(photos):
    dataset = MapDataset(photos).transform("jpg", T.RandomResizedCrop(8)).to_tuple("jpg")
    assert not torch.equal(dataset[0][0], dataset[0][0])
    dataset.set_epoch(1)
    first = dataset[0][0]
    assert torch.equal(first, dataset[0][0])
    dataset.set_epoch(2)
    assert not torch.equal(first, dataset[0][0])


def test_large_arrays_are_cropped_in_the_file_and_still_checked(tmp_path):
    volume = np.arange(100**3, dtype=np.int32).reshape(100, 100, 100)
    folder = write(tmp_path, 2, sample=lambda n: {"scan.npy": volume + n})
    dataset = MapDataset(folder).transform("scan.npy", T.CenterCrop((4, 4, 4))).decode()
    tracemalloc.start()
    sample = dataset[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(sample["scan.npy"], volume[48:52, 48:52, 48:52] + 1)
    assert sample["cls"] == 1 and peak < volume.nbytes / 10
    flip_bit(folder, "s00000.scan.npy")
    with pytest.raises(WdsloadError, match="checksum"):
        MapDataset(folder).transform("scan.npy", T.CenterCrop((4, 4, 4)))[0]
