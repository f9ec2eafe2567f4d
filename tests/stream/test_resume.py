"""Saved states, on the same layout and on others."""

import json
import random
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.stream.data import SPAWNS, batches, numbers, plain, saved, seen, write
from wdsload import Dataset, Loader, WdsloadError, mix
from wdsload import transforms as T

RELEASED = Path(__file__).parent.parent / "fixtures" / "v1"


def noise(sample, rng):
    return (*sample, rng.random())


def global_noise(sample):
    return (*sample, random.random(), np.random.rand(), torch.rand(()).item())


def augmented(source, **options):
    ops = T.RandomResizedCrop(6), T.RandomHorizontalFlip()
    dataset = Dataset(source, **options).shuffle(6).transform("jpg", *ops)
    return dataset.decode().to_tuple("jpg", "cls").map(noise)


def is_odd(sample):
    return sample[0] % 2


LOADERS = {
    "threads": lambda f: Loader(augmented(f["photos"]), 4, threads=3),
    "workers": lambda f: Loader(augmented(f["photos"]).map(global_noise), 4, num_workers=2),
    "caller": lambda f: Loader(augmented(f["photos"]).map(global_noise), 4, threads=0),
    "unbatched": lambda f: Loader(augmented(f["photos"], rank=2, world_size=3)),
    "fixed lanes": lambda f: Loader(augmented(f["photos"], lanes=4, rank=1, world_size=2), 2),
    "echo": lambda f: Loader(augmented(f["photos"], epoch_size=30).echo(2), 7),
    "mix": lambda f: Loader(mix([augmented(f["photos"])] * 2, [1, 9], epoch_size=40), 8),
    "counted": lambda f: Loader(numbers(f["counted"]).shuffle(30), 16),
    "uncounted": lambda f: Loader(numbers(f["unindexed"]).shuffle(9).map(noise), 16),
    "uncounted workers": lambda f: Loader(numbers(f["unindexed"]).shuffle(9), 16, num_workers=2),
    "uncounted lanes": lambda f: Loader(numbers(f["unindexed"], lanes=3), 8, drop_last=True),
    "uncounted cycling": lambda f: Loader(numbers(f["unindexed"], epoch_size=170).shuffle(9), 40),
    "filtered": lambda f: Loader(numbers(f["hundred"]).shuffle(9).map(noise).select(is_odd), 8),
    "filtered cycling": lambda f: Loader(numbers(f["hundred"], epoch_size=30).select(is_odd), 8),
}


