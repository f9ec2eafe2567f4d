"""Random pipelines of parts, weights, mixes and batchings, through changes of layout.

What should come is counted by hand: from the lengths, or from the same stream with no batching.
"""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.stream.data import saved, write
from wdsload import Dataset, Loader, mix

STORED = 60
LENGTHS = np.random.default_rng(1).integers(1, 30, 3 * STORED)


def sample(n):
    image = b"P6 %d 2 255\n" % (2 + n % 3 * 2) + bytes(6 * (2 + n % 3 * 2))
    return {"npy": np.full(LENGTHS[n], n, np.int16), "ppm": image, "json": {"kind": n % 4}}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return [write(tmp_path_factory.mktemp("set"), STORED, 17, sample, n * STORED) for n in range(3)]


@dataclass
class Choice:
    count: int
    part: int | None
    echo: int
    is_weighted: bool
    buffer: int | None

    def dataset(self, folder, **place):
        dataset = Dataset(folder, **place).subset(indices=range(self.count))
        if self.part:
            dataset = dataset.parts("npy", self.part, last="short")
        if self.is_weighted:
            dataset = dataset.weighted(lambda c: 1 + c["kind"] % 2)
        dataset = dataset.echo(self.echo)
        return dataset.shuffle(self.buffer) if self.buffer else dataset

    def keys(self, source):
        numbers = range(source * STORED, source * STORED + self.count)
        if not self.part:
            return [f"s{n:05d}" for n in numbers]
        return [f"s{n:05d}#{k}" for n in numbers for k in range(math.ceil(LENGTHS[n] / self.part))]


choices = st.builds(
    Choice,
    st.sampled_from([STORED, 23, 5]),
    st.sampled_from([None, None, 4, 11]),
    st.sampled_from([1, 1, 2, 3]),
    st.booleans(),
    st.sampled_from([None, 3, 1000]),
)
BATCHINGS = {
    "fixed": lambda d: d.batched(5, lists=True),
    "by length": lambda d: d.batched(max_total=70, by="length"),
    "by a function": lambda d: d.batched(max_total=90, by=lambda c: c["length"] + 3 * c["kind"]),
    "alike": lambda d: d.batched(4, by=["kind", "width"], lists=True),
    "bucketed": lambda d: d.bucketed("ppm", [(2, 2), (2, 4)], 6, collate_fn=only_keys),
    "packed": lambda d: d.packed("npy", 64).batched(2),
}


def only_keys(samples):
    return {"__key__": [sample["__key__"] for sample in samples]}


def flat(keys):
    return [key for each in keys for key in (each if isinstance(each, list) else [each])]


def epochs_of(build, data, epochs):
    """The batches of keys of each epoch, in the order of their steps. The layout changes twice."""
    lanes, state, found = data.draw(st.sampled_from([None, None, 6])), None, []
    for epoch in range(epochs):
        found.append([])
        for stop in (*(data.draw(st.integers(1, 9)) for _ in range(2)), None):
            if state and state["epoch"] > epoch:
                break
            ranks, steps, states = data.draw(st.integers(1, 3)), [], []
            for rank in range(ranks):
                loader = Loader(build(rank=rank, world_size=ranks, lanes=lanes), threads=0)
                if state:
                    loader.load_state_dict(state)
                length, done = len(loader), loader._position().steps
                steps.append([])
                for step, batch in enumerate(loader, done):
                    assert step % 4 or loader.keys_at(step) == batch["__key__"]
                    rows = zip(batch["__key__"], loader.padding.tolist(), strict=True)
                    steps[-1].append(flat(key for key, is_repeat in rows if not is_repeat))
                    if len(steps[-1]) == stop:
                        break
                assert len(steps[-1]) == min(stop or length, length - done)
                states.append(saved(loader))
            assert all(each == states[0] for each in states)
            found[-1] += [batch for step in zip(*steps, strict=True) for batch in step]
            state = states[0]
    return found


def source_of(key):
    return int(key[1:6]) // STORED


@settings(max_examples=14, phases=[Phase.generate])
@given(st.lists(choices, min_size=1, max_size=3), st.sampled_from(list(BATCHINGS)), st.data())
def test_any_batching_delivers_the_samples_of_its_stream(folders, chosen, batching, data):
    weights = st.lists(st.integers(0, 3), min_size=len(chosen), max_size=len(chosen)).filter(any)
    schedule = {0: data.draw(weights)} | data.draw(
        st.dictionaries(st.integers(1, 200), weights, max_size=2)
    )
    size = data.draw(st.integers(20, 150))

    def stream(**place):
        each = [
            choice.dataset(folder, **place) for choice, folder in zip(chosen, folders, strict=False)
        ]
        return mix(each, schedule, epoch_size=size) if len(each) > 1 else each[0]

    def build(**place):
        return BATCHINGS[batching](stream(**place))

    plain, length = Loader(stream(), threads=0), len(build())
    for epoch, batches in enumerate(epochs_of(build, data, 2)):
        seen = Counter(flat(batches))
        assert seen == Counter(sample["__key__"] for sample in plain)
        if len(chosen) == 1 and not chosen[0].is_weighted:
            assert seen == dict.fromkeys(chosen[0].keys(0), chosen[0].echo)
        if len(chosen) > 1:
            check_shares(Counter(map(source_of, seen.elements())), schedule, epoch * size, size)
    assert len(list(build())) == length


def check_shares(counts, schedule, start, size):
    expected = np.zeros(len(schedule[0]))
    for item in range(start, start + size):
        weights = schedule[max(begin for begin in schedule if begin <= item)]
        expected += np.array(weights) / sum(weights)
    assert all(abs(counts[n] - share) <= 2 * len(schedule) for n, share in enumerate(expected))


@settings(max_examples=8, phases=[Phase.generate])
@given(
    st.lists(st.tuples(choices, st.sampled_from(list(BATCHINGS))), min_size=2, max_size=3),
    st.data(),
)
def test_a_mix_of_batches_takes_each_source_s_own_in_turn(folders, chosen, data):
    weights = data.draw(st.lists(st.integers(1, 3), min_size=len(chosen), max_size=len(chosen)))
    size = data.draw(st.integers(10, 50))

    def build(**place):
        pairs = zip(chosen, folders, strict=False)
        each = [
            BATCHINGS[name](choice.dataset(folder, **place)) for (choice, name), folder in pairs
        ]
        return mix(each, weights, epoch_size=size)

    whole = Loader(build(), threads=0)
    for epoch, batches in enumerate(epochs_of(build, data, 2)):
        batches = list(filter(None, batches))
        assert sorted(batches) == sorted(flat(batch["__key__"]) for batch in whole)
        assert all(len(set(map(source_of, batch))) == 1 for batch in batches)
        check_shares(Counter(source_of(batch[0]) for batch in batches), {0: weights}, epoch, size)


@settings(max_examples=12, phases=[Phase.generate])
@given(choices, st.sampled_from(list(BATCHINGS)), st.integers(0, 9))
def test_whole_passes_of_a_batched_source_have_each_sample(folders, choice, batching, seed):
    choice.is_weighted = False
    batched = BATCHINGS[batching](choice.dataset(folders[0], seed=seed))
    twice = mix([batched], [1], epoch_size=2 * len(batched))
    seen = Counter(key for batch in twice for key in flat(batch["__key__"]))
    assert seen == dict.fromkeys(choice.keys(0), 2 * choice.echo) or batching == "packed"
    assert set(seen) == set(choice.keys(0))
