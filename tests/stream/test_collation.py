"""Batches of arrays that differ in length, and of values that torch has no type for."""

import numpy as np
import pytest
import torch

from wdsload import Dataset, Loader, WdsloadError


def first_batch(hundred, make, size=3, **options):
    dataset = Dataset(hundred).decode().map(lambda sample: make(sample["cls"]))
    return next(iter(Loader(dataset.batched(size, **options))))


def sequences(n):
    return {
        "tokens": np.arange(1, n + 1),
        "features": np.ones((n + 1, 80), np.float32),
        "sound": torch.ones(2, n + 5),
        "n": n,
    }


def test_padding_gives_the_lengths_beside_each_array(hundred):
    batch = first_batch(hundred, sequences, pad=True)
    assert batch["tokens"].tolist() == [[0, 0], [1, 0], [1, 2]]
    assert batch["features"].sum(2).tolist() == [[80, 0, 0], [80, 80, 0], [80, 80, 80]]
    assert batch["sound"].shape == (3, 2, 7) and batch["sound"].sum((1, 2)).tolist() == [10, 12, 14]
    lengths = {name: batch[f"{name}.lengths"].tolist() for name in ("tokens", "features", "sound")}
    assert lengths == {"tokens": [0, 1, 2], "features": [1, 2, 3], "sound": [5, 6, 7]}
    assert batch["n"].tolist() == [0, 1, 2] and "n.lengths" not in batch


def test_a_batch_of_one_has_its_lengths_along_the_same_axes(hundred):
    batch = first_batch(hundred, sequences, 1, pad=True)
    assert (batch["features.lengths"].item(), batch["sound.lengths"].item()) == (1, 5)


def test_in_a_tuple_a_padded_array_comes_with_its_lengths(hundred):
    (values, lengths), numbers = first_batch(hundred, lambda n: (np.ones(n), n), pad=True)
    assert values.shape == (3, 2) and lengths.tolist() == numbers.tolist()


def test_an_unusual_axis_must_be_named(hundred):
    def mel(n):
        return {"mel": np.ones((80, n + 1))}

    with pytest.raises(WdsloadError, match=r"axis 1.*pad=\{'mel': 1\}"):
        first_batch(hundred, mel, pad=True)
    assert first_batch(hundred, mel, pad={"mel": 1})["mel.lengths"].tolist() == [1, 2, 3]
    assert first_batch(hundred, mel, 1, pad={"mel": -1})["mel.lengths"].tolist() == [1]
    with pytest.raises(WdsloadError, match="axis 2 of 'mel'"):
        first_batch(hundred, mel, pad={"mel": 2})


def test_lists_keep_every_array_apart(hundred):
    batch = first_batch(hundred, lambda n: {"same": np.ones(2), **sequences(n)}, lists=True)
    assert [array.tolist() for array in batch["tokens"]] == [[], [1], [1, 2]]
    assert type(batch["same"]) is list and batch["n"].tolist() == [0, 1, 2]


def test_arrays_with_different_numbers_of_axes_are_not_padded(hundred):
    with pytest.raises(WdsloadError, match=r"'s00001' has the shape \(2, 2\)"):
        first_batch(hundred, lambda n: np.ones((2,) * (n + 1)), pad=True)


@pytest.mark.parametrize("options", [{}, {"pad": True}])
def test_longdouble_stays_in_numpy(hundred, options):
    batch = first_batch(
        hundred, lambda n: (np.full(2, n, np.longdouble), np.longdouble(n)), **options
    )
    assert [array.dtype for array in batch[0]] == [np.longdouble] * 3 and batch[1] == [0, 1, 2]
