import pickle
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from skimage.color import rgb2lab

import wdsload
from examples import (
    aligned_4k_frames,
    colourisation,
    overfit_one_tensor,
    scans_from_csv,
    volume_patches,
)

needs_counters = pytest.mark.skipif(not psutil.LINUX, reason="needs Linux's counters")


def bytes_read_by(work):
    before = psutil.Process().io_counters().read_chars
    work()
    return psutil.Process().io_counters().read_chars - before


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("volumes")
    volume_patches.make_volumes(folder / "pickles", 3, (64, 64, 64))  # large enough to be mapped
    volume_patches.pack(folder / "pickles", folder / "shards")
    return folder, [pickle.loads(path.read_bytes()) for path in folder.glob("pickles/*")]


def place_of(image, mask, cases):
    """The case and corner that a patch and its mask were both cut from."""
    for number, case in enumerate(cases):
        for corner in np.argwhere(case["image"] == image[0, 0, 0]).tolist():
            box = tuple(slice(start, start + len(image)) for start in corner)
            if np.array_equal(case["image"][box], image):
                assert np.array_equal(case["mask"][box], mask)
                return number, *corner
    raise AssertionError("The patch is in no volume.")


def test_the_patches_cover_each_volume(volumes):
    folder, cases = volumes
    places = [
        place_of(image.numpy(), mask.numpy(), cases)
        for batch in volume_patches.streamed(folder / "shards", 24)
        for image, mask in zip(*batch, strict=True)
    ]
    assert sorted(places) == list(product(range(3), *[(0, 24, 40)] * 3))


def test_mapped_patches_come_from_each_volume(volumes):
    folder, cases = volumes
    dataset = volume_patches.mapped(folder / "shards", 8)
    assert sorted(place_of(*dataset[n], cases)[0] for n in range(3)) == [0, 1, 2]


@needs_counters
def test_an_epoch_of_patches_reads_each_volume_once(volumes):
    folder, _ = volumes
    loader = volume_patches.streamed(folder / "shards", 24)
    list(loader)  # imports are read too
    stored = sum(path.stat().st_size for path in folder.glob("pickles/*"))
    assert bytes_read_by(lambda: list(loader)) == pytest.approx(stored, rel=0.05)


def test_volume_example_runs(capsys):
    volume_patches.main(2, (8, 9, 10), 4)
    assert "36 patches from 2 volumes" in capsys.readouterr().out


def test_one_tensor_fills_every_batch_from_one_read(tmp_path):
    overfit_one_tensor.make_tensors(tmp_path / "tensors")
    overfit_one_tensor.pack(tmp_path / "tensors", tmp_path / "shards")
    key = next(iter(wdsload.Dataset(tmp_path / "shards")))["__key__"]
    expected = torch.load(tmp_path / "tensors" / f"{key}.pt").expand(8, -1, -1, -1)
    loader = overfit_one_tensor.make_loader(tmp_path / "shards", steps=20)
    batches = list(loader)
    shutil.rmtree(tmp_path / "shards")
    batches += list(loader)
    assert len(batches) == 40
    assert all(torch.equal(batch, expected) for (batch,) in batches)


def test_one_tensor_is_overfitted():
    losses = overfit_one_tensor.main()
    assert len(losses) == 200
    assert losses[-1] < losses[0] / 100


def test_lab_equals_scikit_images():
    levels = np.r_[0:32, 32:256:7, 255].astype(np.uint8)  # each dark level: the knees lie there
    pixels = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(5, -1, len(levels), 3)
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    for layout in (images, images.contiguous()):
        lab = colourisation.rgb_to_lab(layout).permute(0, 2, 3, 1).numpy()
        np.testing.assert_allclose(lab, rgb2lab(pixels), atol=1e-3)


def test_colourisation_batches_hold_each_photo_in_lab(tmp_path):
    colourisation.make_photos(tmp_path / "photos", 20, 32)
    wdsload.pack(tmp_path / "photos", tmp_path / "shards")
    expected = np.stack([rgb2lab(Image.open(path)) for path in tmp_path.glob("photos/*")])
    found = []
    for lightness, colour in colourisation.make_loader(tmp_path / "shards", 32, "cpu"):
        for lab in torch.cat([(lightness + 1) * 50, colour * 110], 1).permute(0, 2, 3, 1).numpy():
            for way in (lab, lab[:, ::-1]):
                found += np.flatnonzero(abs(expected - way).max((1, 2, 3)) < 0.01).tolist()
    assert sorted(found) == list(range(20))


def test_colourisation_example_runs(capsys):
    colourisation.main(32, 16)
    assert "2 batches of (16, 1, 16, 16) and (16, 2, 16, 16)" in capsys.readouterr().out


@pytest.mark.parametrize("shorter_sides", [(), (130, 144)])
def test_frames_stay_aligned(tmp_path, shorter_sides):
    aligned_4k_frames.make_scenes(tmp_path / "scenes", 2, 512, 288)
    aligned_4k_frames.pack(tmp_path / "scenes", tmp_path / "shards")
    batches = list(
        map(torch.stack, aligned_4k_frames.make_loader(tmp_path / "shards", 64, shorter_sides))
    )
    assert batches[0].shape == (7, 2, 3, 64, 64)
    # Each frame is the last one plus 8. A shift of one pixel would be off by more than this.
    steps = batches[0].float().diff(dim=0)
    assert (steps - 8).abs().mean() < 0.5 < batches[0].float().diff(dim=-1).abs().mean()


def test_frames_example_runs(capsys):
    aligned_4k_frames.main(2, shrink=16)
    assert capsys.readouterr().out == "7 frames of (2, 3, 32, 32)\n"


def test_scans_come_whole_from_the_csv(tmp_path):
    wdsload.pack(scans_from_csv.make_scans(tmp_path, 6, (2, 3, 4)), tmp_path / "shards")
    found = [
        (scans.numpy().tobytes(), mask.numpy().tobytes())
        for batch in scans_from_csv.make_loader(tmp_path / "shards", workers=0)
        for scans, mask in zip(*batch, strict=True)
    ]

    def stored(number, name):
        return np.load(tmp_path / "scans" / f"{number}_{name}.npy").tobytes()

    expected = [(stored(n, "t1") + stored(n, "t2"), stored(n, "mask")) for n in range(6)]
    assert sorted(found) == sorted(expected)


def test_scans_example_runs_in_spawned_workers_without_posix_calls():
    command = [sys.executable, "-m", "tests.examples.without_posix"]
    root = Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    lines = result.stdout.splitlines()
    assert lines.count("POSIX calls taken away") == 3  # once here, and once in each worker
    assert lines[-2:] == ["epoch 0: 10 cases", "epoch 1: 10 cases"]
