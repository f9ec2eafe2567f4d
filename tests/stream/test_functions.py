"""Draws from the global generators, in users' functions."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torchvision.transforms import v2

from tests.stream.data import plain, saved, write
from tests.transforms.pictures import encoded, picture
from wdsload import Dataset, Loader, MapDataset
from wdsload import transforms as T
from wdsload.stream.work.own_generator import call_with_own_generator


@pytest.fixture(scope="module")
def jpegs(tmp_path_factory):
    def sample(n):
        return {"jpg": encoded(picture(60 + n, 90 - n, seed=n))}

    return write(tmp_path_factory.mktemp("jpegs"), 24, shard_samples=10, sample=sample)


ONES = torch.ones(2, 3, 4, 5)
DRAWS = {
    "rand": lambda: torch.rand(3),
    "randn": lambda: torch.randn(40, dtype=torch.float64, device="cpu", generator=None),
    "randint": lambda: torch.randint(5, 900, size=(3,)),
    "randperm": lambda: torch.randperm(20),
    "normal": lambda: torch.normal(ONES, 2) + torch.normal(0, 1, size=(5,)),
    "bernoulli": lambda: torch.bernoulli(ONES / 2) + (ONES / 2).bernoulli(),
    "multinomial": lambda: torch.multinomial(torch.ones(50), 5),
    "poisson": lambda: torch.poisson(ONES),
    "in place": lambda: torch.empty(4).uniform_(1, 2) + torch.empty(4).exponential_(),
    "like": lambda: torch.rand_like(ONES) + torch.randn_like(ONES.permute(3, 1, 2, 0)).mean(),
    "randint_like": lambda: torch.randint_like(ONES, 9) + torch.randint_like(ONES, 3, high=9),
    "dropout": lambda: (
        F.dropout(ONES) + torch.nn.Dropout2d()(ONES) + F.alpha_dropout(ONES, 0.5, True)
    ),
    "gumbel": lambda: F.gumbel_softmax(ONES) + F.rrelu(-ONES, training=True),
    "init": lambda: torch.nn.Linear(3, 3).weight + torch.nn.init.trunc_normal_(torch.empty(3)),
    "Beta": lambda: torch.distributions.Beta(0.8, 0.8).sample((3,)),
    "Gamma": lambda: torch.distributions.Gamma(2.0, 1.0).sample((3,)),
    "Categorical": lambda: torch.distributions.Categorical(torch.ones(99)).sample((3,)),
    "torchvision": lambda: v2.Compose([v2.RandomRotation(40), v2.GaussianNoise()])(ONES),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_call_draws_as_if_torch_had_been_seeded_on_any_thread(name):
    draw, calls = DRAWS[name], call_with_own_generator
    torch.manual_seed(7)
    expected = draw()
    state = torch.get_rng_state()
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(calls, 7, draw).result(), expected)
        assert not torch.equal(pool.submit(calls, 8, draw).result(), expected)
    assert torch.equal(calls(7, draw), expected)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_generator_that_is_given_is_used():
    def draw():
        generator = torch.Generator().manual_seed(1)
        return torch.rand(2, generator=generator) + torch.poisson(torch.ones(2), generator)

    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(call_with_own_generator, 7, draw).result(), draw())


def noise(_):
    return torch.rand((), dtype=torch.float64)


def with_noise(sample):
    return sample | {"map": noise(None), "a": 0, "b": 0}


def noisy_batch(batch):
    return *batch, torch.rand(len(batch[0]), dtype=torch.float64)


def collate_with_noise(samples):
    return noisy_batch(torch.utils.data.default_collate(samples))


def coin(_):
    return torch.rand(()) < 0.7


def noisy(source, **options):
    dataset = Dataset(source, **options).shuffle().transform("jpg", T.Resize(4), noise)
    dataset = dataset.map(with_noise).map_dict(a=noise, b=noise)
    dataset = dataset.to_tuple("jpg", "map", "a", "b", "cls").map_tuple(
        None, None, None, None, noise
    )
    return dataset.batched(4, collate_fn=collate_with_noise).map(noisy_batch)


def test_every_stage_has_draws_of_its_own_for_any_threads_and_after_a_resume(jpegs):
    state = torch.get_rng_state()
    loader = Loader(noisy(jpegs), threads=3)
    first, second = plain(list(loader)), plain(list(loader))
    assert len(np.unique([first, second])) == 2 * 24 * 7
    for options in ({}, {"threads": 0}, {"threads": 1}, {"num_workers": 1}):
        with Loader(noisy(jpegs), **options) as other:
            assert plain(list(other)) == first
    assert torch.equal(torch.get_rng_state(), state)

    stopped, resumed = Loader(noisy(jpegs), threads=2), Loader(noisy(jpegs), threads=0)
    next(batches := iter(stopped)), next(batches)
    resumed.load_state_dict(saved(stopped))
    assert plain(list(resumed)) == first[2:]


def test_ranks_and_seeds_draw_apart(jpegs, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    runs = []
    for rank, seed in ("0", 0), ("1", 0), ("0", 1):
        monkeypatch.setenv("RANK", rank)
        runs.append(plain(list(Loader(noisy(jpegs, seed=seed)))))
    assert np.shape(runs) == (3, 3, 7, 4)
    assert len(np.unique(runs)) == np.size(runs)


def test_a_random_filter_keeps_the_same_samples(jpegs):
    dataset = Dataset(jpegs).select(coin).to_tuple("__key__")
    kept = [list(Loader(dataset, 1, threads=threads)) for threads in (0, 3)]
    assert kept[0] == kept[1] and 8 < len(kept[0]) < 24


def test_a_trainer_that_draws_meanwhile_gets_its_own_numbers(jpegs):
    torch.manual_seed(0)
    expected = [torch.rand(()) for _ in range(6)]
    torch.manual_seed(0)
    assert [torch.rand(()) for _ in Loader(noisy(jpegs), threads=2)] == expected


def test_a_map_dataset_draws_anew_until_an_epoch_is_set(jpegs):
    dataset = MapDataset(jpegs).map(noise)
    assert dataset[0] != dataset[0]
    dataset.set_epoch(0)
    assert dataset[0] == dataset[0] != dataset[1]


def from_all(_):
    return random.random(), np.random.rand(), float(torch.rand((), dtype=torch.float64))


def keeps_most(_):
    return random.random() < 0.8


def draws_in_a_stream(samples):
    return ((sample["__key__"], random.random(), np.random.rand()) for sample in samples)


def with_handler(dataset):
    return dataset.decode(lambda name, data: from_all(data)).to_tuple("jpg")


DRAWING = {
    "map": lambda d: d.map(from_all),
    "map_dict": lambda d: d.transform("jpg", T.Resize(4)).map_dict(jpg=from_all).to_tuple("jpg"),
    "transform": lambda d: d.transform("jpg", T.Resize(4), from_all).to_tuple("jpg"),
    "handler": with_handler,
    "collate_fn": lambda d: d.batched(2, collate_fn=from_all),
    "select": lambda d: d.transform("jpg", T.Resize(4)).select(keeps_most).map(from_all),
    "compose": lambda d: d.select(keeps_most).decode().compose(draws_in_a_stream),
}


@pytest.mark.parametrize("name", DRAWING)
def test_all_three_generators_are_seeded_and_put_back_by_default(jpegs, name):
    def states():
        return random.getstate(), repr(np.random.get_state()[1:]), torch.get_rng_state().tolist()

    dataset, before = DRAWING[name](Dataset(jpegs).shuffle()), states()
    loader = Loader(dataset, device="cpu")
    first, second = plain(list(loader)), plain(list(loader))
    assert states() == before
    assert len(set(map(str, first + second))) == len(first) + len(second) > 20
    for options in ({"threads": 0}, {"num_workers": 1}):
        with Loader(dataset, **options) as other:
            assert plain(list(other)) == first

    stopped, resumed = Loader(dataset), Loader(dataset)
    assert plain(list(islice(stopped, 5))) == first[:5]
    resumed.load_state_dict(saved(stopped))
    assert plain(list(resumed)) == first[5:]


def test_by_default_functions_run_in_the_caller_and_torchvision_on_threads(jpegs, monkeypatch):
    names = {"own": set(), "torchvision": set()}
    rotate = v2.RandomRotation.transform

    def noted(kind, value):
        names[kind].add(threading.current_thread().name)
        return value

    monkeypatch.setattr(v2.RandomRotation, "transform", lambda *a: noted("torchvision", rotate(*a)))
    dataset = Dataset(jpegs).transform("jpg", T.Resize((8, 8)), v2.RandomRotation(9))
    dataset = dataset.map(partial(noted, "own"))
    assert len(list(Loader(dataset, 4))) == 6
    assert names["own"] == {threading.current_thread().name}
    assert all(name.startswith("wdsload-stage") for name in names["torchvision"])
    names["own"].clear()
    assert len(list(Loader(dataset, 4, threads=2))) == 6
    assert all(name.startswith("wdsload-stage") for name in names["own"])


def seeds_torch(_):
    seed = int(torch.randint(2**31, ()))
    torch.manual_seed(seed)
    first = torch.rand(3)
    torch.manual_seed(seed)
    return torch.equal(first, torch.rand(3))


@pytest.mark.parametrize("threads", [None, 0, 2])
def test_a_function_that_seeds_torch_gets_what_it_asks_for(jpegs, threads):
    assert torch.cat(list(Loader(Dataset(jpegs).map(seeds_torch), 4, threads=threads))).all()
