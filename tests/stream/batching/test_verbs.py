"""What is in a batch by length, a bucket or a packed row; and what is refused."""

import logging
from collections import Counter

import numpy as np
import pytest
import torch

from tests.stream.batching.conftest import LENGTHS, document, shape_of
from tests.stream.data import saved, write
from tests.transforms.pictures import encoded, picture
from wdsload import Dataset, Loader, WdsloadError, mix
from wdsload import transforms as T
from wdsload.columns.reading import Columns

SIZES = [(8, 8), (8, 12), (12, 8)]


def test_batches_by_length_are_padded_and_within_the_budget(documents):
    dataset = Dataset(documents).shuffle().decode().batched(max_total=300, by="length", pad=True)
    padded = 0
    for batch in Loader(dataset):
        tokens, lengths = batch["npy"].long(), batch["npy.lengths"].tolist()
        assert lengths == LENGTHS[batch["cls"]].reshape(-1).tolist()
        assert tokens.shape == (len(lengths), max(lengths)) and tokens.numel() <= 300
        for row, number, length in zip(
            tokens.tolist(), batch["cls"].tolist(), lengths, strict=True
        ):
            assert row == [*range(number, number + length), *[0] * (len(row) - length)]
        padded += tokens.numel()
    assert LENGTHS.sum() / padded > 0.94 and padded / (300 * len(dataset)) > 0.85


def test_without_pad_the_arrays_are_a_list(documents):
    batch = next(iter(Dataset(documents).decode().batched(max_total=300, by="length")))
    assert [len(tokens) for tokens in batch["npy"]] == LENGTHS[batch["cls"].tolist()].tolist()


def test_epoch_size_gives_about_that_many_samples_and_goes_on(documents):
    dataset = Dataset(documents, epoch_size=350).shuffle().batched(max_total=300, by="length")
    loader = Loader(dataset)
    first, second = ([key for batch in loader for key in batch["__key__"]] for _ in range(2))
    assert 300 < len(first) < 400 and len({*first, *second}) == 700


