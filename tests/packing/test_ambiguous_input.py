"""Input that could mean two things keeps the meaning that loses nothing."""

import numpy as np
import pytest

import wdsload
from tests.transforms.pictures import encoded, picture


def test_numbered_photos_in_class_folders_are_a_sample_each(tmp_path):
    for person in ("p1", "p2"):
        (folder := tmp_path / "faces" / person).mkdir(parents=True)
        for name in ("a.1", "a.2", "b.1", "b.2", "c.1", "c.2"):
            (folder / f"{name}.jpg").write_bytes(encoded(picture(8, 8)))
    summary = wdsload.pack(tmp_path / "faces", tmp_path / "out")
    assert summary.samples == 12 and dict(summary.fields) == {"jpg": 12, "cls": 12}


def test_msgpack_keys_that_are_numbers_read_back(tmp_path):
    wdsload.pack([{"mp": {1: 2}}], tmp_path)
    assert next(iter(wdsload.Dataset(tmp_path).decode()))["mp"] == {1: 2}


def test_an_array_with_its_bands_first_is_refused(tmp_path):
    with pytest.raises(wdsload.WdsloadError, match="bands came first"):
        wdsload.pack([{"tiff": np.zeros((5, 24, 32), np.uint16)}], tmp_path)
