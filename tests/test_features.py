"""One test of each feature, with the core dependencies alone. `make test-oldest` runs these."""

import json
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import wdsload
from tests.cli.commands import run
from tests.storage.web import WebServer
from tests.transforms.pictures import encoded, picture
from wdsload import Dataset, Loader, MapDataset, mix
from wdsload import transforms as T

KEYS = [f"{n:02}" for n in range(24)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    def sample(n):
        return {
            "__key__": KEYS[n],
            "jpg": encoded(picture(48, 64 - n % 2 * 24, seed=n)),
            "mask.png": np.full((48, 64 - n % 2 * 24), n, np.uint8),
            "boxes.npy": np.array([[4.0, 4, 30, 30]]),
            "tokens.npy": np.arange(n + 1),
            "cls": n % 3,
            "json": {"score": n / 24, "name": f"n{n}"},
        }

    folder = tmp_path_factory.mktemp("data")
    wdsload.pack(map(sample, range(24)), folder, shard_samples=10)
    return folder


def keys(batches):
    return sorted(key for batch in batches for key in batch["__key__"])


@pytest.mark.parametrize("options", [{}, {"threads": 0}, {"num_workers": 2}, {"device": "cpu"}])
def test_augmenting(data, options):
    ops = [T.RandomResizedCrop(32), T.RandomHorizontalFlip(), T.ColorJitter(0.4, 0.4, 0.4, 0.1)]
    ops += [T.GaussianBlur(3), T.RandAugment(), T.Normalize((0.5,) * 3, (0.5,) * 3)]
    dataset = Dataset(data, fields=["jpg", "cls"]).shuffle().transform("jpg", *ops).decode()
    with Loader(dataset, 8, **options) as loader:
        batches = list(loader)
    assert keys(batches) == KEYS
    assert batches[0]["jpg"].shape == (8, 3, 32, 32) and batches[0]["jpg"].abs().max() <= 1


def test_masks_boxes_and_views(data):
    crop = T.RandomResizedCrop(16)
    sample = MapDataset(data).transform("jpg", crop, masks="mask.png", boxes="boxes.npy")["05"]
    assert sample["mask.png"].unique().tolist() == [5] and sample["boxes.npy"].shape == (1, 4)
    assert len(next(iter(Dataset(data).views("jpg", small=(3, [crop]))))["small"]) == 3


def dropped_out(sample):
    return torch.nn.functional.dropout(torch.ones(64), 0.5)


def test_draws_from_torch_are_the_same_on_any_threads(data):
    first, second = (
        torch.cat(list(Loader(Dataset(data).map(dropped_out), 8, threads=n))) for n in (0, 2)
    )
    assert torch.equal(first, second) and 0.3 < (first == 0).float().mean() < 0.7


def test_resuming_on_other_ranks(data):
    loader = Loader(Dataset(data).shuffle(), 4)
    batches = list(islice(loader, 2))
    for rank in range(2):
        resumed = Loader(Dataset(data, rank=rank, world_size=2).shuffle(), 2)
        resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
        batches += resumed
    assert keys(batches) == KEYS


def test_filters_weights_joins_and_views(data, tmp_path):
    good = Dataset(data).where(lambda c: (c["score"] >= 0.5) & (c["name"] != "n23"))
    good.join({"key": KEYS, "vector": [[n, n] for n in range(24)]}).save(tmp_path / "view")
    view = Dataset(tmp_path / "view")
    assert sorted(sample["vector"][0] for sample in view) == list(range(12, 23))
    assert (
        len(list(mix([view.balanced("cls"), good.weighted("score")], [1, 1], epoch_size=30))) == 30
    )


def test_batches_of_varying_size(data):
    text = Dataset(data, fields=["tokens.npy"]).shuffle().decode()
    assert keys(Loader(text.batched(max_total=60, by="tokens.npy.length", pad=True))) == KEYS
    assert keys(text.packed("tokens.npy", 32)) == KEYS
    photos = Dataset(data, fields=["jpg"]).bucketed("jpg", [(24, 32), (32, 24)], 4)
    assert keys(Loader(photos)) == KEYS


@pytest.mark.parametrize("name", ["list.csv", "list.jsonl", "list.parquet"])
def test_packing_a_manifest(tmp_path, name):
    rows = [{"image": f"{n}.jpg", "label": "ab"[n % 2]} for n in range(4)]
    for row in rows:
        picture(40, 48).save(tmp_path / row["image"])
    (tmp_path / "list.csv").write_text(
        "image,label\n" + "".join(f"{r['image']},{r['label']}\n" for r in rows)
    )
    (tmp_path / "list.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "list.parquet")
    wdsload.pack(tmp_path / name, tmp_path / "out", shorter_side=20, split={"val": 0.25})
    train = Dataset(tmp_path / "out/train")
    assert train.classes == ["a", "b"] and train.columns["height"].tolist() == [20] * 3


def test_a_web_server_and_the_cache(data, tmp_path):
    with WebServer() as web:
        for file in data.glob("[!.]*"):
            web.put(file.name, file.read_bytes())
        assert keys(Loader(Dataset(web.url, cache_dir=tmp_path), 8)) == KEYS


def test_the_commands(data, tmp_path):
    wdsload.pack(data, tmp_path / "copy")
    (tmp_path / "more.csv").write_text("key,rank\n" + "".join(f"{key},1\n" for key in KEYS))
    run("columns", tmp_path / "copy", "--add", tmp_path / "more.csv")
    run("index", tmp_path / "copy", "--force")
    assert "rank" in run("columns", tmp_path / "copy")
    assert "OK: 24 samples" in run("verify", tmp_path / "copy")
    assert "jpg" in run("info", data) and len(run("ls", data).splitlines()) == 24
    run("extract", data, tmp_path / "files", "-n", 1)
    run("preview", data, "-o", tmp_path / "sheet.png")
    assert len(list((tmp_path / "files").iterdir())) == 6 and (tmp_path / "sheet.png").exists()
