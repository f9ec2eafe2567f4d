"""Which epoch a loop is, and what a state may be loaded into."""

import json
import tracemalloc
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch.distributed.checkpoint as dcp
from torch.utils.data import DataLoader

import wdsload
from tests.stream import released
from tests.stream.data import batches, numbers, saved, seen, write
from wdsload import Dataset, Loader, WdsloadError, mix

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_on_one_rank_a_capped_loop_is_followed_by_the_next_epoch(hundred):
    capped, whole = (Loader(numbers(hundred).shuffle(), 10) for _ in range(2))
    for epoch in range(3):
        assert batches(islice(capped, 2)) == batches(whole)[:2]
        assert (saved(capped)["epoch"], saved(capped)["legs"][0][-1]) == (epoch, 2)


def test_on_several_ranks_an_epoch_starts_again_only_once(hundred):
    loader = Loader(numbers(hundred, rank=1, world_size=2).shuffle(), 10)
    assert batches(islice(loader, 2)) == batches(islice(loader, 2))
    with pytest.raises(WdsloadError, match=r"loader\.set_epoch"):
        next(iter(loader))
    loader.set_epoch(1)
    assert len(batches(loader)) == 5
    in_order = Loader(numbers(hundred, rank=1, world_size=2), 10)
    assert len({str(batches(islice(in_order, 2))) for _ in range(4)}) == 1


def test_on_several_ranks_a_look_keeps_the_loaded_position(hundred):
    first, second = (Loader(numbers(hundred, rank=0, world_size=2).shuffle(), 10) for _ in range(2))
    loop = iter(first)
    next(loop)
    second.load_state_dict(saved(first))
    next(iter(second))
    assert batches(second) == batches(loop)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_bare_dataset_does_not_go_round_twice_on_several_ranks(hundred, workers):
    dataset = numbers(hundred, rank=0, world_size=2).shuffle()
    stock = DataLoader(dataset, 2, num_workers=workers)
    next(iter(stock))
    first = seen(stock)
    with pytest.raises(WdsloadError, match=r"dataset\.set_epoch"):
        seen(stock)
    dataset.set_epoch(1)
    assert seen(stock) != first
    with pytest.raises(WdsloadError, match=r"dataset\.set_epoch"):
        seen(stock)


def test_changes_during_a_loop(hundred):
    loader = Loader(numbers(hundred), 25)
    loop = iter(loader)
    next(loop)
    loader.set_epoch(3)
    assert len(list(loop)) == 3
    loop = iter(loader)
    next(loop)
    assert saved(loader)["epoch"] == 3
    loader.load_state_dict(saved(loader))
    with pytest.raises(WdsloadError, match="after this loop had begun"):
        next(loop)


def test_an_epoch_that_the_state_has_finished_has_nothing_left(hundred):
    loader = Loader(numbers(hundred), 50)
    seen(loader)
    loader.load_state_dict(saved(loader))
    loader.set_epoch(0)
    assert seen(loader) == []
    assert len(seen(loader)) == 100 and saved(loader)["epoch"] == 2


@pytest.mark.parametrize("lanes", [None, 4])
def test_the_length_is_the_steps_taken_plus_those_left(hundred, lanes):
    first = Loader(numbers(hundred, lanes=lanes), 5)
    batches(islice(first, 8))
    second = Loader(numbers(hundred, lanes=lanes, rank=0, world_size=2), 5)
    second.load_state_dict(saved(first))
    assert len(second) == 8 + 6
    assert len(batches(second)) == 6 and len(second) == 10


def test_a_state_of_ranks_that_are_not_in_step_is_that_ranks_own(hundred):
    def loader(rank, ranks=2):
        return Loader(numbers(hundred, rank=rank, world_size=ranks), 5, even=False)

    first, again = loader(0), loader(0)
    before = seen(islice(first, 3))
    again.load_state_dict(saved(first))
    assert before + seen(again) == seen(loader(0))
    for other in (loader(1), loader(0, 3), loader(0, 1)):
        with pytest.raises(WdsloadError, match="rank 0 of 2, with even=False"):
            other.load_state_dict(saved(first))
            seen(other)


@pytest.mark.filterwarnings("ignore::UserWarning")
class TestDistributedCheckpoint:
    def test_a_changed_mix_is_restored_whole(self, hundred, tmp_path):
        def loader(*weights):
            sources = [numbers(hundred, seed=n).shuffle() for n in range(len(weights))]
            return Loader(mix(sources, weights, epoch_size=80), 4, threads=0)

        first, second = loader(1, 1, 1), loader(6, 3, 1)
        batches(islice(first, 6))
        second.load_state_dict(saved(first))
        batches(islice(second, 5))
        dcp.save({"loader": second}, checkpoint_id=tmp_path)
        for weights in [(6, 3, 1), (1,), (1, 1, 1, 1)]:
            plain, restored = loader(*weights), loader(*weights)
            plain.load_state_dict(saved(second))
            dcp.load({"loader": restored}, checkpoint_id=tmp_path)
            assert len(restored) == 20 and batches(restored) == batches(plain)

    @pytest.mark.parametrize("name", ["packed", "mix"])
    def test_one_that_holds_a_version_1_state_loads(self, name, tmp_path):
        pinned = json.loads((FIXTURES / "v1/runs.json").read_text("utf-8"))[name]
        dcp.save({"loader": pinned["state"]}, checkpoint_id=tmp_path / "checkpoint")
        dataset, _, layout = released.RUNS[name]
        loader = next(released.loaders(released.make_data(tmp_path), dataset, layout, None))
        dcp.load({"loader": loader}, checkpoint_id=tmp_path / "checkpoint")
        assert " ".join(next(iter(loader))) == pinned["ranks"][0]["next"][0]