@pytest.mark.parametrize("kind", LOADERS)
def test_restoring_at_every_step_gives_all_that_follows(kind, photos, hundred, counted, unindexed):
    folders = {"photos": photos, "hundred": hundred, "counted": counted, "unindexed": unindexed}

    def run(state=None):
        with LOADERS[kind](folders) as loader:
            if state:
                loader.load_state_dict(state)
                assert saved(loader) == state
            log = [saved(loader)]
            for epoch in range(log[0]["epoch"], 3):
                log += [
                    entry for batch in loader for entry in ((epoch, plain(batch)), saved(loader))
                ]
            return log

    whole = run()
    assert whole[-1]["epoch"] == 3
    for at in range(0, len(whole) * 3 // 4, 14 if SPAWNS and "workers" in kind else 2):
        assert run(whole[at]) == whole[at:]


def test_threads_do_not_change_the_batches(photos):
    results = [plain(list(Loader(augmented(photos), 5, threads=n))) for n in (0, 1, 4)]
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("source", ["hundred", "counted"])
def test_several_changes_of_layout_in_one_epoch(source, request):
    folder, state, delivered = request.getfixturevalue(source), None, []
    for ranks, workers, size, steps in [(2, 0, 4, 3), (3, 2, 5, 2), (1, 0, 7, 1), (4, 0, 3, None)]:
        states = []
        for rank in range(ranks):
            dataset = numbers(folder, rank=rank, world_size=ranks).shuffle(10)
            with Loader(dataset, size, num_workers=workers) as loader:
                if state:
                    loader.load_state_dict(state)
                delivered += seen(islice(loader, steps))
                states.append(saved(loader))
        state = states[0]
        assert all(other == state for other in states)
        assert len(json.dumps(state)) < 2000
    assert sorted(delivered) == list(range(100))
    assert (state["epoch"], state["legs"]) == (1, [])


def test_a_loaded_position_holds_for_its_own_epoch_only(hundred):
    loader = Loader(numbers(hundred).shuffle(), 10)
    loader.set_epoch(5)
    seen(islice(loader, 4))
    state = saved(loader)
    for epochs, length in [([5], 6), ([0, 5], 6), ([6], 10)]:
        loader.load_state_dict(state)
        loop = iter(loader)  # Lightning sets the epoch after this
        for epoch in epochs:
            loader.set_epoch(epoch)
        assert len(list(loop)) == length
        assert len(list(loader)) == 10


def test_a_state_for_other_data_is_refused_with_what_differs(hundred, tmp_path):
    state = saved(Loader(Dataset(hundred).shuffle(), 10))
    others = {
        "samples was 100 and is now 99": Dataset(write(tmp_path / "a", 99, 23)).shuffle(),
        "data was": Dataset(write(tmp_path / "b", 100, 23, first=1)).shuffle(),
        "seed was 0 and is now 1": Dataset(hundred, seed=1).shuffle(),
        "shuffle was": Dataset(hundred),
        "epoch_size was None": Dataset(hundred, epoch_size=50).shuffle(),
        "echo was 1": Dataset(hundred).shuffle().echo(2),
    }
    for difference, dataset in others.items():
        with pytest.raises(WdsloadError, match=difference):
            Loader(dataset, 10).load_state_dict(state)
    Loader(Dataset(write(tmp_path / "moved", 100, 23)).shuffle(), 3).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 4}, "newer"), ({"legs": [[0] * 8]}, "damaged"), ({"epoch": "1"}, "damaged")],
)
def test_a_bad_state_is_refused(hundred, change, message):
    loader = Loader(Dataset(hundred), 10)
    with pytest.raises(WdsloadError, match=message):
        loader.load_state_dict(saved(loader) | change)


def test_an_uncounted_stream_resumes_on_its_own_layout_only(unindexed):
    loader, other = Loader(numbers(unindexed), 10), Loader(numbers(unindexed), 5)
    next(iter(loader))
    other.load_state_dict(saved(loader))
    with pytest.raises(WdsloadError, match="only on the layout"):
        list(other)


def test_the_cost_of_resuming_does_not_grow(tmp_path, reads):
    folder, costs = write(tmp_path, 6000, 1000, lambda n: {"bin": bytes(10_000)}), []
    for steps in (12, 108):
        decoded = []
        dataset = numbers(folder).shuffle(100).map(lambda s, log=decoded: log.append(s[0]) or s)
        loader = Loader(dataset, 50, threads=0)
        seen(islice(loader, steps))
        loader.load_state_dict(saved(loader))
        reads.clear()
        decoded.clear()
        assert seen(islice(loader, 2)) == decoded
        costs.append(sum(stop - start for _, start, stop in reads))
    assert costs[1] < 1.2 * costs[0] < 10e6


@pytest.mark.parametrize("name", ["packed", "sorted"])
def test_a_released_dataset_and_state_still_load(name):
    record = json.loads((RELEASED / f"{name}.json").read_text())
    loader = Loader(numbers(RELEASED / name, seed=3, rank=1, world_size=2).shuffle(4), 2)
    loader.load_state_dict(record["state"])
    assert [batches(loader), batches(loader)] == record["batches"]


def test_released_draws_never_change():
    dataset = augmented(RELEASED / "packed").subset(indices=[0, 1])
    expected = json.loads((RELEASED / "draws.json").read_text())
    for (image, _, draw), (pixels, expected_draw) in zip(dataset, expected, strict=True):
        assert image.shape == torch.tensor(pixels).shape  # the crop itself may be another
        assert draw == expected_draw
