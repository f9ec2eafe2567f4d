"""The examples that cut their samples into parts."""

import numpy as np
import pytest
import torch

import wdsload
from examples import sliding_window


def test_the_policy_learns_from_every_window_with_its_cameras_in_step(tmp_path):
    pytest.importorskip("av")
    from examples import robot_policy

    losses = robot_policy.main(["--out", str(tmp_path)])
    assert losses[-1] < 0.02  # a camera that is a frame off would leave 0.04

    episodes = wdsload.Dataset(tmp_path / "data", fields="action.npy").decode()
    actions = {episode["__key__"]: episode["action.npy"] for episode in episodes}
    windows = []
    for batch in robot_policy.make_loader(tmp_path / "data", 16):
        for row, (start, end) in enumerate(batch["__span__"].tolist()):
            key = batch["__key__"][row].rpartition("#")[0]
            windows.append((key, start))
            np.testing.assert_array_equal(batch["action.npy"][row], actions[key][start:end])
            seen = [batch[name][row].float().mean((1, 2, 3)) for name in robot_policy.CAMERAS]
            np.testing.assert_allclose(np.stack(seen, 1), 255 * actions[key][start:end], atol=6)
    size = robot_policy.WINDOW
    expected = [(key, n) for key in actions for n in range(len(actions[key]) - size + 1)]
    assert sorted(windows) == sorted(expected)


@pytest.mark.parametrize("num_workers", [0, 2])  # whose batches take turns
def test_tiles_go_back_together_exactly(tmp_path, num_workers):
    scans = list(sliding_window.made_up_scans(4))
    wdsload.pack(scans, tmp_path, shard_samples=3)
    with sliding_window.make_loader(tmp_path, num_workers) as loader:
        volumes = sorted(sliding_window.whole_volumes(torch.clone, loader))
    for scan, (key, image, mask) in zip(scans, volumes, strict=True):
        assert key == scan["__key__"]
        np.testing.assert_array_equal(image, scan["image.npy"], strict=True)
        np.testing.assert_array_equal(mask, scan["mask.npy"], strict=True)


def test_sliding_window_example_runs(capsys):
    sliding_window.main()
    scores = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert scores == pytest.approx([2 * 0.1 / (0.1 + 0.12)] * 3, abs=0.02)
