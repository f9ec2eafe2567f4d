"""PNG masks in the kernel: Pillow's values, or handed back."""

import random

import numpy as np
import pytest

from tools.fuzz.kernel import Crop, render, write_mask
from wdsload.codecs.images import decode_stored

pytestmark = pytest.mark.usefixtures("both_forms")


def decoded(data, height, width):
    outcome, [values] = render(data, [Crop(*((0, n, n, 0, n, False) for n in (height, width)))])
    return values if outcome == "kernel, not a JPEG" else None


def test_every_depth_filter_and_kind_of_block():
    rng = random.Random(0)
    for height, width in [(1, 1), (300, 700), *((n, 97 - n) for n in range(1, 97))]:
        data = write_mask(rng, height, width)
        assert np.array_equal(decoded(data, height, width), decode_stored(data))


def test_no_cut_or_changed_bit_gives_other_values():
    data = write_mask(random.Random(3), 9, 40)
    expected = decode_stored(data)
    assert all(decoded(data[:size], 9, 40) is None for size in range(33, len(data)))
    for bit in range(8 * 33, 8 * len(data)):
        changed = bytearray(data)
        changed[bit // 8] ^= 1 << bit % 8
        values = decoded(bytes(changed), 9, 40)
        assert values is None or np.array_equal(values, expected)
