import io
import json
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from PIL import Image

import wdsload
from tools.bench import __main__ as command
from tools.bench.harness import BENCHMARKS
from tools.bench.labels import distinct_labels
from tools.bench.loaders import by_hand
from tools.bench.loaders.cutting import Tiles
from tools.bench.mixing import worst_drift
from tools.photos import photo


def test_batches_do_not_span_lanes():
    assert distinct_labels([np.array([1, 1, 2, 3, 9]), np.array([4, 4])], batch=2) == 4 / 3


def test_photos_are_seeded_and_weigh_what_real_ones_do():
    photos = [photo(0, number) for number in range(12)]
    assert photos[0] == photo(0, 0) != photo(1, 0)
    assert 70_000 < np.mean(list(map(len, photos))) < 150_000


@pytest.mark.parametrize("scale", [1, 2, 4])
def test_the_baseline_crops_the_right_box_at_each_dct_scale(scale, monkeypatch):
    image = Image.open(io.BytesIO(photo(0, 0))).resize((401 * scale, 333 * scale))
    image.save(file := io.BytesIO(), "JPEG", quality=95)
    top, left, rows, columns = (n * scale for n in (40, 80, 240, 300))
    monkeypatch.setattr(by_hand, "_random_box", lambda *_: (top, left, rows, columns))
    monkeypatch.setattr(by_hand.random, "random", lambda: 0)
    box = Image.open(file).crop((left, top, left + columns, top + rows))
    expected = np.asarray(box.resize((224, 224), Image.Resampling.BILINEAR))[:, ::-1]
    result = by_hand.augment(file.getvalue())
    assert result.dtype == torch.uint8 and result.is_contiguous()
    assert np.abs(result.numpy().astype(int) - expected).mean() < 3


def test_every_benchmark_exists():
    assert all(find_spec(f"tools.bench.{name}") for name in BENCHMARKS)


def test_a_small_run(tmp_path, monkeypatch, capsys):
    (images := tmp_path / "images").mkdir()
    Image.new("RGB", (32, 32)).save(images / "a.jpg")
    arguments = ["--small", "--only", "packing,resume", "--images", images, "--scratch", tmp_path]
    monkeypatch.setattr(sys, "argv", ["bench", *map(str, arguments)])
    command.main()
    results = json.loads((tmp_path / "results-small.json").read_text(encoding="utf-8"))
    assert list(results) == ["packing", "resume"]
    assert "| Bytes read to resume at 90%" in capsys.readouterr().out


def test_a_drift_in_one_tenth_is_not_averaged_away():
    counts = np.tile([3, 1], (100, 1))
    assert worst_drift(counts, [0.75, 0.25]) == 0
    counts[40:50], counts[50:60] = [2, 2], [4, 0]
    assert worst_drift(counts, [0.75, 0.25]) == 25


def test_the_plain_dataset_cuts_the_same_tiles(tmp_path):
    volume = np.random.default_rng(0).integers(0, 3000, (64, 128, 100), np.int16)
    np.save(tmp_path / "a.npy", volume)
    wdsload.pack([{"npy": volume}], tmp_path / "shards", jobs=1)
    ours = wdsload.Dataset(tmp_path / "shards").parts("npy", [64] * 3).decode()
    plain = Tiles([tmp_path / "a.npy"], None)
    assert len(plain) == 4
    assert all(np.array_equal(part["npy"], tile) for part, tile in zip(ours, plain, strict=True))
