"""Streams with no index, or with filters."""

from collections import Counter

import pytest
import webdataset as wds
from torch.utils.data import DataLoader

from tests.stream.data import batches, numbers, seen
from wdsload import Dataset, Loader, WdsloadError


@pytest.mark.parametrize(("ranks", "workers"), [(1, 0), (1, 2), (3, 0), (4, 2), (12, 0)])
def test_each_sample_once_even_with_fewer_shards_than_lanes(unindexed, ranks, workers):
    delivered = []
    for rank in range(ranks):
        dataset = numbers(unindexed, rank=rank, world_size=ranks).shuffle(10)
        delivered += seen(Loader(dataset, 8, even=False, num_workers=workers))
    assert sorted(delivered) == list(range(100))


def test_in_a_stock_dataloader(unindexed):
    loader = DataLoader(numbers(unindexed).shuffle(), 8, num_workers=2)
    first, second = seen(loader), seen(loader)
    assert first != second and sorted(first) == sorted(second) == list(range(100))


def test_there_is_no_length(unindexed, hundred):
    for dataset, remedy in (
        (Dataset(unindexed), "wdsload index"),
        (Dataset(hundred).select(bool), "subset"),
    ):
        assert dataset.num_samples is None
        for sized in dataset, Loader(dataset, 4):
            with pytest.raises(TypeError, match=remedy):
                len(sized)


def test_several_ranks_raise_at_the_start(unindexed):
    dataset = Dataset(unindexed, rank=0, world_size=2)
    for iterable in dataset, Loader(dataset, 4):
        with pytest.raises(WdsloadError, match=r"hang.*wdsload index.*epoch_size.*even=False"):
            next(iter(iterable))


@pytest.mark.parametrize("size", [1, 4])
def test_epoch_size_gives_equal_steps(unindexed, size):
    fresh = 0
    for rank in range(3):
        loader = Loader(numbers(unindexed, epoch_size=250, rank=rank, world_size=3), size)
        masks = [loader.padding for _ in loader]
        assert len(masks) == len(loader) == -(-250 // (3 * size))
        fresh += sum(int((~mask).sum()) for mask in masks)
    assert fresh == 250


def test_short_epochs_cover_everything(unindexed):
    loader = Loader(numbers(unindexed, epoch_size=10).shuffle(7), 5)
    assert Counter(n for _ in range(20) for n in seen(loader)) == dict.fromkeys(range(100), 2)


def test_a_late_epoch_replays_at_most_one_pass(unindexed, monkeypatch):
    from wdsload.format import ShardReader

    scans, scan = [], ShardReader.scan
    monkeypatch.setattr(ShardReader, "scan", lambda *args: scans.append(1) or scan(*args))
    loader = Loader(numbers(unindexed, epoch_size=30), 10)
    loader.set_epoch(1001)
    assert seen(loader) == list(range(30, 60))
    assert len(scans) <= 10


def test_a_filter_that_passes_nothing_does_not_spin(hundred):
    with pytest.raises(WdsloadError, match="nothing came out"):
        list(Loader(Dataset(hundred, epoch_size=5).select(lambda _: False), 2))


def test_select_and_compose(hundred):
    def twice(samples):
        for sample in samples:
            yield from (sample, sample)

    dataset = numbers(hundred).select(lambda sample: sample[0] < 4).compose(twice)
    assert batches(Loader(dataset.map_tuple(abs), 3)) == [[0, 0, 1], [1, 2, 2], [3, 3]]
    assert batches(numbers(hundred).batched(3).select(lambda batch: batch[0][0] > 95)) == [
        [96, 97, 98],
        [99],
    ]


def test_webdatasets_stages(unindexed):
    stages = wds.decode(), wds.rename(n="cls"), wds.to_tuple("n"), wds.shuffle(5), wds.batched(30)
    out = batches(Loader(Dataset(unindexed).compose(*stages)))
    assert list(map(len, out)) == [30, 30, 30, 10]
    assert sorted(n for batch in out for n in batch) == list(range(100))
    again = numbers(unindexed).batched(7).compose(wds.unbatched()).batched(50)
    assert batches(again) == [list(range(50)), list(range(50, 100))]


def test_filters_that_draw_take_their_turns_sample_by_sample(hundred):
    calls = []

    def noted(name):
        return lambda sample: calls.append(name) or sample

    list(Dataset(hundred).map(noted("map")).select(noted("select")))
    assert calls == ["map", "select"] * 100
