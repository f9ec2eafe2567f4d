"""Lengths, equal steps and epochs, on real shards."""

import pickle
from collections import Counter

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from tests.stream.data import SPAWNS, batches, numbers, seen, write
from wdsload import Dataset, Loader, WdsloadError, mix

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@settings(max_examples=60)
@example(count=5, shard_samples=2, ranks=2, workers=3, size=1, shuffle=True)
@given(
    count=st.integers(0, 40),
    shard_samples=st.integers(1, 40),
    ranks=st.integers(1, 4),
    workers=st.sampled_from([0] if SPAWNS else [0, 0, 0, 1, 3]),
    size=st.integers(1, 7),
    shuffle=st.booleans(),
)
def test_each_sample_once_in_equal_steps(
    tmp_path_factory, count, shard_samples, ranks, workers, size, shuffle
):
    folder = write(tmp_path_factory.mktemp("any"), count, shard_samples)
    fresh, repeats, steps = [], 0, set()
    for rank in range(ranks):
        dataset = Dataset(folder, rank=rank, world_size=ranks).decode()
        with Loader(
            dataset.shuffle(5) if shuffle else dataset, size, num_workers=workers
        ) as loader:
            taken = 0
            for taken, batch in enumerate(loader, 1):  # noqa: B007
                assert torch.equal(batch["__padding__"], loader.padding)
                fresh += batch["cls"][~loader.padding].tolist()
                repeats += int(loader.padding.sum())
            steps |= {taken, len(loader)}
    assert sorted(fresh) == list(range(count))
    assert len(steps) == 1
    assert repeats == (-count % ranks if size == 1 or count < ranks else 0)


@pytest.mark.parametrize(("sizes", "ranks", "workers"), [([37], 4, 0), ([50, 3, 21, 1, 40], 2, 2)])
def test_few_and_uneven_shards(tmp_path, sizes, ranks, workers):
    folders = [write(tmp_path / str(n), s, first=sum(sizes[:n])) for n, s in enumerate(sizes)]
    each = [
        batches(
            Loader(numbers(folders, rank=r, world_size=ranks).shuffle(), 4, num_workers=workers)
        )
        for r in range(ranks)
    ]
    assert len(set(map(len, each))) == 1
    assert sorted(n for rank in each for batch in rank for n in batch) == list(range(sum(sizes)))


def test_more_workers_than_batches_with_drop_last(tmp_path):
    dataset = numbers(write(tmp_path, 1000)).shuffle().batched(384, drop_last=True)
    for loader in Loader(dataset, num_workers=3), DataLoader(dataset, None, num_workers=3):
        assert len(loader) == 2
        assert [len(batch) for batch in batches(loader)] == [384] * 2


def test_without_shuffle_the_order_is_the_stored_one(hundred, counted, unindexed):
    for source in hundred, counted, unindexed:
        assert seen(Loader(numbers(source), 7)) == list(range(100))
        assert [number for (number,) in numbers(source)] == list(range(100))


def test_a_raw_sample_and_the_lengths(hundred):
    dataset = Dataset(hundred, rank=2, world_size=3)
    assert (len(dataset), dataset.num_samples, len(dataset.batched(10))) == (34, 100, 4)
    assert [sample["__padding__"] for sample in dataset] == [False] * 33 + [True]
    assert len(Loader(dataset, even=False)) == len(list(Loader(dataset, even=False))) == 33
    url = str(min(hundred.glob("*.tar")))
    first = {"__key__": "s00000", "__url__": url, "__padding__": False, "cls": b"0"}
    assert next(iter(Dataset(hundred))) == first


def test_counted_shards_keep_the_promises(counted):
    each = [seen(Loader(numbers(counted, rank=r, world_size=3).shuffle(9), 4)) for r in range(3)]
    assert sorted(n for rank in each for n in rank) == list(range(100))


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_a_bare_dataset_reshuffles_by_itself(hundred, options):
    dataset = numbers(hundred).shuffle()
    loader = DataLoader(dataset, 10, **options)

    def epoch():
        torch.manual_seed(0)  # so that each loop's workers get the same seeds
        return seen(loader)

    epochs = [epoch() for _ in range(3 if SPAWNS else 7)]
    assert all(sorted(order) == list(range(100)) for order in epochs)
    assert len(set(map(tuple, epochs))) == len(epochs)
    dataset.set_epoch(1)
    assert [epoch(), epoch()] == epochs[1:3]


def test_two_dataloaders_of_one_dataset_at_once(hundred):
    dataset = numbers(hundred).shuffle()
    loaders = [DataLoader(dataset, 10, num_workers=2) for _ in range(2)]
    for side in zip(*zip(*loaders, strict=True), strict=True):
        assert sorted(seen(side)) == list(range(100))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_moves_on_with_the_last_batch_and_follows_set_epoch(hundred, workers):
    loader = Loader(numbers(hundred).shuffle(), 10, num_workers=workers)
    iter(loader)  # never started
    first_batch = next(iter(loader))[0].tolist()
    loader.set_epoch(0)
    loop = iter(loader)
    first = [next(loop)[0].tolist() for _ in range(len(loader))]
    second = batches(loader)
    assert first[0] == first_batch and first != second
    loader.sampler.set_epoch(0)
    assert batches(loader) == first
    loader.dataset.set_epoch(0)
    assert batches(loader) == first


