"""An op that adds fields never replaces one of the sample's own."""

import numpy as np
import pytest

import wdsload
from wdsload.errors import UsageError


def test_a_stored_field_is_not_replaced(tmp_path):
    sample = {"jpg": np.zeros((32, 32, 3), np.uint8), "json": [640, 480]}
    wdsload.pack([sample], tmp_path / "data")
    dataset = wdsload.Dataset(tmp_path / "data")
    resize = wdsload.transforms.ResizeToNearest([(16, 16)])
    with pytest.raises(UsageError, match="adds the field 'original_size'"):
        dataset.rename(original_size="json").transform("jpg", resize)
    mapped = dataset.map(lambda sample: sample | {"crop_offset": 0}).transform("jpg", resize)
    with pytest.raises(UsageError, match="adds the field 'crop_offset'"):
        next(iter(mapped))
