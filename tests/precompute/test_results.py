"""What precompute() stores, for each kind of dataset and of function."""

import io
import os

import numpy as np
import pytest
import torch

from tests.precompute.data import SAMPLES, Model, check, results_of, source
from tests.stream.data import flip_bit, photo, without_index, write
from tests.transforms.pictures import encoded, picture
from wdsload import Dataset, WdsloadError, mix, precompute
from wdsload import transforms as T


@pytest.mark.parametrize("workers", [0, 2])
def test_the_result_is_in_stored_order_and_joins(data, tmp_path, workers):
    model, dataset = Model(), Dataset(data).shuffle().decode().to_tuple("cls")
    precompute(dataset, model, tmp_path, batch_size=7, num_workers=workers, device="cpu")
    check(tmp_path)
    assert model.seen == list(range(SAMPLES))
    good = Dataset(data).join(tmp_path).where(lambda c: c["score"] >= 25).decode()
    assert [(s["cls"], s["embedding.npy"][0]) for s in good] == [(n, n) for n in range(100, 120)]
    names = [*os.listdir(tmp_path), *os.listdir(tmp_path / ".wdsload")]
    assert not [name for name in names if name.endswith(("journal", "receipt.json", "claim.json"))]


def test_filters_and_views(data, tmp_path):
    chosen = [n for n in range(SAMPLES) if n % 3 == 0 and not 20 <= n < 60]
    filtered = Dataset(data).where(lambda c: np.isin(c["cls"], chosen))
    filtered.save(tmp_path / "view")
    datasets = {
        "where": filtered.decode(),
        "saved": Dataset(tmp_path / "view").decode(),
        "twice": Dataset(data).subset(indices=chosen * 2).decode(),
        "by value": filtered.decode().batched(4, by=lambda c: c["cls"] % 2),
        "by length": filtered.decode().batched(max_total=300, by="cls", pad=True),
        "select": Dataset(data).decode().select(lambda sample: sample["cls"] in chosen),
    }
    for name, dataset in datasets.items():
        precompute(dataset, model := Model(), tmp_path / name)
        check(tmp_path / name, chosen)
        assert sorted(model.seen) == chosen
        assert filtered.join(tmp_path / name).columns["score"].tolist() == [n / 4 for n in chosen]


def test_a_large_shard_is_cut_into_several(tmp_path, monkeypatch):
    monkeypatch.setattr("wdsload.packing.precompute.batches._SHARD_SAMPLES", 20)
    dataset = Dataset(write(tmp_path / "source", 50)).decode()
    precompute(dataset.batched(8, drop_last=True), Model(), tmp_path / "result")
    check(tmp_path / "result", range(50))
    assert len(list((tmp_path / "result").glob("*.tar"))) == 3


def test_latents_of_bucketed_images_are_batched_by_their_shape(tmp_path):
    def image(n):
        return {"jpg": encoded(picture(*[(32, 64), (64, 32), (64, 32)][n % 3], seed=n))}

    def encode(batch):
        return results_of(batch["cls"]) | {"latent.npy": batch["jpg"][:, 0, ::8, ::8]}

    data = write(tmp_path / "source", 30, 15, image)
    flip_bit(data, "s00007.jpg")
    dataset = Dataset(data, on_error="skip").decode()
    dataset = dataset.bucketed("jpg", [(16, 32), (32, 16)], 4, drop_last=True)
    precompute(dataset, encode, tmp_path / "result", num_workers=2)
    kept = [n for n in range(30) if n != 7]
    check(tmp_path / "result", kept)
    joined = Dataset(data).join(tmp_path / "result", missing="drop")
    latents = joined.shuffle().decode(only=["cls", "latent.npy"]).to_tuple("latent.npy", "cls")
    batches = latents.batched(4, by="latent.npy.shape")
    shapes = {n: stacked.shape[1:] for stacked, numbers in batches for n in numbers.tolist()}
    assert shapes == {n: (4, 2) if n % 3 else (2, 4) for n in kept}
    with pytest.raises(WdsloadError, match="Keep the batch a dict"):
        precompute(dataset.to_tuple("cls"), Model(), tmp_path / "tuples")


def test_random_draws_do_not_depend_on_the_ranks(tmp_path):
    data = write(tmp_path / "source", 12, 3, photo)

    def crops(**place):
        return Dataset(data, **place).transform("jpg", T.RandomCrop(8))

    for rank in range(3):
        dataset = crops(rank=rank, world_size=3)
        precompute(dataset, lambda batch: {"crop.npy": batch["jpg"]}, tmp_path / "result", 2)
    stored = [sample["crop.npy"].tolist() for sample in Dataset(tmp_path / "result").decode()]
    assert stored == [sample["jpg"].tolist() for sample in crops()]