@pytest.mark.parametrize("drop_last", [False, True])
def test_buckets_have_one_size_and_are_full(shapes, drop_last):
    dataset = Dataset(shapes).shuffle(buffer="100kB").decode()
    loader = Loader(
        dataset.bucketed("jpg", SIZES, 8, T.RandomHorizontalFlip(), drop_last=drop_last)
    )
    nearest = {(24, 24): (8, 8), (22, 25): (8, 8), (20, 30): (8, 12), (16, 40): (8, 12)}
    nearest[30, 20] = 12, 8
    short = Counter()
    for batch in loader:
        originals = [shape_of(n) for n in batch["cls"].tolist()]
        assert batch["original_size"].tolist() == [list(shape) for shape in originals]
        assert {nearest[shape] for shape in originals} == {tuple(batch["jpg"].shape[2:])}
        assert batch["crop_offset"].shape == (len(originals), 2)
        short[batch["jpg"].shape[2:]] += len(originals) < 8
    counts = Counter(nearest[shape_of(n)] for n in range(230)).values()
    assert len(loader) == sum(n // 8 if drop_last else -(-n // 8) for n in counts)
    assert max(short.values()) == (not drop_last)


def test_a_row_has_whole_documents_with_their_positions_and_fields(documents):
    rows = list(Dataset(documents).shuffle().decode().packed("npy", 512, pad_value=-1))
    for row in rows:
        bounds = row["cu_seqlens"].tolist()
        assert row["npy"].shape == row["position_ids"].shape == (512,)
        assert row["__key__"] == [f"s{number:05d}" for number in row["cls"]]
        assert bounds[-1] == 512 and len(bounds) - len(row["cls"]) in (1, 2)
        for number, start, stop in zip(row["cls"], bounds, bounds[1:], strict=False):
            assert row["npy"][start:stop].tolist() == document(number)["npy"].tolist()
            assert row["position_ids"][start:stop].tolist() == list(range(stop - start))
        assert (row["npy"][stop:] == -1).all()
        assert row["position_ids"][stop:].tolist() == list(range(512 - stop))
    assert len(rows) <= LENGTHS.sum() // 512 + 2


def test_rows_batch_with_several_packed_fields(documents):
    labelled = Dataset(documents).decode().map(lambda s: s | {"labels": s["npy"] + 1})
    batch = next(iter(Loader(labelled.packed(["npy", "labels"], 256, pad_value=-100), 3)))
    assert batch["npy"].shape == (3, 256) and batch["npy"].dtype == torch.int64
    for row, bounds in enumerate(batch["cu_seqlens"]):
        assert bounds.dtype == torch.int32 and len(bounds) == len(batch["__key__"][row]) + 1
        assert (batch["labels"] - batch["npy"])[row, : bounds[-1]].eq(1).all()


def test_a_sample_over_the_budget_is_an_error_unless_an_argument_says(documents, caplog):
    data, over = Dataset(documents).decode(), int((LENGTHS > 64).sum())
    for build in (lambda: data.packed("npy", 64), lambda: data.batched(max_total=64, by="length")):
        with pytest.raises(WdsloadError, match=rf"{over} of 700 .* budget of 64 .* 's0.*too_long"):
            build()
    cut = {n: row for row in data.packed("npy", 64, too_long="cut") for n in row["cls"]}
    longest = int(LENGTHS.argmax())
    assert len(cut) == 700 and cut[longest]["npy"].tolist() == [*range(longest, longest + 64)]
    alone = [b["npy"] for b in data.batched(max_total=64, by="length", too_long="alone")]
    assert sum(len(arrays) == 1 and len(arrays[0]) > 64 for arrays in alone) == over
    with caplog.at_level(logging.WARNING):
        dropped = data.packed("npy", 64, too_long="drop")
    assert sum(len(row["cls"]) for row in dropped) == dropped.num_samples == 700 - over
    assert f"{over} of 700" in caplog.text


def test_a_sample_with_no_length_is_named_or_left_out(tmp_path):
    folder = write(tmp_path, 20, sample=lambda n: {"npy": b"junk"} if n == 7 else document(n))
    with pytest.raises(WdsloadError, match=r"1 of 20 .* column 'length', such as 's00007'"):
        Dataset(folder).packed("npy", 256)
    assert Dataset(folder, on_error="skip").packed("npy", 256).num_samples == 19


def test_documents_that_grow_are_an_error(documents):
    doubled = Dataset(documents, on_error="skip").decode().map_dict(npy=lambda a: np.tile(a, 2))
    with pytest.raises(WdsloadError, match="more than the column"):
        list(doubled.packed("npy", 256))


def test_a_saved_view_starts_without_reading_every_length(documents, tmp_path, monkeypatch):
    def batches(folder, **place):
        return Dataset(folder, **place).shuffle(buffer="100kB").batched(max_total=130, by="length")

    batches(documents).save(tmp_path / "view")
    expected = [batch["__key__"] for batch in batches(documents, rank=1, world_size=8)]
    read, spans = Columns.read, set()
    monkeypatch.setattr(Columns, "read", lambda *a: spans.add(range(*a[2:])) or read(*a))
    view = batches(tmp_path / "view", rank=1, world_size=8)
    assert len(view) == len(expected) and not spans
    assert [batch["__key__"] for batch in view] == expected
    assert sum(map(len, spans)) < 350


def test_a_state_for_another_budget_is_refused(documents):
    state = saved(Loader(Dataset(documents).batched(max_total=300, by="length")))
    with pytest.raises(WdsloadError, match=r"number of batches.*max_total=300.*max_total=400"):
        Loader(Dataset(documents).batched(max_total=400, by="length")).load_state_dict(state)


def test_boxes_follow_the_bucket_and_an_earlier_resize_is_refused(tmp_path):
    sample = {"jpg": encoded(picture(40, 60)), "boxes.npy": np.array([[0, 10, 30, 40]], np.float32)}
    data = Dataset(write(tmp_path, 2, sample=lambda n: sample))
    (batch,) = data.bucketed("jpg", SIZES, 2, boxes="boxes.npy")
    assert [boxes.tolist() for boxes in batch["boxes.npy"]] == [[[0, 2, 6, 8]]] * 2
    assert batch["original_size"].tolist() == [[40, 60]] * 2
    flip = T.RandomHorizontalFlip()
    assert len(list(data.transform("jpg", flip).bucketed("jpg", SIZES, 2))) == 1
    for earlier in (
        data.transform("jpg", T.Resize(9)),
        data.transform("jpg", flip, boxes="boxes.npy"),
    ):
        with pytest.raises(WdsloadError, match="must come before this transform"):
            earlier.bucketed("jpg", SIZES, 2)


def test_a_joined_field_is_planned_by_its_own_lengths(documents, tmp_path):
    tokens = write(tmp_path, 700, 160, lambda n: {"tok.npy": np.arange(8)})
    joined = Dataset(documents).join(Dataset(tokens, fields="tok.npy"))
    assert len(joined.packed("tok.npy", 80)) == 70
    table = {"key": [f"s{n:05d}" for n in range(700)], "ids": [[1, 2]] * 700}
    with pytest.raises(WdsloadError, match=r"'ids' is joined.*by="):
        Dataset(documents).join(table).packed("ids", 256)


def test_padding_undecoded_arrays_is_refused(documents):
    with pytest.raises(WdsloadError, match="'npy', since it is still bytes"):
        next(iter(Dataset(documents).batched(max_total=300, by="length", pad=True)))


def by_length(dataset):
    return dataset.batched(max_total=300, by="length")


REFUSED = {
    "not both": lambda d: d.batched(4, max_total=9, by="length"),
    "column of lengths": lambda d: d.batched(max_total=9),
    "above 0": lambda d: d.batched(by="length"),
    "no column 'duration'": lambda d: d.batched(max_total=9, by="duration"),
    "no column 'height'": lambda d: d.bucketed("npy", SIZES, 2),
    "Use where": lambda d: by_length(d).select(bool),
    "Choose documents with where": lambda d: d.select(bool).packed("npy", 256),
    "Some of the datasets are batched": lambda d: mix([by_length(d), d], [1, 1], epoch_size=9),
    "too long to count": lambda d: len(by_length(mix([d], [1], epoch_size=10**9))),
    "dict of numbers": lambda d: d.packed("npy", 256, pad_value={"labels": -100}),
    "starts at 0": lambda d: mix([d, d], {5: [1, 1]}, epoch_size=9),
    "one schedule": lambda d: mix([mix([d], {0: [1], 5: [2]}, epoch_size=9)], [1], epoch_size=9),
    "already": lambda d: by_length(d.packed("npy", 256)),
    "before packed": lambda d: d.packed("npy", 256).decode(),
    "not a dict": lambda d: list(d.to_tuple("npy").packed("npy", 256)),
    "field 'tokens'": lambda d: d.packed("tokens", 256),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_keep_the_promises_is_refused_when_built(documents, message):
    with pytest.raises(WdsloadError, match=message):
        REFUSED[message](Dataset(documents))