@pytest.mark.parametrize("workers", [0, 2])
def test_short_epochs_cover_everything(hundred, workers):
    loader = Loader(numbers(hundred, epoch_size=10).shuffle(), 4, num_workers=workers)
    assert len(loader) == 3
    assert sorted(n for _ in range(10) for n in seen(loader)) == list(range(100))


def test_a_tiny_subset_fills_batches_from_one_read(hundred, reads):
    loader = Loader(numbers(hundred, epoch_size=64).subset(indices=[42]).shuffle(), 32)
    assert batches(loader) == batches(loader) == [[42] * 32] * 2
    assert len(reads) == 1


def test_subsets(hundred):
    dataset = numbers(hundred)
    assert seen(Loader(dataset.subset(indices=[70, 3, -1]), 2)) == [3, 70, 99]
    assert seen(Loader(dataset.subset(keys=["s00050", "s00007"]), 2)) == [7, 50]
    odd = dataset.shuffle().subset(indices=torch.arange(1, 100, 2))
    assert sorted(seen(Loader(odd.subset(indices=range(3)), 2))) == [1, 3, 5]
    assert (odd.num_samples, list(odd.subset(indices=[]))) == (50, [])
    with pytest.raises(WdsloadError, match="'s00002'"):
        odd.subset(keys=["s00001", "s00002"])


@pytest.mark.parametrize("source", ["hundred", "counted", "unindexed"])
def test_echo_reads_once_and_draws_anew(source, request, reads):
    dataset = numbers(request.getfixturevalue(source)).echo(3).shuffle(20)
    values = list(dataset.map(lambda sample, rng: (sample[0], rng.random())))
    assert Counter(number for number, _ in values) == dict.fromkeys(range(100), 3)
    assert len({draw for _, draw in values}) == 300
    assert sum(a[0] == b[0] for a, b in zip(values, values[1:], strict=False)) < 60  # noqa: RUF007
    assert sum(stop - start for _, start, stop in reads) <= 102 * 1024


def test_a_pass_reads_each_byte_once_in_large_ranges(tmp_path, reads):
    folder = write(tmp_path, 600, 200, lambda n: {"bin": bytes(100_000)})
    assert len(list(Dataset(folder))) == 600
    lengths = sorted(stop - start for _, start, stop in reads)
    assert 60e6 < sum(lengths) < 61.5e6
    assert len(lengths) < 22 and lengths[-1] < 13e6


def test_a_mix_keeps_shares_stages_and_cycles(hundred, tmp_path):
    few = numbers(write(tmp_path, 5)).map(lambda sample: (-1 - sample[0],)).shuffle()
    loaders = [
        Loader(
            mix([numbers(hundred, rank=r, world_size=2).shuffle(), few], [1, 3], epoch_size=80), 8
        )
        for r in range(2)
    ]
    assert [len(loader) for loader in loaders] == [5, 5]
    counts = Counter(n for _ in range(5) for loader in loaders for n in seen(loader))
    assert counts == dict.fromkeys(range(100), 1) | dict.fromkeys(range(-5, 0), 60)


def test_a_mix_of_mixes_with_a_filter(hundred):
    a, b, c = (numbers(hundred).map(lambda _, name=name: name) for name in "abc")
    blend = mix([mix([a, b], [1, 1], epoch_size=1), c], [2, 2], epoch_size=40)
    assert Counter(blend) == {"a": 10, "b": 10, "c": 20}
    counts = Counter(Loader(blend.select(lambda name: name != "c")))
    assert counts == {"a": 20, "b": 20}


def test_datasets_and_loaders_pickle(hundred):
    dataset = numbers(hundred).shuffle()
    dataset.set_epoch(4)
    assert list(pickle.loads(pickle.dumps(dataset))) == list(dataset)
    loader = Loader(dataset, 10)
    batches(loader)
    assert batches(pickle.loads(pickle.dumps(loader))) == batches(loader)


@pytest.mark.parametrize(
    ("variables", "length"),
    [
        ({"RANK": "1", "WORLD_SIZE": "4"}, 25),
        ({"LOCAL_RANK": "1", "WORLD_SIZE": "2"}, 50),
        ({"SLURM_PROCID": "3", "SLURM_NTASKS": "5", "SLURM_JOB_ID": "9", "SLURM_STEP_ID": "0"}, 20),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "5", "SLURM_JOB_ID": "9"}, 100),  # no srun
        ({"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "10"}, 10),
    ],
)
def test_the_rank_comes_from_the_launcher_at_first_use(hundred, monkeypatch, variables, length):
    dataset, explicit = Dataset(hundred), Dataset(hundred, rank=0, world_size=1)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert len(dataset) == len(list(dataset)) == length
    assert len(explicit) == 100