def test_kinds_of_values(data, tmp_path):
    reused, long = torch.zeros(10, 1), "x" * 5000

    def function(batch):
        numbers = batch["cls"]
        return {
            "__key__": batch["__key__"],
            "reused.npy": reused.copy_(numbers[:, None]),
            "ragged.pth": [torch.ones(n % 3, dtype=torch.bfloat16) for n in numbers.tolist()],
            "turned.npy": (numbers[:, None, None] + torch.arange(4).reshape(2, 2)).mT,
            "cls": numbers + 1,
            "txt": [long] * 10,
            "count": numbers.to(torch.bfloat16) / 2,
            "even": (numbers % 2 == 0).numpy(),
            "length": [None if n % 2 else "007" for n in numbers],
            "boxes.json": [{"n": n} for n in numbers],
        }

    precompute(Dataset(data).decode(), function, tmp_path, 10)
    result = Dataset(tmp_path).decode()
    for n, sample in enumerate(result):
        assert sample["reused.npy"].tolist() == [n] and len(sample["ragged.pth"]) == n % 3
        assert sample["turned.npy"].tolist() == [[n, n + 2], [n + 1, n + 3]]
        assert (sample["cls"], sample["txt"], sample["boxes.json"]) == (n + 1, long, {"n": n})
    first = {name: result.columns[name][:2].tolist() for name in ("count", "even", "length", "txt")}
    assert first == {
        "count": [0, 0.5],
        "even": [True, False],
        "length": ["007", None],
        "txt": [long, long],
    }


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (lambda n: {"score": n[1:]}, "7 rows under 'score', for a batch of 8"),
        (lambda n: {"score": n.sum()}, "a single Tensor under 'score'"),
        (lambda n: {"caption": "12345678"}, "a single str"),
        (lambda n: n, "must return a dict"),
        (lambda n: {}, "must return a dict"),
        (lambda n: {"key": n}, "cannot be named 'key'"),
        (lambda n: {"a": n, "a.json": n}, "the same field"),
        (lambda n: {"embedding": n[:, None]}, r"Name it 'embedding\.npy'"),
        (lambda n: {"a.npy": n[:, None].bfloat16()}, r"'a\.npy'.*no bfloat16"),
        (lambda n: {f"a{n[0]}": n}, r"returned \['a8'\].* are \['a0'\]"),
    ],
)
def test_wrong_results_are_refused(data, tmp_path, returned, message):
    with pytest.raises(WdsloadError, match=message):
        precompute(Dataset(data).decode(), lambda batch: returned(batch["cls"]), tmp_path, 8)
    precompute(Dataset(data).decode(), Model(), tmp_path, 8)
    check(tmp_path)


def test_datasets_with_no_one_result_for_a_sample_are_refused(data, tmp_path):
    plain = Dataset(data).decode()
    tokens = write(tmp_path / "tokens", 4, sample=lambda n: {"npy": np.arange(3)})
    refused = {
        "mix": mix([plain, plain], [1, 1], epoch_size=10),
        "weighted": plain.weighted("cls"),
        "echo": plain.echo(2),
        "epoch_size": Dataset(data, epoch_size=10),
        "packed": Dataset(tokens).decode().packed("npy", 8),
        "parts": Dataset(tokens).parts("npy", 1),
        "compose": plain.compose(lambda samples: samples),
        "index": Dataset(without_index(data, tmp_path / "bare")),
        "no samples": plain.subset(indices=[]),
        "not a list": [1],
    }
    for message, dataset in refused.items():
        with pytest.raises(WdsloadError, match=message):
            precompute(dataset, Model(), tmp_path / "result")
    assert not (tmp_path / "result").exists()
    backwards = plain.batched(4, collate_fn=lambda s: torch.utils.data.default_collate(s[::-1]))
    with pytest.raises(WdsloadError, match="changed places"):
        precompute(backwards, Model(), tmp_path / "result")


@pytest.mark.parametrize(("ranks", "workers"), [(1, 0), (6, 0), (1, 2)])
def test_bad_samples_are_reported_and_left_out(tmp_path, caplog, ranks, workers):
    data, bad = source(tmp_path / "source"), [0, 9, *range(40, 60), 119]
    for n in bad:
        flip_bit(data, f"s{n:05d}.cls")
    with pytest.raises(WdsloadError, match=r"s00000.*on_error"):
        precompute(Dataset(data).decode(), Model(), tmp_path / "result", 4)
    for rank in range(ranks):
        dataset = Dataset(data, on_error="skip", rank=rank, world_size=ranks).decode()
        precompute(dataset.to_tuple("cls"), Model(), tmp_path / "result", 4, num_workers=workers)
    check(tmp_path / "result", [n for n in range(SAMPLES) if n not in bad])
    report = (tmp_path / "result" / "wds-pack.skipped.csv").read_text("utf-8").splitlines()
    assert [line.split(",")[0] for line in report[1:]] == [f"s{n:05d}" for n in bad]
    assert "23 sample(s) have no result" in caplog.text


def test_a_terminal_shows_a_bar(data, tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    precompute(Dataset(data).decode(), Model(), tmp_path)
    assert "120/120" in terminal.getvalue()