def test_an_append_breaks_no_state_of_unchanged_shards(tmp_path):
    def loader():
        return Loader(numbers(tmp_path / "shard-{000000..000003}.tar").shuffle(), 4)

    wdsload.pack(({"cls": n} for n in range(40)), tmp_path, shard_samples=10)
    first = loader()
    loop = iter(first)
    next(loop)
    for _ in range(2):
        wdsload.pack(({"cls": n} for n in range(10)), tmp_path, append=True, key_prefix=str(_))
    second = loader()
    second.load_state_dict(saved(first))
    assert batches(second) == batches(loop)


def test_pack_takes_all_of_a_dataset_or_refuses(hundred, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1"), monkeypatch.setenv("WORLD_SIZE", "4")
    assert wdsload.pack(Dataset(hundred), tmp_path / "all").samples == 100
    assert wdsload.pack(Dataset(hundred, rank=1, world_size=4), tmp_path / "share").samples == 25
    with pytest.raises(WdsloadError, match="only the share of rank 1 of 4"):
        wdsload.pack((sample for sample in Dataset(hundred)), tmp_path / "hidden")


def test_a_pattern_picks_the_same_fields_everywhere(photos):
    assert Dataset(photos, fields="*.JPG").fields == ["jpg"]
    assert list(next(iter(Dataset(photos, fields="*.jpg"))))[3:] == ["jpg"]
    assert len(next(iter(Dataset(photos).to_tuple("*.JPG")))[0]) == 1


@pytest.mark.parametrize(
    ("message", "mistake"),
    [
        ("epoch_size can be at most", lambda d: Dataset(d, epoch_size=10**30)),
        ("epoch_size can be at most", lambda d: mix([Dataset(d)], [1], epoch_size=10**30)),
        ("echo's n can be at most", lambda d: Dataset(d).echo(10**9)),
        ("echo's n can be at most", lambda d: Dataset(d).echo(1000).echo(1000)),
        ("up to 1e300", lambda d: mix([Dataset(d)] * 2, [1e308] * 2, epoch_size=9)),
        ("too large", lambda d: Dataset(d).weighted([1e200] * 100).weighted([1e200] * 100)),
        ("weights", lambda d: mix([Dataset(d)] * 2, {0: 0.9, 1: 0.1}, epoch_size=9)),
        ("before compose", lambda d: Dataset(d).compose(iter).shuffle()),
        (r"dataset\.shuffle\(\) instead", lambda d: Loader(Dataset(d), 2, shuffle=True)),
        ('device="cuda"', lambda d: Loader(Dataset(d), 2, pin_memory=True)),
    ],
)
def test_a_mistake_is_refused_at_once(hundred, message, mistake):
    with pytest.raises(WdsloadError, match=message):
        mistake(hundred)


class TestChosenSamplesThatAreLarge:
    @pytest.fixture
    def data(self, tmp_path_factory):
        def sample(n):
            return {"bin": bytes(200_000 if n % 40 == 0 else 10)}

        return Dataset(write(tmp_path_factory.mktemp("sizes"), 8000, sample=sample))

    def test_the_buffer_goes_by_their_size(self, data, tmp_path):
        large = data.where(lambda c: c["bytes"] > 1000)
        large.save(tmp_path)
        for dataset in (large, data.weighted("bytes"), Dataset(tmp_path)):
            tracemalloc.start()
            assert sum(1 for _ in islice(Loader(dataset.shuffle(buffer="2MB"), 2, threads=0), 90))
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < 15e6  # they are 40 MB

    def test_a_state_from_before_that_goes_on_exactly(self, data):
        pinned = json.loads((FIXTURES / "v2/large_samples.json").read_text("utf-8"))
        dataset = data.subset(indices=np.arange(0, 8000, 40)).shuffle(buffer="300kB")
        state, rest = pinned["state"], []
        for steps in (5, None):
            loader = Loader(dataset.decode().to_tuple("cls"), 4)
            loader.load_state_dict(state)
            rest += seen(islice(loader, steps))
            state = saved(loader)
        assert rest == pinned["rest"]


@pytest.mark.parametrize("name", ["packed, changed layout", "mix", "no index"])
def test_version_3_states_are_pinned(name, tmp_path):
    state = json.loads((FIXTURES / "v3/states.json").read_text("utf-8"))[name]
    expected = json.loads((FIXTURES / "v1/runs.json").read_text("utf-8"))[name]["ranks"]
    assert released.what_follows(released.make_data(tmp_path), name, state) == expected
