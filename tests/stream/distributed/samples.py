"""Datasets in which a sample's label is its number, and checks on what the ranks saw."""

import io
from itertools import count

import numpy as np
from PIL import Image

import wdsload

UNEVEN = (29, 3, 22, 1, 16)
TRAIN, VAL = sum(UNEVEN), 37  # neither divides by 2 or 3


def write(folder, shard_lengths):
    rng, numbers = np.random.default_rng(0), count()
    classes = [str(number) for number in range(max(TRAIN, sum(shard_lengths)))]
    for shard, length in enumerate(shard_lengths):
        with wdsload.ShardWriter(folder, classes=classes, append=shard > 0) as writer:
            for _ in range(length):
                jpeg = io.BytesIO()
                Image.fromarray(rng.integers(0, 256, (24, 24, 3), np.uint8)).save(jpeg, "JPEG")
                writer.write({"jpg": jpeg.getvalue(), "cls": next(numbers)})


def seen(ranks, steps=slice(None)):
    """The sorted numbers in these steps of all ranks, without those marked as padding."""
    return sorted(n for rank in ranks for step in rank[steps] for n in step["samples"])


def assert_epochs(ranks, epochs, total=TRAIN):
    """Equal steps, each sample once in each epoch, and a new order in each."""
    assert len({len(rank) for rank in ranks}) == 1
    length, rest = divmod(len(ranks[0]), epochs)
    assert rest == 0
    orders = set()
    for epoch in range(epochs):
        steps = slice(epoch * length, (epoch + 1) * length)
        assert seen(ranks, steps) == list(range(total))
        orders.add(str([step["samples"] for step in ranks[0][steps]]))
    assert len(orders) == epochs


def assert_resumed(resumed, whole, done):
    """Every step after the first `done` had the same samples, and the same scores to the bit."""
    assert resumed == [rank[done:] for rank in whole]
