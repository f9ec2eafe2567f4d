"""Random operations, layouts and resumes, over several epochs, against counting by hand."""

from collections import Counter
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.stream.data import flip_bit, saved, write
from wdsload import Dataset, Loader, mix

STORED, BAD = 40, 7


@dataclass
class Part:
    """One source. Its samples are numbered from `1000 * its place in the mix`."""

    indices: list
    echo: int
    buffer: int | None
    weight: int


parts = st.builds(
    Part,
    st.lists(st.integers(0, STORED - 1), min_size=2, unique=True) | st.just(list(range(STORED))),
    st.sampled_from([1, 1, 3]),
    st.sampled_from([None, 1, 6, 1000]),
    st.integers(1, 4),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("oracle"), STORED, 9)
    flip_bit(folder, f"s{BAD:05d}.cls")
    return folder


def build(folder, chosen, epoch_size, **options):
    datasets = []
    for place, part in enumerate(chosen):
        dataset = Dataset(folder, on_error="skip", max_errors=999, epoch_size=epoch_size, **options)
        dataset = dataset.subset(indices=part.indices).echo(part.echo)
        dataset = dataset.shuffle(part.buffer) if part.buffer else dataset
        datasets.append(dataset.map(lambda s, place=place: 1000 * place + int(s["cls"])))
    if len(datasets) == 1:
        return datasets[0]
    return mix(datasets, [part.weight for part in chosen], epoch_size=epoch_size)


@settings(max_examples=60)
@given(st.lists(parts, min_size=1, max_size=2), st.data())
def test_every_sample_comes_as_often_as_it_should(folder, chosen, data):
    sizes = st.integers(5, 90)
    epoch_size = data.draw(sizes if len(chosen) > 1 else st.none() | sizes)
    lanes = data.draw(st.sampled_from([None, None, 6]))
    seen, state = Counter(), None
    for epoch in range(3):
        while not state or state["epoch"] == epoch:
            ranks, size = data.draw(st.integers(1, 3)), data.draw(st.integers(1, 7))
            stop = data.draw(st.none() | st.integers(1, 5))
            threads, steps, states = data.draw(st.sampled_from([0, 2])), [], []
            for rank in range(ranks):
                dataset = build(
                    folder, chosen, epoch_size, rank=rank, world_size=ranks, lanes=lanes
                )
                with Loader(dataset, size, threads=threads) as loader:
                    if state:
                        loader.load_state_dict(state)
                    steps.append(0)
                    for batch in loader:
                        seen.update(batch[~loader.padding].tolist())
                        steps[-1] += 1
                        if steps[-1] == stop:
                            break
                    states.append(saved(loader))
            assert len(set(steps)) == 1 and all(each == states[0] for each in states)
            state = states[0]
        check(seen, chosen, (epoch + 1) * (epoch_size or len(chosen[0].indices) * chosen[0].echo))


def check(seen, chosen, emitted):
    """Each source has given its share: whole passes, and then part of one."""
    assert not any(sample % 1000 == BAD for sample in seen)
    slack = len(chosen) - 1  # a share of a mix is a whole number
    for place, part in enumerate(chosen):
        share = emitted * part.weight / sum(other.weight for other in chosen)
        per_pass = len(part.indices) * part.echo
        fewest = max(0, share - slack) // per_pass * part.echo
        most = -(-(share + slack) // per_pass) * part.echo
        counts = [seen[1000 * place + index] for index in part.indices if index != BAD]
        assert fewest <= min(counts) and max(counts) <= most
        lost = (fewest, most) if BAD in part.indices else (0, 0)
        assert share - slack - lost[1] <= sum(counts) <= share + slack - lost[0]
    assert set(seen) <= {
        1000 * n + index for n, part in enumerate(chosen) for index in part.indices
    }
