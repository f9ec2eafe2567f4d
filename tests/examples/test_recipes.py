import pytest
import torch

import wdsload
from examples import deit, dino, toy_data


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return toy_data.make_data(tmp_path_factory.mktemp("toy") / "data")


def test_deit_learns(data, tmp_path, seeded):
    first, _, last = deit.main(["--data", str(data), "--out", str(tmp_path)])
    assert last < first


def test_dino_trains_on_ten_views(data, tmp_path, seeded):
    (loss,) = dino.main(["--data", str(data), "--out", str(tmp_path), "--epochs", "1"])
    assert 0 < loss < 10
    batch = next(iter(dino.make_loader(wdsload.Dataset(data / "train"), 24, 12, 8, None)))
    views = batch["first"] + batch["second"] + batch["small"]
    assert [view.shape for view in views] == [(8, 3, 24, 24)] * 2 + [(8, 3, 12, 12)] * 8


def test_mixed_labels_are_shares_and_repeat(data):
    photos = wdsload.Dataset(data / "train")
    runs = [list(deit.make_loader(photos, 16, 8, None)) for _ in range(2)]
    torch.testing.assert_close(runs[0], runs[1], rtol=0, atol=0)
    shares = torch.cat([shares for _, shares in runs[0]])
    torch.testing.assert_close(shares.sum(1), torch.ones(128))
    assert len(shares.unique()) > 16
