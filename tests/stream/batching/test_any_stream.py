"""What batches and rows are like, when their samples are mixed, weighted or echoed."""

import pickle
from collections import Counter

import numpy as np
import pytest
import torch

from tests.stream.batching.conftest import LENGTHS, shape_of
from tests.stream.data import write
from wdsload import Dataset, Loader, WdsloadError, mix
from wdsload.plan.group_rules import ByBucket, ByLength
from wdsload.plan.line_groups import LineGroups
from wdsload.plan.lines import Population
from wdsload.plan.planner import Planner, Shuffle, SourceSpec


def lengths_of(keys):
    return LENGTHS[[int(key[1:]) for key in keys]]


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    "batch",
    [
        lambda d: d.batched(max_total=300, by="length"),
        lambda d: d.batched(8, by=lambda c: c["length"] > 20, lists=True),
        lambda d: d.packed("npy", 256),
    ],
)
def test_the_repeats_of_a_sample_do_not_meet(documents, batch, shuffled):
    data = Dataset(documents).shuffle() if shuffled else Dataset(documents)
    for repeated in (data.echo(3), data.weighted(lambda c: 1 + 9 * (c["cls"] % 10 == 0))):
        batches = [each["__key__"] for each in batch(repeated)]
        assert max(Counter(key for keys in batches for key in keys).values()) >= 3
        assert all(len(set(keys)) == len(keys) for keys in batches)


def test_sources_of_unlike_lengths_keep_their_shares_all_through(documents):
    data = Dataset(documents).shuffle()
    short, long = data.where(lambda c: c["length"] < 20), data.where(lambda c: c["length"] >= 20)
    blend = mix([short, long], [3, 1], epoch_size=12_000).batched(max_total=300, by="length")
    batches = [lengths_of(batch["__key__"]) for batch in blend]
    assert all(len(lengths) * lengths.max() <= 300 for lengths in batches)
    for tenth in np.array_split(np.arange(len(batches)), 10):
        lengths = np.concatenate([batches[step] for step in tenth])
        assert (lengths < 20).mean() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("drop_last", [False, True])
def test_a_batch_by_columns_agrees_in_them(shapes, drop_last):
    data = Dataset(shapes).shuffle().decode()
    for stream in (data, mix([data, data.echo(2)], [1, 1], epoch_size=300)):
        loader = Loader(stream.batched(8, by=["height", "width"], drop_last=drop_last))
        batches = list(loader)
        assert len(batches) == len(loader)
        for batch in batches:
            assert {shape_of(n) for n in batch["cls"].tolist()} == {batch["jpg"].shape[2:]}
            assert len(batch["cls"]) == 8 or not drop_last


def test_each_batched_source_keeps_its_own_stages_and_draws(shapes, documents):
    photos = Dataset(shapes).shuffle().bucketed("jpg", [(8, 8), (8, 12)], 4)
    text = Dataset(documents).decode().batched(3, pad=True).map(lambda batch: batch["npy"])
    blend = mix([photos.map(lambda batch: batch["jpg"]), text], [3, 1], epoch_size=40)
    found = list(Loader(blend.map(torch.Tensor.dim), threads=2))
    assert Counter(found) == {4: 30, 2: 10}
    drawn = Dataset(documents).map(lambda sample, rng: rng.random()).batched(2)
    draws = torch.cat(list(mix([drawn, drawn], [1, 1], epoch_size=6)))
    assert len(draws.unique()) == 12


def test_a_function_of_the_columns_need_not_pickle(documents):
    batches = Dataset(documents).echo(2).batched(max_total=400, by=lambda c: c["length"] + 50)
    found = list(pickle.loads(pickle.dumps(batches.where(lambda c: c["cls"] < 99))))
    assert all(len(b["cls"]) * (lengths_of(b["__key__"]).max() + 50) <= 400 for b in found)
    assert sum(len(batch["cls"]) for batch in found) == 198


def test_what_drop_last_leaves_out_varies(documents):
    seen = set()
    for rank in range(7):
        data = Dataset(documents, rank=rank, world_size=7).subset(indices=range(200)).shuffle()
        loader = Loader(data.batched(max_total=300, by="length", drop_last=True), threads=0)
        seen.update(key for _ in range(6) for batch in loader for key in batch["__key__"])
    assert len(seen) == 200


def test_each_field_has_its_pad_value_and_no_segment_is_empty(tmp_path):
    def sample(n):
        return dict.fromkeys(["tokens.npy", "labels.npy"], np.arange(1, 1 + 3 * n))

    rows = Dataset(write(tmp_path, 3, sample=sample)).packed(
        ["tokens.npy", "labels.npy"], 12, pad_value={"labels.npy": -100}
    )
    (row,) = rows
    assert row["__key__"] == ["s00001", "s00002", "s00000"]
    assert row["tokens.npy"].tolist() == [1, 2, 3, 1, 2, 3, 4, 5, 6, 0, 0, 0]
    assert row["labels.npy"][9:].tolist() == [-100] * 3
    assert row["cu_seqlens"].tolist() == [0, 3, 9, 12]
    assert row["position_ids"][9:].tolist() == [0, 1, 2]


def test_split_loses_no_token_and_cut_says_how_many_it_does(documents, caplog):
    data, pieces = Dataset(documents).shuffle().decode(), {}
    for row in data.map(lambda s: {"ids": s["npy"], "n": s["cls"]}).packed(
        "ids", 32, by="length", too_long="split"
    ):
        for number, piece in zip(
            row["n"], np.split(row["ids"], row["cu_seqlens"][1:]), strict=False
        ):
            pieces.setdefault(number, []).extend(piece.tolist())
    assert {n: sorted(tokens) for n, tokens in pieces.items()} == {
        n: list(range(n, n + length)) for n, length in enumerate(LENGTHS)
    }
    with pytest.raises(WdsloadError, match="more than the column"):
        list(data.map_dict(npy=lambda a: np.tile(a, 2)).packed("npy", 32, too_long="split"))
    data.packed("npy", 32, too_long="cut")
    assert f"leaves out {(LENGTHS - 32).clip(0).sum():,} of {LENGTHS.sum():,} tokens" in caplog.text


@pytest.mark.parametrize("rule", [ByLength(100), ByBucket(30, 4, False)])
def test_what_does_not_fit_an_epoch_comes_in_the_next(rule):
    lengths = np.random.default_rng(0).integers(1, 30, 5000)
    spec = SourceSpec(
        Population(np.array([0, 5000]), np.array([9])), 0, Shuffle(9, True), True, True
    )
    groups = LineGroups(rule, Planner((spec,), 0, 400), lengths, 10**6, 0)
    needs = [int(groups._count(400 * n, 400 * n + 400).needs.sum()) for n in range(60)]
    hardest = int(np.argmax(needs))
    groups.total = needs[hardest] - 1
    items = range(hardest * groups.total, (hardest + 2) * groups.total)
    places = np.sort(np.concatenate(list(map(groups.places_of, items))))
    assert groups.end_of(hardest) < 400 * (hardest + 1)
    assert places.tolist() == list(range(400 * hardest, 400 * (hardest + 2)))


def test_sorted_data_that_cannot_keep_its_length_stops_with_the_cause(tmp_path):
    folder = write(tmp_path, 400, sample=lambda n: {"npy": np.zeros(1 + 99 * (n > 300), np.uint8)})
    loader = Loader(mix([Dataset(folder)], [1], epoch_size=10).batched(max_total=100, by="length"))
    loader.set_epoch(39)
    with pytest.raises(WdsloadError, match=r"sorted by length.*shuffle"):
        list(loader)
